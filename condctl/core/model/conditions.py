"""The vocabulary: condition types, reasons, and one condition."""

from enum import StrEnum
from typing import Any

from msgspec import Struct

from condctl.core.model.text import parse_time

AVAILABLE, PROGRESSING, DEGRADED = MAIN_TYPES = ("Available", "Progressing", "Degraded")
READY, RECONCILING, STALLED = KSTATUS_TYPES = ("Ready", "Reconciling", "Stalled")
TRUE, FALSE, UNKNOWN = "True", "False", "Unknown"


class Reason(StrEnum):
    """In order of precedence, which is the same for all three conditions."""

    DELETING = "Deleting"
    SUSPENDED = "Suspended"
    INVALID_SPEC = "InvalidSpec"
    UNREADABLE = "Unreadable"
    NO_WORKLOADS = "NoWorkloads"
    WORKLOAD_MISSING = "WorkloadMissing"
    NO_PODS_AVAILABLE = "NoPodsAvailable"
    BELOW_MINIMUM_AVAILABLE = "BelowMinimumAvailable"
    SCALED_TO_ZERO = "ScaledToZero"
    PROGRESS_DEADLINE_EXCEEDED = "ProgressDeadlineExceeded"
    PAUSED = "Paused"
    AWAITING_POD_DELETION = "AwaitingPodDeletion"
    ROLLING_OUT = "RollingOut"
    SCALING = "Scaling"
    REPLICA_FAILURE = "ReplicaFailure"
    REPLICAS_UNAVAILABLE = "ReplicasUnavailable"
    SCALING_STALLED = "ScalingStalled"
    SPEC_NOT_OBSERVED = "SpecNotObserved"
    DEPENDENCY_MISSING = "DependencyMissing"
    DEPENDENCY_FAILED = "DependencyFailed"
    OPERATOR_REPORTED = "OperatorReported"
    DEPENDENCY_NOT_READY = "DependencyNotReady"
    AS_EXPECTED = "AsExpected"


RANK = {reason: rank for rank, reason in enumerate(Reason)}
# The target is not meant to be running, so nobody should be told that it is not.
AT_EASE = frozenset({Reason.DELETING, Reason.SUSPENDED})
ROLLOUT_REASONS = frozenset(
    {
        Reason.PROGRESS_DEADLINE_EXCEEDED,
        Reason.PAUSED,
        Reason.AWAITING_POD_DELETION,
        Reason.ROLLING_OUT,
    }
)


class Condition(Struct, frozen=True, gc=False):
    type: str
    status: str
    reason: str = ""
    message: str = ""
    since: str = ""
    generation: int | None = None

    @property
    def is_dated(self) -> bool:
        """A condition that a CRD sets by default has a time of 1970, or none."""
        return (parse_time(self.since) or 0) > 0

    @classmethod
    def from_entry(cls, entry: dict[str, Any]) -> "Condition":
        """Read an entry of status.conditions, whoever wrote it."""
        keys = ("type", "status", "reason", "message", "lastTransitionTime")
        kind, status, reason, message, since = (
            "" if entry.get(key) is None else str(entry[key]) for key in keys
        )
        return cls(
            kind, status, reason, message, since, as_generation(entry.get("observedGeneration"))
        )

    @property
    def is_bad(self) -> bool:
        """Whether someone should look at it. Every command's exit code goes by this."""
        if self.type.endswith(AVAILABLE):
            is_meant_to_be_down = self.reason in AT_EASE or self.reason == Reason.SCALED_TO_ZERO
            return self.status == UNKNOWN or (self.status == FALSE and not is_meant_to_be_down)
        return self.type.endswith(DEGRADED) and self.status in (TRUE, UNKNOWN)


def as_generation(value: object) -> int | None:
    """A generation given as a number or in digits. A hash in its place is none."""
    if isinstance(value, str) and value.isascii() and value.isdigit() and len(value) < 19:
        return int(value)
    return value if type(value) is int else None
