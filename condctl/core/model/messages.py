"""How messages are worded.

The phrases are a stored format: `judge.authorship` knows condctl's conditions by them, and the
checkpoint keys the clocks of needs by them.
"""

from collections.abc import Sequence

from condctl.core.model.conditions import Reason
from condctl.core.model.text import printable, shorten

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
    Reason.SPEC_NOT_OBSERVED: "has a spec that its controller has not seen",
    Reason.UNREADABLE: "cannot be read",
    Reason.DEPENDENCY_MISSING: "does not exist",
    Reason.DEPENDENCY_FAILED: "has failed",
    Reason.DEPENDENCY_NOT_READY: "is not ready",
    Reason.OPERATOR_REPORTED: "is reported by the operator",
}
# This goes with ScalingStalled too.
IS_STUCK_SCALING_DOWN = "is stuck scaling down"
# These go with the reason AsExpected.
IS_AVAILABLE, IS_UP_TO_DATE, IS_HEALTHY, HAS_FAILING_PODS, IS_IN_A_GAP = WELL = (
    "is available",
    "is up to date",
    "is healthy",
    "has new pods that are failing",
    "is short of pods for less than unavailableAfter",
)
NO_WORKLOADS, NONE_REQUIRED, NOT_MOVING, NOT_STALLED, OPERATOR_LAGS, DELETING, SUSPENDED = FIXED = (
    "No workloads are configured",
    "No workload is required",
    "No rollout is moving",
    "Nothing is stalled",
    "The operator has not observed the latest spec",
    "It is being deleted",
    "It is suspended",
)
SEPARATOR = "; "
MOST_LISTED = 5
_LONGEST_CAUSES = 400


def clause(label: str, phrase: str, counts: str = "", causes: str = "") -> str:
    text = f"{label} {phrase} ({counts})" if counts else f"{label} {phrase}"
    text = printable(text)
    if not causes:
        return text
    return (
        f"{text}: {shorten(printable(' '.join(causes.split())), _LONGEST_CAUSES).replace(';', ',')}"
    )


def join(clauses: Sequence[str]) -> str:
    more = len(clauses) - MOST_LISTED
    return SEPARATOR.join([*clauses[:MOST_LISTED], f"and {more} more"] if more > 0 else clauses)
