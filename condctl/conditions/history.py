"""Which stored conditions are condctl's, and what their statuses, reasons and times say.

On a list without keys managedFields cannot say, so the wording has to. Nothing else is taken
from a message.
"""

import re
from collections.abc import Collection, Iterable, Mapping

from condctl.config.rules import Destination, Rule
from condctl.model.conditions import (
    AVAILABLE,
    DEGRADED,
    FALSE,
    FIXED,
    IS_EXPECTED,
    IS_STUCK_SCALING_DOWN,
    KSTATUS_TYPES,
    MAIN_TYPES,
    PHRASES,
    PROGRESSING,
    RANK,
    RECONCILING,
    STALLED,
    TRUE,
    WELL,
    Condition,
    Reason,
    Verdict,
)
from condctl.model.managed_fields import MANAGER, UNKNOWN_MANAGER, likely_rival, other_managers
from condctl.model.targets import Target
from condctl.model.text import CUT, parse_time
from condctl.model.workloads import Prior
from condctl.workloads.table import KINDS

_SHORTEST_CUT = 8
_SUBJECT = rf"(?:Owned )?(?:{'|'.join(KINDS)}|[Ww]orkload|Pool|Dependency|Operator|Condition)\b"
_PHRASES = "|".join([*PHRASES.values(), IS_STUCK_SCALING_DOWN, IS_EXPECTED, *WELL])
_OUR_WORDS = re.compile(rf"{_SUBJECT}(?:[^;]*? (?:{_PHRASES})(?:$|[;:]| \()|.*{re.escape(CUT)}$)")


def known_reason(text: str) -> Reason | None:
    """One of condctl's reasons, even where a schema's length limit has cut it short."""
    if text in RANK:
        return Reason(text)
    longer = [reason for reason in Reason if len(text) >= _SHORTEST_CUT and reason.startswith(text)]
    return longer[0] if len(longer) == 1 else None


def is_ours(condition: Condition, target: Target) -> bool:
    if {c.manager for c in target.claims if condition.type in c.types} == {MANAGER}:
        return True
    if not known_reason(condition.reason):
        return False
    if condition.reason == Reason.INVALID_SPEC:
        return True
    if condition.message:
        return _is_our_wording(condition.message)
    return not other_managers(target.claims, [condition.type])


def _is_our_wording(message: str) -> bool:
    is_cut = message.endswith(CUT) and any(t.startswith(message.removesuffix(CUT)) for t in FIXED)
    return is_cut or message in FIXED or bool(_OUR_WORDS.match(message))


def author(condition: Condition, target: Target) -> str | None:
    """The other writer whose own words these are. None: they are condctl's, or a CRD's default."""
    if is_ours(condition, target) or (condition.since and not condition.is_dated):
        return None
    others = [claim for claim in target.claims if claim.manager != MANAGER]
    if target.claims and not others and not condition.since:
        return None
    # A schema can take the reason or the message from a condition of condctl's.
    if condition.message:
        is_foreign = bool(condition.reason) or not _is_our_wording(condition.message)
    else:
        is_shared = any(c.manager == MANAGER and c.touches([condition.type]) for c in target.claims)
        has_ours = any(name.endswith(DEGRADED) for name in target.published())
        is_foreign = bool(condition.reason) or not (is_shared or (has_ours and not others))
    return likely_rival(target.claims, [condition.type]) if is_foreign else None


def authors(target: Target, types: Iterable[str]) -> dict[str, str]:
    """Those of these types that are in another writer's words, with its field manager."""
    published = target.published()
    found = {name: author(published[name], target) for name in types if name in published}
    return {name: manager for name, manager in found.items() if manager}


def unadopted(rule: Rule, found: Mapping[str, str]) -> dict[str, str]:
    """Those that this rule would write, and has not been told to take over."""
    adopted = {*rule.adopt_from} - {MANAGER}
    adopted |= {UNKNOWN_MANAGER} if adopted else set()
    types = rule.written_types if rule.to is Destination.TARGET and not rule.reads_spec else ()
    return {name: who for name, who in found.items() if name in types and who not in adopted}


def abandoned(rule: Rule, target: Target, written: Collection[str]) -> tuple[str, ...]:
    """The conditions that condctl has written, and no longer keeps."""
    left = [name for name in rule.types if name not in written]
    has_kstatus = any(
        f'"{t}"'.encode() in (target.conditions_json or b"") for t in (RECONCILING, STALLED)
    )
    if not left and (rule.kstatus or not has_kstatus):
        return ()
    ours = {name for name, condition in target.published().items() if is_ours(condition, target)}
    # With another prefix here, they may belong to another rule.
    is_alone = {name for name in ours if name.endswith(AVAILABLE)} <= {rule.prefix + AVAILABLE}
    if is_alone and not rule.kstatus and ours & {RECONCILING, STALLED}:
        left += [name for name in KSTATUS_TYPES if not other_managers(target.claims, [name])]
    return tuple(name for name in left if name in ours)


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
            name: Verdict(self._is(name, TRUE), fault, None, self._own[name].message)
            for name in (PROGRESSING, DEGRADED)
            if (fault := self.fault) and self.reason(name) is fault
        }

    @property
    def missing_since(self) -> float | None:
        is_missing = self.reason(AVAILABLE) is Reason.WORKLOAD_MISSING and self._is(
            AVAILABLE, FALSE
        )
        return self.since(AVAILABLE) if is_missing else None

    @property
    def expects_a_workload(self) -> bool:
        is_missing = self.reason(PROGRESSING) is Reason.WORKLOAD_MISSING
        return is_missing and not self._is(AVAILABLE, FALSE)

    @property
    def generation(self) -> int | None:
        return next((condition.generation for condition in self._own.values()), None)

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
