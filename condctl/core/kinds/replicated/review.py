"""What a look at the pods changes in a memory, where the workload's counts would mislead."""

from collections.abc import Sequence

from msgspec.structs import replace

from condctl.core.kinds.replicated import pod_evidence
from condctl.core.kinds.replicated.memory import Memory, end_rollout
from condctl.core.kinds.replicated.nodes import review_nodes
from condctl.core.kinds.replicated.observation import count_pods, needed_for_recovery
from condctl.core.model import causes
from condctl.core.model.clocks import Clock, Moment
from condctl.core.model.pods import Pod, as_of, stranded, unready
from condctl.core.model.policy import Policy
from condctl.core.model.text import parse_time


def is_staged(memory: Memory) -> bool:
    workload = memory.workload
    return memory.rollout.active and workload.partition > 0 and workload.observed


def review(memory: Memory, pods: Sequence[Pod], policy: Policy, at: Moment) -> Memory:
    """`pods` is empty if they could not be read."""
    workload, wall = memory.workload, at.wall - at.lag
    looping = [p.looping_until for p in pods if p.ready and not p.gone and p.looping_until > wall]
    pods = as_of(pods, wall)
    if workload.follows_nodes:
        memory = review_nodes(memory, pods, policy, at)
    if pods and is_staged(memory) and not workload.outdated and workload.stage_is_done(pods):
        memory = count_pods(end_rollout(memory), policy, at.now)
    if memory.rollout.replaces_pods and not (workload.follows_nodes or memory.shrinking):
        memory = _find_lost_pods(memory, pods, policy, at)
    memory = _review_loss(memory, pods, looping, policy, at)
    if pods and memory.shrinking:
        memory = replace(memory, cannot_shrink=not memory.rollout.active and bool(stranded(pods)))
    if pods and workload.observed:
        new = workload.new_pods(pods) if memory.rollout.replaces_pods else ()
        memory = replace(memory, failing=_failing(memory, new))
        memory = _credit_new_pods(memory, new, at)
    return _prove_unwatched_time(memory, pods, policy, at)


def _failing(memory: Memory, new: Sequence[Pod]) -> str:
    # A pod that shows none of Kubernetes' words for a fault may only be starting.
    found = causes.particulars([pod for pod in new if pod.causes and not pod.gone])
    words = causes.commonest_words(new)
    return words and causes.steady(memory.failing, causes.with_particulars(words, found))


def _find_lost_pods(memory: Memory, pods: Sequence[Pod], policy: Policy, at: Moment) -> Memory:
    """In a rollout that was under way at first sight, only the pods say how many it had."""
    had = sum(pod.was_ready or pod.ready for pod in pods if not pod.gone)
    if had <= memory.reached or not any(pod.was_ready for pod in unready(pods)):
        return memory
    found = count_pods(replace(memory, reached=had), policy, at.now)
    if found.loss and not memory.loss:
        # It began at some time before now, which the pods will vouch for.
        found = replace(found, loss=replace(found.loss, clock=found.loss.clock.with_gap(at.wall)))
    return found


def _credit_new_pods(memory: Memory, new: Sequence[Pod], at: Moment) -> Memory:
    """After a scale-down the counts may never again be as high, although new pods keep starting."""
    rollout, waiting = memory.rollout, unready(new)
    working = [pod.created for pod in new if pod.ready and not pod.gone]
    if not (rollout.resized and rollout.clock and working) or rollout.exceeded:
        return memory
    if any(pod.has_run or pod.causes for pod in waiting):
        return memory
    # A pod that is still waiting is not excused by those that were made after it.
    made = at.reading_at(min([max(working), *(pod.created for pod in waiting)]))
    if made <= rollout.clock.since:
        return memory
    return replace(memory, rollout=replace(rollout, clock=Clock(min(made, at.now)), spent=0.0))


def _review_loss(
    memory: Memory, pods: Sequence[Pod], looping: Sequence[float], policy: Policy, at: Moment
) -> Memory:
    """Decide whether pods that the counts show as back, or as made up for, really are."""
    workload, loss = memory.workload, memory.loss
    if loss is None or workload.present < memory.reached:
        return memory
    unreported = loss.evicted and not loss.clock.expired and memory.rollout.clock
    if unreported and pods and not any(pod.has_run or pod.causes for pod in unready(pods)):
        # An eviction just before a rollout is no fault, and the rollout takes over from it.
        return replace(memory, loss=None)
    steady = workload.present - len(looping)
    if pods:
        # The pods' watch can be ahead of the workload's, and show the next crash first.
        steady = min(steady, sum(pod.ready and not pod.gone for pod in pods))
    back = steady >= memory.reached and (
        steady >= needed_for_recovery(memory, loss, policy)
        or (bool(pods) and pod_evidence.oldest_are_ready(pods, loss.had))
    )
    if not back and looping:
        loss = replace(loss, recovery=None, looping_until=at.reading_at(min(looping)))
    elif back and not loss.recovery:
        # A pod that has outlived its crashes has been back for all of that time.
        since = loss.looping_until and pod_evidence.ready_since(pods)
        recovery = Clock(min(at.now, at.reading_at(since)) if since else at.now)
        loss = replace(loss, recovery=recovery, excused_until=None, looping_until=None)
    else:
        loss = replace(loss, looping_until=None)
    return replace(memory, loss=loss)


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
        short = pod_evidence.short_since(pods, max(memory.reached, loss.had))
        clock = proved(loss.clock, short)
        could_have_recovered = loss.clock.unwatched >= policy.recovery_time
        if short and could_have_recovered and not pod_evidence.any_crash_loop(pods):
            # The pods that are missing now may be a new loss, which gets its own time.
            clock = Clock(max(clock.since, min(at.now, at.reading_at(short))))
        memory = replace(memory, loss=replace(loss, clock=clock))
    return memory
