"""When a workload's clocks run out, and when its pods must be read."""

import math
from collections.abc import Sequence

from msgspec.structs import replace

from condctl.core.kinds.replicated import pod_evidence
from condctl.core.kinds.replicated.memory import Loss, Memory, Origin, latch
from condctl.core.kinds.replicated.replicas import Replicas, Report
from condctl.core.kinds.replicated.review import is_staged, review
from condctl.core.kinds.replicated.rollout import Phase, Trigger, fire
from condctl.core.model import causes
from condctl.core.model.clocks import Clock, Deadline, Moment
from condctl.core.model.conditions import Reason
from condctl.core.model.pods import Pod, as_of
from condctl.core.model.policy import Policy

# Most evictions and steps of a rollout are over in this time, and then cost no read of any pod.
_GLANCE_AFTER = 5.0


def rollout_deadline(workload: Replicas, policy: Policy) -> float:
    if workload.deadline is None:
        return scaling_deadline(workload, policy)
    return min(workload.deadline, policy.rollout_deadline)


def scaling_deadline(workload: Replicas, policy: Policy) -> float:
    if workload.deadline is not None and workload.deadline < math.inf:
        return workload.deadline
    # Only a deadline of the workload's own is sure to be longer than its minReadySeconds.
    return policy.progress_deadline + workload.min_ready * (workload.ready > workload.available)


def deadlines(memory: Memory, policy: Policy) -> list[Deadline]:
    """The clocks that are running, soonest first."""
    if memory.at_rest:
        return []
    workload, rollout, loss = memory.workload, memory.rollout, memory.loss
    found = []
    if _controller_gave_up(memory):
        found.append(Deadline(-math.inf, Reason.PROGRESS_DEADLINE_EXCEEDED))
    elif rollout.clock:
        limit = rollout.time_allowed(rollout_deadline(workload, policy))
        deadline = rollout.clock.deadline(limit, Reason.PROGRESS_DEADLINE_EXCEEDED)
        found.append(replace(deadline, is_new=rollout.is_new))
    if memory.failure and not memory.failure.expired:
        found.append(memory.failure.deadline(policy.degraded_after, Reason.REPLICA_FAILURE))
    if memory.growth and not memory.growth.expired:
        limit = scaling_deadline(workload, policy)
        found.append(memory.growth.deadline(limit, Reason.SCALING_STALLED))
    if loss and loss.looping_until:
        found.append(Deadline(loss.looping_until, Reason.AS_EXPECTED))
    if loss and loss.recovery:
        found.append(loss.recovery.deadline(policy.recovery_time, Reason.AS_EXPECTED))
    elif loss and loss.excused_until:
        found.append(Deadline(loss.excused_until, Reason.REPLICAS_UNAVAILABLE))
    elif loss and not loss.clock.expired:
        found.append(loss.clock.deadline(policy.degraded_after, Reason.REPLICAS_UNAVAILABLE))
    return sorted(deadline for deadline in found if deadline.at < math.inf)


def pods_needed_at(memory: Memory, policy: Policy) -> float:
    """Pods are read only to confirm or explain a fault, or where the counts would mislead."""
    if memory.at_rest:
        return math.inf
    workload, rollout, loss = memory.workload, memory.rollout, memory.loss
    if (
        memory.degraded
        or memory.failing
        or workload.misscheduled
        or (workload.follows_nodes and (loss or memory.growth or rollout.replaced_at))
        or (is_staged(memory) and workload.replaced)
        or (loss and loss.origin is Origin.FOUND_UNJUDGED)
    ):
        return -math.inf
    glance = min(_GLANCE_AFTER, policy.recovery_time)
    times = [deadline.earliest for deadline in deadlines(memory, policy)]
    if loss:
        # Only its pods can show a container that keeps restarting and is Ready in between.
        times.append(loss.clock.since - loss.clock.unwatched + glance)
    if memory.shrinking and not rollout.active:
        # Only its pods can tell a long grace period from a node that will never confirm the end.
        times.append(memory.shrinking_since + policy.degraded_after)
    if rollout.replaces_pods and workload.ready < workload.total:
        times.append(rollout.clock.since + glance if rollout.clock else -math.inf)
    return min(times, default=math.inf)


def expire(memory: Memory, pods: Sequence[Pod] | None, policy: Policy, at: Moment) -> Memory:
    """Run out the clocks that were due by `at.known`. `pods` is None if they were not read."""
    if memory.at_rest:
        # Only one look is given pods here. Their counts are whole between two crashes.
        if not any(p.ready and not p.gone and p.looping_until > at.wall for p in pods or ()):
            return memory
        clock = Clock(at.now).with_gap(at.wall)
        memory = replace(memory, loss=Loss(clock, memory.reached, memory.workload.available))
    memory = review(memory, pods or (), policy, at)
    pods, workload = as_of(pods or (), at.wall - at.lag), memory.workload
    due = {deadline.reason for deadline in deadlines(memory, policy) if deadline.at <= at.known}
    due.discard(Reason.REPLICAS_UNAVAILABLE)
    loss, rollout = memory.loss, memory.rollout
    if loss and loss.recovery:
        # Forgetting a loss that was never reported changes no condition, so it needs no proof.
        quietly = not loss.clock.expired and at.now >= loss.recovery.since + policy.recovery_time
        memory = replace(memory, loss=None) if quietly or Reason.AS_EXPECTED in due else memory
    elif loss and not loss.clock.expired:
        loss = _excuse(loss, workload, pods, policy, at)
        memory = replace(memory, loss=loss)
        if not loss.excused_until and at.known >= loss.clock.since + policy.degraded_after:
            due.add(Reason.REPLICAS_UNAVAILABLE)
    cut_short = rollout.spent > rollout_deadline(workload, policy)
    if Reason.PROGRESS_DEADLINE_EXCEEDED in due and cut_short and not _controller_gave_up(memory):
        due.remove(Reason.PROGRESS_DEADLINE_EXCEEDED)
        memory = replace(memory, rollout=fire(rollout, Trigger.SECOND_DEADLINE, at.now))
    memory = latch(memory, due)
    text = causes.steady(memory.causes, cause_of(workload, pods)) if memory.degraded else ""
    return memory if text == memory.causes else replace(memory, causes=text)


def cause_of(workload: Replicas, pods: Sequence[Pod]) -> str:
    words = workload.name_causes(causes.commonest_words(pods), pods)
    return causes.with_particulars(words, causes.particulars(pods))


def _controller_gave_up(memory: Memory) -> bool:
    workload, rollout = memory.workload, memory.rollout
    timed_out = workload.report is Report.TIMED_OUT and workload.observed and not rollout.leftover
    return timed_out and rollout.active and rollout.phase is not Phase.STUCK


def _excuse(
    loss: Loss, workload: Replicas, pods: Sequence[Pod], policy: Policy, at: Moment
) -> Loss:
    """Put a loss off for as long as its pods look like routine."""
    due = at.known >= loss.clock.since + policy.degraded_after
    deadline = loss.clock.since + scaling_deadline(workload, policy)
    if loss.origin is not Origin.SEEN and at.known < deadline and pod_evidence.are_starting(pods):
        looked = due or loss.origin is Origin.FOUND_UNJUDGED
        return replace(loss, excused_until=deadline) if looked else loss
    if loss.origin is Origin.FOUND_UNJUDGED:
        loss = replace(loss, origin=Origin.FOUND)
    grace = due and pod_evidence.drain_grace(
        pods, policy.degraded_after, at.wall - at.lag, follows_nodes=workload.follows_nodes
    )
    return replace(loss, excused_until=at.known + grace if grace else None)
