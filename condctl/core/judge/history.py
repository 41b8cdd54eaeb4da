"""What a target's published conditions say about each of its workloads.

Only condctl's own conditions count, and a workload is given only what is said of it by name.
"""

from collections.abc import Mapping

from condctl.core.judge.authorship import is_ours
from condctl.core.judge.clauses import known_reason, read_clauses
from condctl.core.model import messages
from condctl.core.model.conditions import (
    AT_EASE,
    AVAILABLE,
    DEGRADED,
    FALSE,
    MAIN_TYPES,
    PROGRESSING,
    TRUE,
    Condition,
    Reason,
)
from condctl.core.model.prior import Clause, Prior
from condctl.core.model.targets import Target
from condctl.core.model.text import parse_time
from condctl.core.model.verdicts import Verdict


class History:
    def __init__(self, conditions: Mapping[str, Condition], prefix: str) -> None:
        """`conditions` are condctl's own, by type."""
        self._own = {n: conditions[prefix + n] for n in MAIN_TYPES if prefix + n in conditions}
        self._clauses = {name: read_clauses(c.message) for name, c in self._own.items()}
        self.published_at = max(self._since(PROGRESSING) or 0.0, self._since(DEGRADED) or 0.0)

    @classmethod
    def found_on(cls, target: Target, prefix: str) -> "History":
        published = target.published()
        wanted = (published.get(prefix + name) for name in MAIN_TYPES)
        return cls({c.type: c for c in wanted if c and is_ours(c, target)}, prefix)

    def about(self, label: str, *, alone: bool = False, only_suspect: bool = False) -> Prior:
        """A schema may drop or cut the message, which leaves a reason that names no workload.

        That reason is this workload's if it is `alone` under the target, or if it is the
        `only_suspect`, because all the others are settled.
        """
        available = self._clause(AVAILABLE, label, alone)
        progress = self._clause(PROGRESSING, label, alone or only_suspect)
        fault = self._clause(DEGRADED, label, alone or only_suspect)
        progressing = self._own.get(PROGRESSING)
        return Prior(
            available=available.reason if available else None,
            progressing=progress.reason if progress else None,
            fault=fault if self._is(DEGRADED, TRUE) else None,
            progressing_since=self._since(PROGRESSING) if self._is(PROGRESSING, TRUE) else None,
            published_at=self.published_at,
            exists=bool(self._own),
            no_rollouts=progressing is not None
            and progressing.reason in (Reason.SCALING, Reason.AS_EXPECTED),
            no_faults=self._is(DEGRADED, FALSE),
        )

    def missing_since(self, label: str) -> float | None:
        clause = self._clauses.get(AVAILABLE, {}).get(label)
        missing = clause is not None and clause.reason is Reason.WORKLOAD_MISSING
        return self._since(AVAILABLE) if missing else None

    def missing_by_name(self) -> list[str]:
        """The labels of the single workloads that Available calls missing."""
        clauses = self._clauses.get(AVAILABLE, {})
        named = (label for label in clauses if label.count(" ") == 1 and "Owned" not in label)
        return [label for label in named if clauses[label].reason is Reason.WORKLOAD_MISSING]

    @property
    def has_fault(self) -> bool:
        return self._is(DEGRADED, TRUE)

    @property
    def fault(self) -> str:
        return self._own[DEGRADED].message if self._is(DEGRADED, TRUE) else ""

    @property
    def is_rolling_out(self) -> bool:
        return self._is(PROGRESSING, TRUE)

    @property
    def is_available(self) -> bool:
        return self._is(AVAILABLE, TRUE)

    @property
    def is_unreadable(self) -> bool:
        return any(condition.reason == Reason.UNREADABLE for condition in self._own.values())

    def says_lagging(self, label: str | None) -> bool:
        """Whether Degraded says that this workload's controller lags or, for None, the operator."""
        if not self._is(DEGRADED, TRUE):
            return False
        if label is None:
            return messages.OPERATOR_LAGS in self._own[DEGRADED].message
        return self.about(label).fault_reason is Reason.SPEC_NOT_OBSERVED

    def anonymous(self) -> dict[str, Verdict]:
        """Progressing and Degraded, where they report something and do not say of whom."""
        return {
            name: Verdict(condition.status == TRUE, reason, condition.message)
            for name, condition in self._own.items()
            if name != AVAILABLE
            and not self._clauses[name]
            and condition.status in (TRUE, FALSE)
            and (reason := known_reason(condition.reason))
            and reason not in (Reason.AS_EXPECTED, *AT_EASE)
        }

    def _clause(self, name: str, label: str, takes_anonymous: bool) -> Clause | None:
        if name not in self._own:
            return None
        if self._clauses[name] or not takes_anonymous:
            return self._clauses[name].get(label)
        reason = known_reason(self._own[name].reason)
        return Clause(reason) if reason else None

    def _is(self, name: str, status: str) -> bool:
        return name in self._own and self._own[name].status == status

    def _since(self, name: str) -> float | None:
        return parse_time(self._own[name].since) if name in self._own else None
