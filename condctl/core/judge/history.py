"""What condctl has published on a target: statuses, reasons and times, but never of whom."""

from collections.abc import Mapping

from condctl.core.judge.authorship import is_ours, known_reason
from condctl.core.model.conditions import (
    AVAILABLE,
    DEGRADED,
    FALSE,
    MAIN_TYPES,
    PROGRESSING,
    TRUE,
    Condition,
    Reason,
)
from condctl.core.model.prior import Prior
from condctl.core.model.targets import Target
from condctl.core.model.text import parse_time
from condctl.core.model.verdicts import Verdict


class History:
    def __init__(self, conditions: Mapping[str, Condition], prefix: str) -> None:
        """`conditions` are condctl's own, by type."""
        self._own = {n: conditions[prefix + n] for n in MAIN_TYPES if prefix + n in conditions}
        self.published_at = max(self.since(PROGRESSING) or 0.0, self.since(DEGRADED) or 0.0)

    @classmethod
    def found_on(cls, target: Target, prefix: str) -> "History":
        published = target.published()
        wanted = (published.get(prefix + name) for name in MAIN_TYPES)
        return cls({c.type: c for c in wanted if c and is_ours(c, target)}, prefix)

    def without_deadline(self) -> "History":
        missed = Reason.PROGRESS_DEADLINE_EXCEEDED
        return History({n: c for n, c in self._own.items() if self.reason(n) is not missed}, "")

    def prior(self) -> Prior:
        """What the conditions say of every workload of the target."""
        return Prior(
            progressing_since=self.since(PROGRESSING) if self.is_rolling_out else None,
            published_at=self.published_at,
            exists=bool(self._own),
            no_rollouts=self.reason(PROGRESSING) in (Reason.SCALING, Reason.AS_EXPECTED),
            no_faults=self._is(DEGRADED, FALSE),
        )

    def reason(self, name: str) -> Reason | None:
        return known_reason(self._own[name].reason) if name in self._own else None

    def since(self, name: str) -> float | None:
        return parse_time(self._own[name].since) if name in self._own else None

    @property
    def fault(self) -> Reason | None:
        return self.reason(DEGRADED) if self._is(DEGRADED, TRUE) else None

    def fault_verdicts(self) -> dict[str, Verdict]:
        """Degraded if it is True, and Progressing if it has the same reason."""
        return {
            name: Verdict(self._is(name, TRUE), fault, self._own[name].message)
            for name in (PROGRESSING, DEGRADED)
            if (fault := self.fault) and self.reason(name) is fault
        }

    @property
    def missing_since(self) -> float | None:
        is_missing = self.reason(AVAILABLE) is Reason.WORKLOAD_MISSING
        return self.since(AVAILABLE) if is_missing else None

    @property
    def is_rolling_out(self) -> bool:
        return self._is(PROGRESSING, TRUE)

    @property
    def is_available(self) -> bool:
        return self._is(AVAILABLE, TRUE)

    @property
    def is_unreadable(self) -> bool:
        return any(condition.reason == Reason.UNREADABLE for condition in self._own.values())

    def _is(self, name: str, status: str) -> bool:
        return name in self._own and self._own[name].status == status
