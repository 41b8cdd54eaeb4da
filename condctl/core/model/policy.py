"""How strictly a workload is judged. Durations are in seconds."""

from msgspec import Struct


class Policy(Struct, frozen=True):
    degraded_after: float = 120.0
    progress_deadline: float = 600.0
    min_available: int = 1
    zero_is_available: bool = False

    @property
    def recovery_time(self) -> float:
        """How long lost pods must stay back before the loss is over.

        A crashing container with no readiness probe is Ready at each start, but not for this long.
        """
        return self.degraded_after / 4
