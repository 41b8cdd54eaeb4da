"""What is remembered about a workload, and how each event advances that.

Events start and stop clocks here. Only `deadlines.expire` lets one run out.
"""

from enum import Enum

from msgspec import Struct
from msgspec.structs import replace

from condctl.model.causes import NO_CAUSES, Causes
from condctl.model.clocks import Clock
from condctl.model.conditions import Reason
from condctl.model.workloads import Policy
from condctl.workloads.replicas import Replicas
from condctl.workloads.rollout import (
    SETTLED,
    Phase,
    Rollout,
    Trigger,
    advance,
    fire,
    has_new_template,
)


class Origin(Enum):
    """How condctl came to know of a loss. The numbers are stored in checkpoints."""

    SEEN = 0
    # The pods were missing at first sight, so they may belong to a scale-up instead.
    FOUND = 1
    # The same, and nothing had been published, so the pods alone say which of the two it is.
    FOUND_UNJUDGED = 2
    # When the loss was due, its pods were shutting down, or waiting for a cordoned node.
    MAINTENANCE = 3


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
    causes: Causes = NO_CAUSES
    # Why the new pods of a rollout are failing.
    failing: Causes = NO_CAUSES
    # Pods on dead nodes, which the controller has dropped from its desired count.
    stranded: int = 0
    # Those pods were ready a moment ago and have not been read since, so they may only be leaving.
    stranded_unread: bool = False
    # The time since a scale-down last removed a pod, and whether it waits for one on a dead node.
    shrinkage: Clock | None = None
    waits_for_dead_node: bool = False
    # The time for which its counts may have been misleading, and those counts as they were given.
    doubt: Clock | None = None
    reported: Replicas | None = None
    # Its lost pods were deleted, and the next are only starting. That is routine until this time
    # of day.
    replacing_until: float = 0.0
    # It has had a pod available. None: that is not known.
    has_served: bool | None = None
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

    @property
    def cannot_shrink(self) -> bool:
        return bool(self.shrinkage and self.shrinkage.expired)

    def is_down(self, policy: Policy) -> bool:
        return self.size > 0 and self.workload.available < policy.needed(self.size)

    def names_causes(self, policy: Policy) -> bool:
        """Whether some message says what is wrong with its pods."""
        is_maintained = bool(self.loss and self.loss.origin is Origin.MAINTENANCE)
        return self.degraded or self.is_down(policy) or is_maintained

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
        if self.loss or self.growth or self.failure or self.shrinking or self.doubt:
            return False
        return not self.workload.misscheduled and self.rollout.phase is Phase.SETTLED

    @property
    def degraded(self) -> bool:
        return bool(
            (self.loss and self.loss.clock.expired)
            or (self.failure and self.failure.expired)
            or (self.growth and self.growth.expired)
            or (self.shrinkage and self.shrinkage.expired)
            or self.rollout.exceeded
        )


def end_rollout(memory: Memory) -> Memory:
    """End a rollout whose end the workload's counts do not show."""
    rollout, has_served = (
        fire(memory.rollout, Trigger.FINISH, 0),
        memory.size > 0 or memory.has_served,
    )
    return replace(memory, rollout=rollout, reached=memory.size, has_served=has_served)


def latch(memory: Memory, faults: set[Reason]) -> Memory:
    """Mark these faults as having lasted long enough, where they are there at all."""
    if Reason.PROGRESS_DEADLINE_EXCEEDED in faults:
        memory = replace(memory, rollout=fire(memory.rollout, Trigger.DEADLINE, 0))
    if memory.failure and Reason.REPLICA_FAILURE in faults:
        memory = replace(memory, failure=memory.failure.run_out())
    if memory.growth and Reason.SCALING_STALLED in faults:
        memory = replace(memory, growth=memory.growth.run_out())
    elif memory.shrinkage and Reason.SCALING_STALLED in faults:
        memory = replace(memory, shrinkage=memory.shrinkage.run_out())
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
        shrinkage=memory.shrinkage and fresh,
        causes=NO_CAUSES,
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
        shrinkage=memory.shrinkage and memory.shrinkage.with_gap(seconds),
        doubt=memory.doubt and memory.doubt.with_gap(seconds),
        loss=loss
        and replace(
            loss,
            clock=loss.clock.with_gap(seconds),
            recovery=loss.recovery and loss.recovery.with_gap(seconds),
        ),
    )


def observe(before: Memory, workload: Replicas, policy: Policy, now: float) -> Memory:
    """The memory after one event."""
    doubt = (before.doubt or Clock(now)) if workload.may_mislead else None
    if doubt or before.doubt or before.reported:
        before = replace(before, doubt=doubt, reported=workload if doubt else None)
    return take_counts(before, workload.presumed(before.workload), policy, now)


def take_counts(before: Memory, workload: Replicas, policy: Policy, now: float) -> Memory:
    """The memory with these counts, whether the controller or the pods have given them."""
    rewritten = has_new_template(before.rollout, before.workload, workload)
    rollout = advance(before.rollout, before.workload, workload, policy, now)
    memory = replace(
        before,
        workload=workload,
        rollout=rollout,
        failing=before.failing if rollout.active and not rewritten else NO_CAUSES,
        has_served=workload.available > 0 or before.has_served,
    )
    if rollout.active and not before.rollout.active:
        # A rollout that shows only by its old pods does not tell what those run.
        known = before.workload.template != workload.template
        memory = replace(memory, former_version=before.version if known else "")
    memory = _follow_refusal(before.workload, memory, policy, now)
    memory = _follow_size(before, memory)
    if memory.shrinking or memory.shrinkage:
        memory = _time_scale_down(before.workload, memory, now)
    if rollout.replaces_pods:
        gained = not rewritten and rollout.marks.proven > before.rollout.marks.proven
    else:
        gained = workload.available > before.workload.available
    memory = count_pods(memory, policy, now, gained=gained)
    if memory.loss and workload.present < before.workload.present:
        evicted = workload.total < before.workload.total or workload.is_recounted
        earlier = before.loss is None or before.loss.evicted
        memory = replace(memory, loss=replace(memory.loss, evicted=evicted and earlier))
    if before.degraded and not (memory.degraded or rewritten) and before.causes.has_crash_loop:
        memory = _distrust_recovery(before, memory, policy, now)
    # Pods are not read once a fault is over, so its causes would linger into the next one.
    is_over = not memory.names_causes(policy) or (rewritten and not memory.degraded)
    return replace(memory, causes=NO_CAUSES) if memory.causes and is_over else memory


def _time_scale_down(before: Replicas, memory: Memory, now: float) -> Memory:
    """Only a pod that has gone is progress. A rollout has its own clock."""
    workload = memory.workload
    if not memory.shrinking or memory.rollout.replaces_pods or workload.total < before.total:
        memory = replace(memory, shrinkage=None, waits_for_dead_node=False)
    is_timed = memory.shrinking and workload.observed and not memory.rollout.replaces_pods
    return replace(memory, shrinkage=memory.shrinkage or Clock(now)) if is_timed else memory


def count_pods(memory: Memory, policy: Policy, now: float, *, gained: bool = False) -> Memory:
    """Compare the pods that it has with those that it had, and with those that it wants."""
    workload = memory.workload
    wanted = max(0, memory.size - memory.spare(policy))
    # Right after a scale-down the status still counts pods that are on their way out.
    leaving = _surplus(memory) if memory.shrinking and not workload.is_recounted else 0
    counted = workload.available + memory.stranded - leaving if workload.observed else 0
    reached = min(wanted, max(memory.reached, counted))
    short = max(reached, workload.available) < memory.size - policy.tolerated(memory.size)
    if memory.rollout.replaces_pods:
        # A rollout has its own clock, but it does not stop that of a scale-up from before it.
        # A new node's pod is the exception: the rollout replaces it, and so times it afresh.
        afresh = workload.follows_nodes and not (memory.growth and memory.growth.expired)
        growth = None if gained or afresh else memory.growth
    else:
        growth = Clock(now) if gained and reached > memory.reached else memory.growth or Clock(now)
    memory = replace(memory, reached=reached, growth=growth if short else None)
    return replace(memory, loss=_follow_loss(memory, policy, now))


def needed_for_recovery(memory: Memory, loss: Loss, policy: Policy) -> int:
    """With this many pods the loss is over, whichever pods they are."""
    return memory.size - max(loss.allowance or 0, policy.tolerated(memory.size))


def _surplus(memory: Memory) -> int:
    workload = memory.workload
    return workload.total - workload.desired - workload.surge * memory.rollout.replaces_pods


def _follow_refusal(before: Replicas, memory: Memory, policy: Policy, now: float) -> Memory:
    workload = memory.workload
    if workload.failure and not workload.is_rolled_out(policy):
        return replace(memory, failure=memory.failure or Clock(now), refusal=workload.failure)
    # A new ReplicaSet takes a moment to be refused, so it is over only once the pods exist.
    has_all = workload.total >= workload.desired - policy.tolerated(workload.desired)
    is_held_up = workload.hides_failures and workload.lacks_pods and workload.surge > 0
    has_made_next = workload.is_ordered and workload.total > before.total
    if memory.failure and ((has_all and not is_held_up) or has_made_next):
        return replace(memory, failure=None, refusal="")
    return memory


def _follow_size(before: Memory, memory: Memory) -> Memory:
    """Pods that a scale-down or a departing node takes away are not lost."""
    old, new, reached, loss = before.workload, memory.workload, memory.reached, memory.loss
    if new.misscheduled or old.misscheduled:
        more = new.misscheduled - old.misscheduled
        # Until the pods say otherwise, a node that the controller has given up on is dead.
        stranded = min(new.misscheduled, memory.stranded + max(0, more))
        unread = memory.stranded_unread or (more > 0 and old.available > 0)
        memory = replace(memory, stranded=stranded, stranded_unread=unread and stranded > 0)
    departed = old.desired + old.misscheduled - new.desired - new.misscheduled
    if new.follows_nodes and departed > 0:
        # The pods of nodes that have only just joined are no reason to expect more of the rest.
        reached = max(0, reached - departed)
        if loss:
            stands = loss.clock.expired or loss.looping_until or memory.stranded
            explained = new.present >= reached and not stands
            loss = None if explained else replace(loss, had=max(1, loss.had - departed))
    elif new.desired < old.desired and (not loss or loss.recovery):
        # The controller may remove available pods and keep ones that are still starting.
        reached = max(0, min(reached, new.desired - (max(old.total, old.desired) - old.present)))
    shrinking = (before.shrinking or memory.size < before.size) and (
        _surplus(memory) > 0 or not new.observed
    )
    return replace(memory, reached=reached, loss=loss, shrinking=shrinking)


def _follow_loss(memory: Memory, policy: Policy, now: float) -> Loss | None:
    workload, loss = memory.workload, memory.loss
    if not memory.size:
        return None
    if loss:
        loss = replace(loss, had=min(loss.had, memory.size - policy.tolerated(memory.size)))
    if workload.present < memory.reached:
        if loss is None or (loss.recovery and now - loss.recovery.since >= policy.recovery_time):
            allowance = workload.allowance if memory.rollout.replaces_pods else None
            return Loss(Clock(now), memory.reached, workload.available, allowance=allowance)
        return replace(loss, left=workload.available, recovery=None, looping_until=None)
    if loss is None or loss.recovery or loss.looping_until:
        return loss
    if workload.present >= needed_for_recovery(memory, loss, policy):
        return replace(loss, recovery=Clock(now), origin=Origin.SEEN, excused_until=None)
    # The count is enough only because of a scale-up or a rollout. Neither may hide a lost pod, so
    # it stays lost until the pods themselves say otherwise.
    return replace(loss, left=workload.available)


def _distrust_recovery(before: Memory, memory: Memory, policy: Policy, now: float) -> Memory:
    """A crashing pod that is Ready for a moment ends a rollout or a scale-up, but not the fault."""
    gained = memory.workload.present > before.workload.present
    if not (gained and memory.size):
        return memory
    left = before.workload.available
    loss = Loss(Clock(now).run_out(), memory.reached, left, recovery=Clock(now))
    return replace(memory, loss=loss)
