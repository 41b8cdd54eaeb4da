"""How each event advances a memory.

Events start and stop clocks here. Only `deadlines.expire` lets one run out.
"""

from msgspec.structs import replace

from condctl.core.kinds.replicated.memory import Loss, Memory, Origin
from condctl.core.kinds.replicated.replicas import Replicas
from condctl.core.kinds.replicated.rollout import advance, has_new_template
from condctl.core.model.clocks import Clock
from condctl.core.model.pods import CRASH_LOOP
from condctl.core.model.policy import Policy


def observe(before: Memory, workload: Replicas, policy: Policy, now: float) -> Memory:
    """The memory after one event."""
    rewritten = has_new_template(before.rollout, before.workload, workload)
    rollout = advance(before.rollout, before.workload, workload, policy, now)
    memory = replace(
        before,
        workload=workload,
        rollout=rollout,
        failing=before.failing if rollout.active and not rewritten else "",
    )
    if rollout.active and not before.rollout.active:
        # A rollout that shows only by its old pods does not tell what those run.
        known = before.workload.template != workload.template
        memory = replace(memory, former_version=before.version if known else "")
    memory = _follow_refusal(memory, policy, now)
    memory = _follow_size(before, memory)
    if memory.shrinking != before.shrinking:
        memory = replace(memory, shrinking_since=now, cannot_shrink=False)
    if rollout.replaces_pods:
        gained = not rewritten and rollout.marks.proven > before.rollout.marks.proven
    else:
        gained = workload.available > before.workload.available
    memory = count_pods(memory, policy, now, gained=gained)
    if memory.loss and workload.present < before.workload.present:
        evicted = workload.total < before.workload.total
        earlier = before.loss is None or before.loss.evicted
        memory = replace(memory, loss=replace(memory.loss, evicted=evicted and earlier))
    if before.degraded and not (memory.degraded or rewritten) and CRASH_LOOP in before.causes:
        memory = _distrust_recovery(before, memory, policy, now)
    # Pods are not read once a fault is over, so its causes would linger into the next one.
    return replace(memory, causes="") if memory.causes and not memory.degraded else memory


def count_pods(memory: Memory, policy: Policy, now: float, *, gained: bool = False) -> Memory:
    """Compare the pods that it has with those that it had, and with those that it wants."""
    workload = memory.workload
    wanted = max(0, memory.size - memory.spare(policy))
    # Right after a scale-down the status still counts pods that are on their way out.
    leaving = _surplus(memory) if memory.shrinking else 0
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


def _follow_refusal(memory: Memory, policy: Policy, now: float) -> Memory:
    workload = memory.workload
    if workload.failure and not workload.is_rolled_out(policy):
        return replace(memory, failure=memory.failure or Clock(now), refusal=workload.failure)
    # A new ReplicaSet takes a moment to be refused, so it is over only once the pods exist.
    if memory.failure and workload.total >= workload.desired - policy.tolerated(workload.desired):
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
