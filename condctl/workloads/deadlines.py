"""When a workload's clocks run out, and when its pods must be read."""

import math
import zlib
from collections.abc import Sequence

from msgspec.structs import replace

from condctl.model.causes import NO_CAUSES, Causes, commonest_words, describe, steady
from condctl.model.clocks import ROUNDING, Clock, Deadline, Moment
from condctl.model.conditions import Reason
from condctl.model.pods import LONG_RUN, Pod, as_of, last_refusal, stranded, unready
from condctl.model.text import shorten
from condctl.model.workloads import Policy
from condctl.workloads import pod_review
from condctl.workloads.pod_review import is_staged, review
from condctl.workloads.replicas import Replicas, Report
from condctl.workloads.rollout import Phase, Trigger, fire
from condctl.workloads.state import Loss, Memory, Origin, latch, take_counts

# Most evictions and steps of a rollout are over in this time, and then cost no read of any pod.
GLANCE_AFTER = 5.0


def rollout_deadline(workload: Replicas, policy: Policy) -> float:
    if workload.deadline is None:
        return scaling_deadline(workload, policy)
    return min(workload.deadline, policy.rollout_deadline)


def scaling_deadline(workload: Replicas, policy: Policy) -> float:
    if workload.deadline is not None and workload.deadline < math.inf:
        return min(workload.deadline, policy.scaling_deadline)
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
    if memory.shrinkage and not memory.shrinkage.expired:
        found.append(
            memory.shrinkage.deadline(_time_to_shrink(memory, policy), Reason.SCALING_STALLED)
        )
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
        or memory.causes
        or rollout.is_guess
        or workload.misscheduled
        or (
            workload.follows_nodes
            and (loss or memory.growth or memory.doubt or rollout.replaced_at)
        )
        or (is_staged(memory) and workload.replaced)
        or (loss and loss.origin is Origin.FOUND_UNJUDGED)
    ):
        return -math.inf
    glance = min(GLANCE_AFTER, policy.recovery_time)
    times = [deadline.earliest for deadline in deadlines(memory, policy)]
    if loss:
        # Only its pods can show a container that keeps restarting and is Ready in between.
        times.append(loss.clock.since - loss.clock.unwatched + glance)
    if memory.doubt:
        times.append(memory.doubt.since - memory.doubt.unwatched + glance)
    # No pod is starting, so the next one may have been refused.
    may_be_refused = (
        workload.hides_failures
        and workload.lacks_pods
        and (workload.ready >= workload.total or not workload.is_ordered)
    )
    if memory.growth and (may_be_refused or memory.is_down(policy)):
        times.append(memory.growth.since + glance)
    if rollout.replaces_pods and (workload.ready < workload.total or may_be_refused):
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
    memory = _recount(memory, pods, policy, at)
    memory = _take_refusal(memory, pods or (), policy, at)
    if pods is None and memory.rollout.is_guess:
        memory = replace(memory, rollout=replace(memory.rollout, is_guess=False))
    pods = [pod for pod in pods or () if not pod.refusal]
    memory = review(memory, pods, policy, at)
    pods, workload = as_of(pods, at.wall - at.lag), memory.workload
    if memory.shrinkage and at.known >= memory.shrinkage.since + _time_to_shrink(memory, policy):
        memory = replace(memory, shrinkage=memory.shrinkage.run_out())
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
    if (until := _replacing_until(memory, pods, policy, at)) != memory.replacing_until:
        memory = replace(memory, replacing_until=until)
    found = NO_CAUSES
    if memory.names_causes(policy):
        # A pod that is merely starting is no cause, unless it is in the place of a lost one.
        is_told = memory.degraded or memory.loss
        blamed = pods if is_told else [pod for pod in pods if _shows_a_fault(pod)]
        found = steady(memory.causes, cause_of(workload, blamed))
    return memory if found == memory.causes else replace(memory, causes=found)


def cause_of(workload: Replicas, pods: Sequence[Pod]) -> Causes:
    causes = describe(workload.name_causes(commonest_words(pods), pods), pods)
    if not (blockers := workload.blockers(pods)):
        return causes
    advice = f". Delete pod {blockers[0].name}, which blocks the new template"
    gists = (
        zlib.crc32(advice.encode(), gist) for gist in (causes.gist, causes.gist_without_events)
    )
    return replace(
        causes,
        text=shorten(causes.text, 280) + advice,
        gist=next(gists),
        gist_without_events=next(gists),
    )


def _replacing_until(memory: Memory, pods: Sequence[Pod], policy: Policy, at: Moment) -> float:
    if not memory.loss:
        return 0.0
    workload, waiting = memory.workload, unready(pods)
    is_starting = pod_review.are_starting(pods) and not any(pod.causes for pod in waiting)
    has_failed = any(pod.failure and pod.since > at.wall - LONG_RUN for pod in pods)
    is_routine = pod_review.are_in_maintenance(workload, pods, at.wall) or (
        is_starting and not has_failed
    )
    if not is_routine:
        return 0.0
    # The first estimate stands, so that pods which are deleted again and again earn no more time.
    began = at.wall - (at.now - memory.loss.clock.since)
    return memory.replacing_until or min(
        [began, *(pod.created for pod in waiting)]
    ) + scaling_deadline(workload, policy)


def _shows_a_fault(pod: Pod) -> bool:
    has_fault = any(not fault.is_unready for fault in pod.faults)
    return bool(pod.causes or pod.has_run or pod.on_dead_node or has_fault)


def _recount(memory: Memory, pods: Sequence[Pod] | None, policy: Policy, at: Moment) -> Memory:
    if (reported := memory.reported) is None or (pods is None and not memory.workload.is_recounted):
        return memory
    workload = reported if pods is None else reported.recounted(pods, at.wall)
    if workload == memory.workload:
        return memory
    counted = take_counts(memory, workload, policy, at.now)
    if counted.loss and memory.doubt and not memory.loss:
        # The counts have hidden it for as long as the pods will vouch for.
        hidden_for = at.now - memory.doubt.since + memory.doubt.unwatched
        counted = replace(
            counted, loss=replace(counted.loss, clock=counted.loss.clock.with_gap(hidden_for))
        )
    return counted


def _take_refusal(memory: Memory, pods: Sequence[Pod], policy: Policy, at: Moment) -> Memory:
    workload, refused = memory.workload, last_refusal(pods)
    if refused is None or not workload.lacks_pods or workload.is_rolled_out(policy):
        return memory
    clock = memory.failure or Clock(min(at.now, at.reading_at(refused.since + ROUNDING)))
    return replace(memory, failure=clock, refusal=refused.refusal)


def _time_to_shrink(memory: Memory, policy: Policy) -> float:
    if memory.waits_for_dead_node:
        return policy.degraded_after
    return scaling_deadline(memory.workload, policy)


def _controller_gave_up(memory: Memory) -> bool:
    workload, rollout = memory.workload, memory.rollout
    timed_out = workload.report is Report.TIMED_OUT and workload.observed and not rollout.leftover
    return timed_out and rollout.active and rollout.phase not in (Phase.STUCK, Phase.BLOCKED)


def _excuse(
    loss: Loss, workload: Replicas, pods: Sequence[Pod], policy: Policy, at: Moment
) -> Loss:
    """Put a loss off for as long as its pods look like routine."""
    due = at.known >= loss.clock.since + policy.degraded_after
    deadline = loss.clock.since + scaling_deadline(workload, policy)
    is_maintained = pod_review.are_in_maintenance(workload, pods, at.wall)
    if is_maintained and due and loss.origin is not Origin.FOUND_UNJUDGED:
        loss = replace(loss, origin=Origin.MAINTENANCE)
    is_routine = is_maintained or (loss.origin is not Origin.SEEN and pod_review.are_starting(pods))
    # For a moment there is neither the pod that has gone nor the next one.
    is_routine |= loss.origin is Origin.MAINTENANCE and not (unready(pods) or stranded(pods))
    if is_routine and at.known < deadline:
        if is_maintained and loss.origin is Origin.FOUND_UNJUDGED:
            loss = replace(loss, origin=Origin.MAINTENANCE)
        looked = due or loss.origin is Origin.FOUND_UNJUDGED
        return replace(loss, excused_until=deadline) if looked else loss
    if loss.origin is Origin.FOUND_UNJUDGED:
        loss = replace(loss, origin=Origin.FOUND)
    grace = due and pod_review.drain_grace(
        pods, policy.degraded_after, at.wall - at.lag, follows_nodes=workload.follows_nodes
    )
    return replace(loss, excused_until=at.now - at.lag + grace if grace else None)
