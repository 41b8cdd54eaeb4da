"""How strictly a workload is judged. Durations are in seconds."""

import math

from msgspec import Struct


def share_of(total: int, amount: int | str, *, round_up: bool = False) -> int:
    """A count, or a percentage of `total`, as Kubernetes writes either."""
    if isinstance(amount, int):
        return amount
    digits = amount.removesuffix("%")
    percent = int(digits) if digits.isascii() and digits.isdigit() and len(digits) < 10 else 0
    return (total * percent + 99 * round_up) // 100


class Policy(Struct, frozen=True):
    degraded_after: float = 120.0
    progress_deadline: float = 600.0
    min_available: int = 1
    zero_is_available: bool = False
    max_unavailable: int | str = 0
    unavailable_after: float = 0.0
    rollout_deadline: float = math.inf
    reconcile_deadline: float = math.inf

    def tolerated(self, size: int) -> int:
        """How many of this many pods may be absent with no fault. It is never all of them."""
        return max(0, min(share_of(size, self.max_unavailable), size - 1))

    @property
    def recovery_time(self) -> float:
        """How long lost pods must stay back before the loss is over.

        A crashing container with no readiness probe is Ready at each start, but not for this long.
        """
        return self.degraded_after / 4
