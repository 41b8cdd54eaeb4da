"""When a workload's clocks run out, and what its pods have to say about that."""

import math
from collections.abc import Sequence

from msgspec.structs import replace

from condctl.core.kinds.replicated import pod_evidence
from condctl.core.kinds.replicated.memory import Loss, Memory, Origin, end_rollout, latch, observe
from condctl.core.kinds.replicated.replicas import Replicas, Report
from condctl.core.kinds.replicated.rollout import Phase
from condctl.core.model.clocks import Clock, Deadline, Moment
from condctl.core.model.conditions import Reason
from condctl.core.model.pods import Pod
from condctl.core.model.policy import Policy
from condctl.core.model.text import parse_time


def rollout_deadline(workload: Replicas, policy: Policy) -> float:
    return policy.progress_deadline if workload.deadline is None else workload.deadline


def scaling_deadline(workload: Replicas, policy: Policy) -> float:
    deadline = rollout_deadline(workload, policy)
    return policy.progress_deadline if deadline == math.inf else deadline


def deadlines(memory: Memory, policy: Policy) -> list[Deadline]:
    """The clocks that are running, soonest first."""
    if memory.at_rest:
        return []
    workload, rollout, loss = memory.workload, memory.rollout, memory.loss
    found = []
    timed_out = workload.report is Report.TIMED_OUT and workload.observed and not rollout.leftover
    if timed_out and rollout.active and rollout.phase is not Phase.STUCK:
        found.append(Deadline(-math.inf, Reason.PROGRESS_DEADLINE_EXCEEDED))
    elif rollout.clock:
        limit = rollout_deadline(workload, policy)
        found.append(rollout.clock.deadline(limit, Reason.PROGRESS_DEADLINE_EXCEEDED))
    if memory.failure and not memory.failure.expired:
        found.append(memory.failure.deadline(policy.degraded_after, Reason.REPLICA_FAILURE))
    if memory.growth and not memory.growth.expired:
        limit = scaling_deadline(workload, policy)
        found.append(memory.growth.deadline(limit, Reason.SCALING_STALLED))
    if loss and loss.recovery:
        found.append(loss.recovery.deadline(policy.recovery_time, Reason.AS_EXPECTED))
    elif loss and loss.excused_until:
        found.append(Deadline(loss.excused_until, Reason.REPLICAS_UNAVAILABLE))
    elif loss and not loss.clock.expired:
        found.append(loss.clock.deadline(policy.degraded_after, Reason.REPLICAS_UNAVAILABLE))
    return sorted(deadline for deadline in found if deadline.at < math.inf)


def needs_pods(memory: Memory, policy: Policy, now: float) -> bool:
    """Pods are read only to confirm or explain a fault, or where the counts would mislead."""
    if memory.at_rest:
        return False
    workload, loss = memory.workload, memory.loss
    faults = (d for d in deadlines(memory, policy) if d.reason is not Reason.AS_EXPECTED)
    return bool(
        memory.degraded
        or any(deadline.earliest <= now for deadline in faults)
        or (loss and (loss.excused_until or loss.origin is Origin.FOUND_UNJUDGED))
        or _loss_may_be_hidden(memory)
        or (_is_staged(memory) and workload.replaced)
    )


def expire(memory: Memory, pods: Sequence[Pod] | None, policy: Policy, at: Moment) -> Memory:
    """Run out the clocks that were due by `at.known`. `pods` is None if they were not read."""
    if memory.at_rest:
        return memory
    if pods:
        memory = _consult(memory, pods, policy, at)
    memory = _prove_unwatched_time(memory, pods or (), policy, at)
    due = {deadline.reason for deadline in deadlines(memory, policy) if deadline.at <= at.known}
    due.discard(Reason.REPLICAS_UNAVAILABLE)
    loss = memory.loss
    if loss and loss.recovery:
        # Forgetting a loss that was never reported changes no condition, so it needs no proof.
        quietly = not loss.clock.expired and at.now >= loss.recovery.since + policy.recovery_time
        memory = replace(memory, loss=None) if quietly or Reason.AS_EXPECTED in due else memory
    elif loss and not loss.clock.expired:
        loss = _excuse(loss, memory.workload, pods or (), policy, at)
        memory = replace(memory, loss=loss)
        if not loss.excused_until and at.known >= loss.clock.since + policy.degraded_after:
            due.add(Reason.REPLICAS_UNAVAILABLE)
    memory = latch(memory, due)
    causes = (_causes(memory.workload, pods or ()) or memory.causes) if memory.degraded else ""
    return memory if causes == memory.causes else replace(memory, causes=causes)


def _loss_may_be_hidden(memory: Memory) -> bool:
    loss = memory.loss
    return bool(loss and not loss.recovery and memory.workload.available >= memory.reached)


def _is_staged(memory: Memory) -> bool:
    workload = memory.workload
    return memory.rollout.active and workload.partition > 0 and workload.observed


def _consult(memory: Memory, pods: Sequence[Pod], policy: Policy, at: Moment) -> Memory:
    """End what the counts alone cannot show to have ended."""
    workload, loss = memory.workload, memory.loss
    if loss and _loss_may_be_hidden(memory) and pod_evidence.oldest_are_ready(pods, loss.had):
        return replace(memory, loss=replace(loss, recovery=Clock(at.now), excused_until=None))
    if _is_staged(memory) and not workload.outdated and workload.stage_is_done(pods):
        return observe(end_rollout(memory), workload, policy, at.now)
    return memory


def _prove_unwatched_time(
    memory: Memory, pods: Sequence[Pod], policy: Policy, at: Moment
) -> Memory:
    """Count the time that nobody watched, as far as the objects' own timestamps vouch for it."""

    def proved(clock: Clock, wall: float | None) -> Clock:
        return clock.proved_since(None if wall is None else at.reading_at(wall))

    workload, rollout, loss = memory.workload, memory.rollout, memory.loss
    if memory.failure and memory.failure.unwatched:
        # Refused pods do not exist, so the workload's condition speaks for them.
        memory = replace(memory, failure=proved(memory.failure, parse_time(workload.failing_since)))
    if rollout.clock and rollout.clock.unwatched:
        clock = proved(rollout.clock, pod_evidence.stalled_since(workload, pods))
        memory = replace(memory, rollout=replace(rollout, clock=clock))
    if memory.growth and memory.growth.unwatched:
        clock = proved(memory.growth, pod_evidence.stalled_since(workload, pods))
        memory = replace(memory, growth=clock)
    if loss and loss.recovery and loss.recovery.unwatched:
        clock = proved(loss.recovery, pod_evidence.ready_since(pods))
        memory = replace(memory, loss=replace(loss, recovery=clock))
    elif loss and not loss.recovery and loss.clock.unwatched:
        short = pod_evidence.short_since(pods, memory.reached)
        clock = proved(loss.clock, short)
        could_have_recovered = loss.clock.unwatched >= policy.recovery_time
        if short and could_have_recovered and not pod_evidence.any_crash_loop(pods):
            # The pods that are missing now may be a new loss, which gets its own time.
            clock = Clock(max(clock.since, min(at.now, at.reading_at(short))))
        memory = replace(memory, loss=replace(loss, clock=clock))
    return memory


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
    grace = due and pod_evidence.drain_grace(pods, policy.degraded_after, at.wall - at.lag)
    return replace(loss, excused_until=at.known + grace if grace else None)


def _causes(workload: Replicas, pods: Sequence[Pod]) -> str:
    return workload.name_causes(", ".join(pod_evidence.commonest_causes(pods)), pods)
