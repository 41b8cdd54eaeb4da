"""What is remembered about a workload."""

import math
from enum import Enum

from msgspec import Struct
from msgspec.structs import replace

from condctl.core.kinds.replicated.replicas import Replicas
from condctl.core.kinds.replicated.rollout import SETTLED, Phase, Rollout, Trigger, fire
from condctl.core.model.clocks import Clock
from condctl.core.model.conditions import Reason
from condctl.core.model.policy import Policy


class Origin(Enum):
    """How condctl came to know of a loss. The numbers are stored in checkpoints."""

    SEEN = 0
    # The pods were missing at first sight, so they may belong to a scale-up instead.
    FOUND = 1
    # The same, and nothing had been published, so the pods alone say which of the two it is.
    FOUND_UNJUDGED = 2


class Loss(Struct, frozen=True, gc=False):
    clock: Clock
    # How many pods it had before, and how many were left when last some were missing.
    had: int
    left: int
    # The time since the pods came back.
    recovery: Clock | None = None
    origin: Origin = Origin.SEEN
    # The loss is not reported before this time, because the pods look like a rolling drain, or
    # like a scale-up that condctl did not see begin.
    excused_until: float | None = None
    # The count is back, but only with a pod that keeps restarting and is not trusted until then.
    looping_until: float | None = None
    # For a loss that began in a rollout: how many pods its strategy allowed to be missing.
    allowance: int | None = None
    # The pods were deleted, as by an eviction, and did not fail.
    evicted: bool = False


class Memory(Struct, frozen=True, gc=False):
    # The workload as last seen.
    workload: Replicas
    # The most pods that it has had available, up to the number that it should have now.
    reached: int
    shrinking: bool = False
    rollout: Rollout = SETTLED
    loss: Loss | None = None
    # The time since a scale-up last gained a pod.
    growth: Clock | None = None
    # The time for which its pods have been refused, and the words of the refusal.
    failure: Clock | None = None
    refusal: str = ""
    # These are kept while a fault lasts, because a crashing pod shows its cause only at times.
    causes: str = ""
    # Why the new pods of a rollout are failing.
    failing: str = ""
    # Pods on dead nodes, which the controller has dropped from its desired count.
    stranded: int = 0
    # Those pods were ready a moment ago and have not been read since, so they may only be leaving.
    stranded_unread: bool = False
    # When a scale-down began, if this process saw that. It waits for a pod on a dead node.
    shrinking_since: float = -math.inf
    cannot_shrink: bool = False
    # The version from before the rollout that is under way.
    former_version: str = ""

    @property
    def version(self) -> str:
        settled = self.rollout.phase is Phase.SETTLED
        return self.workload.version if settled else self.former_version

    @property
    def size(self) -> int:
        """How many pods it would have if all were well."""
        return self.workload.desired + self.stranded

    def spare(self, policy: Policy) -> int:
        """How many pods may be missing just now, by the policy or by the rollout's strategy."""
        allowed = self.workload.allowance if self.rollout.replaces_pods else 0
        return max(allowed, policy.tolerated(self.size))

    @property
    def scaling(self) -> bool:
        loss = self.loss
        shrinking = self.shrinking and not self.cannot_shrink
        looks_so = loss and loss.origin is Origin.FOUND_UNJUDGED and loss.excused_until
        return not self.rollout.active and bool(shrinking or self.growth or looks_so)

    @property
    def at_rest(self) -> bool:
        """No clock runs and nothing is under way, so the counts alone decide the conditions."""
        busy = self.loss or self.growth or self.failure or self.shrinking
        return not (busy or self.workload.misscheduled) and self.rollout.phase is Phase.SETTLED

    @property
    def degraded(self) -> bool:
        clocks = (self.failure, self.growth, self.loss and self.loss.clock)
        stuck = self.rollout.exceeded or self.cannot_shrink
        return stuck or any(clock and clock.expired for clock in clocks)


def end_rollout(memory: Memory) -> Memory:
    """End a rollout whose end the workload's counts do not show."""
    return replace(memory, rollout=fire(memory.rollout, Trigger.FINISH, 0), reached=memory.size)


def latch(memory: Memory, faults: set[Reason]) -> Memory:
    """Mark these faults as having lasted long enough, where they are there at all."""
    if Reason.PROGRESS_DEADLINE_EXCEEDED in faults:
        memory = replace(memory, rollout=fire(memory.rollout, Trigger.DEADLINE, 0))
    if memory.failure and Reason.REPLICA_FAILURE in faults:
        memory = replace(memory, failure=memory.failure.run_out())
    if memory.growth and Reason.SCALING_STALLED in faults:
        memory = replace(memory, growth=memory.growth.run_out())
    elif memory.shrinking and Reason.SCALING_STALLED in faults:
        memory = replace(memory, cannot_shrink=True)
    if memory.loss and Reason.REPLICAS_UNAVAILABLE in faults:
        loss = replace(memory.loss, clock=memory.loss.clock.run_out(), excused_until=None)
        memory = replace(memory, loss=replace(loss, origin=Origin.SEEN))
    return memory


def restart_clocks(memory: Memory, now: float) -> Memory:
    if memory.at_rest:
        return memory
    rollout, loss, fresh = memory.rollout, memory.loss, Clock(now)
    if rollout.exceeded:
        rollout = replace(rollout, phase=Phase.ROLLING, clock=fresh)
    return replace(
        memory,
        rollout=replace(rollout, clock=rollout.clock and fresh, spent=0.0),
        growth=memory.growth and fresh,
        failure=memory.failure and fresh,
        loss=loss and (None if loss.recovery else replace(loss, clock=fresh, excused_until=None)),
        shrinking_since=now,
        cannot_shrink=False,
        causes="",
    )


def with_gap(memory: Memory, seconds: float) -> Memory:
    """Each running clock may have run for this much longer, while nobody was watching."""
    if memory.at_rest:
        return memory
    rollout, loss = memory.rollout, memory.loss
    return replace(
        memory,
        rollout=replace(rollout, clock=rollout.clock and rollout.clock.with_gap(seconds)),
        growth=memory.growth and memory.growth.with_gap(seconds),
        failure=memory.failure and memory.failure.with_gap(seconds),
        loss=loss
        and replace(
            loss,
            clock=loss.clock.with_gap(seconds),
            recovery=loss.recovery and loss.recovery.with_gap(seconds),
        ),
    )
