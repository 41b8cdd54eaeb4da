"""How messages are worded, and how they are read back.

condctl stores nothing but the conditions, so after a restart their messages are what says which
workload was rolling out or at fault. A later release must still read these phrases.
"""

import re
from collections.abc import Sequence

from msgspec import Struct

from condctl.core.model.conditions import RANK, Condition, Reason
from condctl.core.model.text import CUT, printable, shorten

PHRASES = {
    Reason.WORKLOAD_MISSING: "is missing",
    Reason.SCALED_TO_ZERO: "is scaled to zero",
    Reason.NO_PODS_AVAILABLE: "has no pod available",
    Reason.BELOW_MINIMUM_AVAILABLE: "is below its minimum",
    Reason.PROGRESS_DEADLINE_EXCEEDED: "passed its progress deadline",
    Reason.PAUSED: "is paused in a rollout",
    Reason.AWAITING_POD_DELETION: "waits for its pods to be deleted",
    Reason.ROLLING_OUT: "is rolling out",
    Reason.SCALING: "is scaling",
    Reason.REPLICA_FAILURE: "cannot create pods",
    Reason.REPLICAS_UNAVAILABLE: "has lost pods",
    Reason.SCALING_STALLED: "is stuck scaling up",
}
IS_AVAILABLE, IS_UP_TO_DATE, IS_HEALTHY = _WELL = ("is available", "is up to date", "is healthy")
NO_WORKLOADS, NONE_REQUIRED, NOT_MOVING, NOT_STALLED = FIXED = (
    "No workloads are configured",
    "No workload is required",
    "No rollout is moving",
    "Nothing is stalled",
)
_REASONS = {phrase: reason for reason, phrase in PHRASES.items()}
_SEPARATOR = "; "
_MOST_LISTED = 5
_LONGEST_CAUSES = 400
_SHORTEST_CUT = 8
_CLAUSE = re.compile(
    rf"(?P<label>(?:Owned )?(?:Deployment|StatefulSet|DaemonSet)\b.*?) "
    rf"(?P<phrase>{'|'.join([*_REASONS, *_WELL])})"
    r"(?: \((?P<counts>[^)]*)\))?(?:: (?P<causes>.*))?"
)


class Clause(Struct, frozen=True):
    """What a message says of one workload."""

    reason: Reason
    counts: str = ""
    causes: str = ""


def clause(label: str, phrase: str, counts: str = "", causes: str = "") -> str:
    text = f"{label} {phrase} ({counts})" if counts else f"{label} {phrase}"
    if not causes:
        return text
    return (
        f"{text}: {shorten(printable(' '.join(causes.split())), _LONGEST_CAUSES).replace(';', ',')}"
    )


def join(clauses: Sequence[str]) -> str:
    more = len(clauses) - _MOST_LISTED
    return _SEPARATOR.join([*clauses[:_MOST_LISTED], f"and {more} more"] if more > 0 else clauses)


def read_clauses(message: str) -> dict[str, Clause]:
    return {
        found["label"]: Clause(
            _REASONS.get(found["phrase"], Reason.AS_EXPECTED),
            found["counts"] or "",
            found["causes"] or "",
        )
        for part in message[:8192].split(_SEPARATOR)
        if (found := _CLAUSE.fullmatch(part))
    }


def clause_about(condition: Condition | None, label: str) -> Clause | None:
    """What the condition says of this workload. Where it names too few, its reason is for all."""
    if condition is None:
        return None
    clauses = read_clauses(condition.message)
    if label in clauses:
        return clauses[label]
    incomplete = not clauses or condition.message.endswith((CUT, " more"))
    reason = known_reason(condition.reason)
    return Clause(reason) if incomplete and reason else None


def known_reason(text: str) -> Reason | None:
    """One of condctl's reasons, even where a schema's length limit has cut it short."""
    if text in RANK:
        return Reason(text)
    longer = [reason for reason in Reason if len(text) >= _SHORTEST_CUT and reason.startswith(text)]
    return longer[0] if len(longer) == 1 else None
