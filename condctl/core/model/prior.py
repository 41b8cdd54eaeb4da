"""What condctl has already published about one workload."""

from msgspec import Struct

from condctl.core.model.conditions import Reason


class Clause(Struct, frozen=True, gc=False):
    """What one message says of one workload."""

    reason: Reason
    # The revision that missed a deadline, and how many pods were left after a loss.
    revision: str = ""
    left: int | None = None
    causes: str = ""


class Prior(Struct, frozen=True, gc=False):
    """A reason is None where the condition says nothing of this workload in particular."""

    available: Reason | None = None
    progressing: Reason | None = None
    fault: Clause | None = None
    # When Progressing turned True, for this workload or another.
    progressing_since: float | None = None
    # The latest transition of Progressing or Degraded, or 0 if condctl has published neither.
    published_at: float = 0.0
    # The target has conditions of condctl's, whether or not they have times.
    exists: bool = False
    # The conditions say that none of the target's workloads is in a rollout, or at fault.
    no_rollouts: bool = False
    no_faults: bool = False

    @property
    def fault_reason(self) -> Reason | None:
        return self.fault.reason if self.fault else None
