"""What condctl has already published, as it bears on one workload."""

from msgspec import Struct

from condctl.core.model.conditions import Reason


class Prior(Struct, frozen=True, gc=False):
    # These three are the published reasons, where they are taken to be about this workload.
    available: Reason | None = None
    progressing: Reason | None = None
    fault: Reason | None = None
    # Degraded says that pods were lost, perhaps by this workload, although it has them all now.
    may_be_recovering: bool = False
    # When Progressing turned True, for this workload or another.
    progressing_since: float | None = None
    # The latest transition of Progressing or Degraded, or 0 if condctl has published neither.
    published_at: float = 0.0
    # The target has conditions of condctl's, whether or not they have times.
    exists: bool = False
    # The conditions say that none of the target's workloads is in a rollout, or at fault.
    no_rollouts: bool = False
    no_faults: bool = False
