"""What is remembered about a workload, and how each event advances it.

Events start and stop clocks here. Only `deadlines.expire` lets one run out.
"""

from enum import Enum

from msgspec import Struct
from msgspec.structs import replace

from condctl.core.kinds.replicated.replicas import Replicas
from condctl.core.kinds.replicated.rollout import SETTLED, Phase, Rollout, Trigger, advance, fire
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


class Memory(Struct, frozen=True, gc=False):
    # The workload as last seen.
    workload: Replicas
    # The most pods that it has had available, up to the desired count.
    reached: int
    shrinking: bool = False
    rollout: Rollout = SETTLED
    loss: Loss | None = None
    # The time since a scale-up last gained a pod.
    growth: Clock | None = None
    # The time for which its pods have been refused.
    failure: Clock | None = None
    # These are kept while a fault lasts, because a crashing pod shows its cause only at times.
    causes: str = ""

    @property
    def scaling(self) -> bool:
        loss = self.loss
        looks_so = loss and loss.origin is Origin.FOUND_UNJUDGED and loss.excused_until
        return not self.rollout.active and bool(self.shrinking or self.growth or looks_so)

    @property
    def at_rest(self) -> bool:
        """No clock runs and nothing is under way, so the counts alone decide the conditions."""
        busy = self.loss or self.growth or self.failure or self.shrinking
        return not busy and self.rollout.phase is Phase.SETTLED

    @property
    def degraded(self) -> bool:
        clocks = (self.failure, self.growth, self.loss and self.loss.clock)
        return self.rollout.phase is Phase.STUCK or any(c and c.expired for c in clocks)


def observe(memory: Memory, workload: Replicas, policy: Policy, now: float) -> Memory:
    """The memory after one event."""
    before = memory.workload
    refused = workload.failure and not workload.rolled_out
    memory = replace(
        memory,
        workload=workload,
        shrinking=(memory.shrinking or workload.desired < before.desired)
        and (workload.total > workload.desired or not workload.observed),
        failure=(memory.failure or Clock(now)) if refused else None,
    )
    rollout = advance(memory.rollout, before, workload, now)
    # Waiting for someone to delete pods can last for months, so they are counted meanwhile.
    if rollout.active and rollout.phase is not Phase.AWAITING_DELETION:
        reached = min(memory.reached, workload.available)
        memory = replace(memory, rollout=rollout, reached=reached, loss=None, growth=None)
    else:
        memory = _count_pods(replace(memory, rollout=rollout), policy, now)
    # Pods are not read once a fault is over, so its causes would linger into the next one.
    return replace(memory, causes="") if memory.causes and not memory.degraded else memory


def end_rollout(memory: Memory) -> Memory:
    """End a rollout whose end the workload's counts do not show."""
    return replace(
        memory, rollout=fire(memory.rollout, Trigger.FINISH, 0), reached=memory.workload.desired
    )


def latch(memory: Memory, faults: set[Reason]) -> Memory:
    """Mark these faults as having lasted long enough, where they are there at all."""
    if Reason.PROGRESS_DEADLINE_EXCEEDED in faults:
        memory = replace(memory, rollout=fire(memory.rollout, Trigger.DEADLINE, 0))
    if memory.failure and Reason.REPLICA_FAILURE in faults:
        memory = replace(memory, failure=memory.failure.run_out())
    if memory.growth and Reason.SCALING_STALLED in faults:
        memory = replace(memory, growth=memory.growth.run_out())
    if memory.loss and Reason.REPLICAS_UNAVAILABLE in faults:
        loss = replace(memory.loss, clock=memory.loss.clock.run_out(), excused_until=None)
        memory = replace(memory, loss=replace(loss, origin=Origin.SEEN))
    return memory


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


def _count_pods(memory: Memory, policy: Policy, now: float) -> Memory:
    workload = memory.workload
    # Right after a scale-down the status still counts pods that are on their way out.
    counted = workload.available if workload.observed else 0
    reached = min(workload.desired, max(memory.reached, counted))
    growth = memory.growth if memory.growth and reached <= memory.reached else Clock(now)
    return replace(
        memory,
        reached=reached,
        growth=growth if max(reached, workload.available) < workload.desired else None,
        loss=_follow_loss(memory.loss, workload, reached, policy, now),
    )


def _follow_loss(
    loss: Loss | None, workload: Replicas, reached: int, policy: Policy, now: float
) -> Loss | None:
    if not workload.desired:
        return None
    if workload.available < reached:
        if loss is None or (loss.recovery and now - loss.recovery.since >= policy.recovery_time):
            return Loss(Clock(now), had=reached, left=workload.available)
        return replace(loss, had=min(loss.had, reached), left=workload.available, recovery=None)
    if loss is None or loss.recovery:
        return loss
    if workload.available >= workload.desired:
        return replace(loss, recovery=Clock(now), origin=Origin.SEEN, excused_until=None)
    # The count is back only in the middle of a scale-up. New pods must not hide a lost one, so
    # it stays lost until the pods themselves say otherwise.
    return replace(loss, left=workload.available)
