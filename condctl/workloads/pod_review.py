"""What a look at the pods changes in a memory, where the workload's counts would mislead."""

from collections.abc import Sequence

from msgspec.structs import replace

from condctl.model.causes import NO_CAUSES, Causes, commonest_words, describe, steady
from condctl.model.clocks import ROUNDING, Clock, Moment
from condctl.model.pods import LONG_RUN, Pod, as_of, stranded, unready
from condctl.model.text import parse_time
from condctl.model.workloads import Policy
from condctl.workloads.replicas import Replicas
from condctl.workloads.rollout import Trigger, fire
from condctl.workloads.state import (
    Memory,
    Origin,
    count_pods,
    end_rollout,
    needed_for_recovery,
    with_gap,
)

_MADE_WITHIN = 10.0


def any_crash_loop(pods: Sequence[Pod]) -> bool:
    return any(pod.is_looping for pod in unready(pods))


def drain_grace(
    pods: Sequence[Pod], degraded_after: float, wall: float, *, follows_nodes: bool = False
) -> float:
    """For how many more seconds the pods look like a rolling drain or reboot, not a fault."""
    returned = [pod.since for pod in pods if pod.ready and not pod.gone]
    if not returned or any_crash_loop(pods):
        return 0.0
    times = [pod.since for pod in unready(pods) if pod.was_ready or not follows_nodes]
    # A drain must keep bringing pods back. Nodes that shut down and are removed bring none back.
    oldest = min(times if follows_nodes and times else [max(returned), *times])
    # A node whose clock runs ahead must not be able to put the verdict off for long.
    if oldest > wall + degraded_after:
        return 0.0
    return max(0.0, oldest + degraded_after + ROUNDING - wall)


def are_starting(pods: Sequence[Pod]) -> bool:
    """Whether the unready pods are all new, with nothing wrong but perhaps the lack of a node."""
    waiting = unready(pods)
    return (
        bool(waiting)
        and not stranded(pods)
        and not any(p.has_run or set(p.causes) - {"Unschedulable"} for p in waiting)
    )


def are_in_maintenance(workload: Replicas, pods: Sequence[Pod], wall: float) -> bool:
    """Whether the missing pods are only shutting down, or waiting for a cordoned node."""
    waiting = unready(pods)
    if stranded(pods) or any(pod.failure and pod.since > wall - LONG_RUN for pod in pods):
        return False
    if waiting:
        return are_starting(pods) and any(pod.waits_for_cordon for pod in waiting)
    # Only a controller that waits for a pod to go has one fewer meanwhile.
    return workload.hides_failures and any(
        pod.due and (pod.ready or wall < pod.due) for pod in pods
    )


def oldest_are_ready(pods: Sequence[Pod], count: int) -> bool:
    """Whether the pods from before a scale-up are well, whatever the new ones are doing."""
    live = [pod for pod in pods if not pod.gone]
    live.sort(key=lambda pod: (pod.created, not pod.causes, not pod.ready))
    return len(live) >= count and all(pod.ready for pod in live[:count])


def short_since(pods: Sequence[Pod], wanted: int) -> float | None:
    """Since when the unready pods have kept the workload below this many ready ones."""
    stuck = stranded(pods) or [pod for pod in pods if pod.due and not unready(pods)]
    times = sorted(map(_unwell_since, [*unready(pods), *stuck]))
    # This many can be unready without any being missed, such as the new pods of a scale-up.
    spare = max(0, sum(not pod.gone for pod in pods) + len(stuck) - wanted)
    return times[spare] + ROUNDING if spare < len(times) else None


def _unwell_since(pod: Pod) -> float:
    """A container in a loop has been unwell since its last crash, even if it is Ready again."""
    if pod.due and not pod.on_dead_node:
        return pod.due
    looping = pod.is_looping and pod.ended_at
    return min(pod.since, pod.ended_at) if looping else pod.since


def ready_since(pods: Sequence[Pod]) -> float | None:
    times = [pod.since for pod in pods if pod.ready and not pod.gone]
    return max(times) + ROUNDING if times else None


def stalled_since(workload: Replicas, pods: Sequence[Pod]) -> float | None:
    """When a rollout or scale-up took its last step, each of which creates or readies a pod."""
    waiting = any(workload.is_updated(pod) for pod in unready(pods))
    blockers = workload.blockers(pods)
    if not ((waiting or blockers) and workload.observed) or workload.emptied:
        return None
    steps = [pod.since if pod.ready or pod in blockers else pod.created for pod in pods]
    # A resume grants a new deadline and touches no pod, but the controller reports it.
    return max(*steps, parse_time(workload.reported_at) or 0.0) + ROUNDING


def review_nodes(memory: Memory, pods: Sequence[Pod], policy: Policy, at: Moment) -> Memory:
    memory = replace(memory, stranded_unread=False)
    if not (pods and memory.workload.observed):
        return memory
    workload, waiting = memory.workload, unready(pods)
    memory = replace(memory, stranded=_stranded(workload, pods, len(waiting)))
    if memory.loss and not memory.rollout.active:
        replaced = not any(pod.has_run or pod.causes for pod in waiting)
        memory = replace(memory, loss=replace(memory.loss, evicted=replaced))
    newcomers = [pod for pod in waiting if not pod.was_ready]
    if _only_new_nodes_are_left(memory, pods, newcomers, at):
        memory = replace(end_rollout(memory), reached=workload.available)
    memory = count_pods(_discount(memory, waiting, policy, at.now), policy, at.now)
    if memory.growth and newcomers and not memory.rollout.replaces_pods:
        # Each new pod has the deadline to itself, so neither helps nor harms the others.
        oldest = min(at.now, at.reading_at(min(pod.created for pod in newcomers) + ROUNDING))
        still_late = memory.growth.expired and at.now >= oldest + policy.progress_deadline
        memory = replace(memory, growth=memory.growth if still_late else Clock(oldest))
    return memory


def _stranded(workload: Replicas, pods: Sequence[Pod], waiting: int) -> int:
    """A node with a new taint is dropped from the desired count, whether or not it is dead.

    Its pod is lost unless it is ready or leaving. The pods and the counts come by separate watches,
    so this is worked out from both ends, and the worse result holds.
    """
    by_unready = waiting - (workload.total - workload.ready)
    by_the_rest = workload.misscheduled - (len(pods) - waiting - workload.ready)
    return max(0, min(workload.misscheduled, max(by_unready, by_the_rest)))


def _discount(memory: Memory, waiting: Sequence[Pod], policy: Policy, now: float) -> Memory:
    """Unready pods that have been ready before are lost, and those that are starting are not."""
    workload, loss = memory.workload, memory.loss
    had = workload.available + sum(pod.was_ready for pod in waiting)
    reached = max(memory.reached, min(had, workload.total + memory.stranded))
    # Replacing a lost pod, by hand or by a rollout, does not end a loss that stands.
    inherited = loss and memory.rollout.active and loss.allowance is None and not loss.evicted
    stands = inherited or (loss and loss.clock.expired)
    # A pod that is deleted and soon back is no scaling, so this waits until a loss would be due.
    recent = loss and loss.origin is Origin.SEEN and now < loss.clock.since + policy.degraded_after
    if not (stands or recent):
        reached = min(reached, memory.size - sum(not pod.has_run for pod in waiting))
        if (
            loss
            and reached <= workload.present
            and reached < memory.reached
            and not memory.stranded
        ):
            loss = None
    return replace(memory, reached=max(0, reached), loss=loss)


def _only_new_nodes_are_left(
    memory: Memory, pods: Sequence[Pod], newcomers: Sequence[Pod], at: Moment
) -> bool:
    """Whether a rollout is open only because of nodes that joined after it began."""
    workload, rollout = memory.workload, memory.rollout
    ready = [pod.created for pod in pods if pod.ready and not pod.gone]
    if rollout.replaced_at is None or workload.outdated or not ready:
        return False
    if workload.total - workload.available > len(newcomers):
        return False
    # A pod made after the last old one was replaced is a new node's. An earlier one can be too, if
    # a node did join and the rollout has since gone past that pod.
    earlier = [pod for pod in newcomers if at.reading_at(pod.created) <= rollout.replaced_at]
    return len(earlier) <= rollout.joined and all(
        pod.created <= max(ready) and not pod.causes for pod in earlier
    )


def is_staged(memory: Memory) -> bool:
    workload = memory.workload
    return memory.rollout.active and workload.partition > 0 and workload.observed


def review(memory: Memory, pods: Sequence[Pod], policy: Policy, at: Moment) -> Memory:
    """`pods` is empty if they could not be read."""
    workload, wall = memory.workload, at.wall - at.lag
    looping = [
        p.looping_until
        for p in workload.wanted(pods)
        if p.ready and not p.gone and p.looping_until > wall
    ]
    every_pod = as_of(pods, wall)
    pods = workload.wanted(every_pod)
    if memory.rollout.is_guess and pods:
        memory = _review_guess(memory, pods, policy, at)
    if pods and workload.observed and not (workload.paused or workload.blockers(pods)):
        memory = replace(memory, rollout=fire(memory.rollout, Trigger.UNBLOCK, at.now))
    if workload.follows_nodes:
        memory = review_nodes(memory, [p for p in pods if not (p.gone and p.failure)], policy, at)
    if pods and is_staged(memory) and not workload.outdated and workload.stage_is_done(pods):
        memory = count_pods(end_rollout(memory), policy, at.now)
    if memory.rollout.replaces_pods and not (workload.follows_nodes or memory.shrinking):
        memory = _find_lost_pods(memory, pods, policy, at)
    memory = _review_loss(memory, pods, looping, policy, at)
    if every_pod and memory.shrinkage:
        memory = _review_scale_down(memory, memory.shrinkage, every_pod, at)
    if pods and workload.observed:
        new = workload.new_pods(pods) if memory.rollout.replaces_pods else ()
        memory = replace(memory, failing=_failing(memory, new))
        memory = _credit_new_pods(memory, new, at)
    return _prove_unwatched_time(memory, pods, policy, at)


def _review_scale_down(memory: Memory, clock: Clock, pods: Sequence[Pod], at: Moment) -> Memory:
    stuck = stranded(pods)
    times = [_unwell_since(pod) for pod in stuck or pods if pod.due]
    clock = clock.proved_since(at.reading_at(max(times) + ROUNDING) if times else None)
    return replace(memory, shrinkage=clock, waits_for_dead_node=bool(stuck))


def _review_guess(memory: Memory, pods: Sequence[Pod], policy: Policy, at: Moment) -> Memory:
    """A young workload is not in its first rollout if its pods show that it has been whole."""
    workload, live = memory.workload, [pod for pod in pods if not pod.gone]
    last_ready = max((pod.since for pod in live if pod.ready), default=0.0)
    made = max(last_ready, parse_time(workload.created) or 0.0)

    def is_lost(pod: Pod) -> bool:
        if pod.was_ready:
            return pod.since >= last_ready
        # A first pod is made at once, or as soon as the one before it is available.
        return pod.created > made + workload.min_ready + _MADE_WITHIN

    waiting = unready(live)
    if not (waiting and len(live) >= workload.desired and all(map(is_lost, waiting))):
        return replace(memory, rollout=replace(memory.rollout, is_guess=False))
    memory = count_pods(replace(end_rollout(memory), growth=None), policy, at.now)
    return with_gap(memory, at.wall - made)


def _failing(memory: Memory, new: Sequence[Pod]) -> Causes:
    # A pod that shows none of Kubernetes' words for a fault may only be starting.
    if not (words := commonest_words(new)):
        return NO_CAUSES
    return steady(memory.failing, describe(words, [p for p in new if p.causes and not p.gone]))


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
    sound = workload.present - len(looping)
    if pods:
        # The pods' watch can be ahead of the workload's, and show the next crash first.
        sound = min(sound, sum(pod.ready and not pod.gone for pod in pods))
    back = sound >= memory.reached and (
        sound >= needed_for_recovery(memory, loss, policy)
        or (bool(pods) and oldest_are_ready(pods, loss.had))
    )
    if not back and looping:
        loss = replace(loss, recovery=None, looping_until=at.reading_at(min(looping)))
    elif back and not loss.recovery:
        # A pod that has outlived its crashes has been back for all of that time.
        since = loss.looping_until and ready_since(pods)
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
        clock = proved(rollout.clock, stalled_since(workload, pods))
        memory = replace(memory, rollout=replace(rollout, clock=clock))
    if memory.growth and memory.growth.unwatched:
        clock = proved(memory.growth, stalled_since(workload, pods))
        memory = replace(memory, growth=clock)
    if loss and loss.recovery and loss.recovery.unwatched:
        clock = proved(loss.recovery, ready_since(pods))
        memory = replace(memory, loss=replace(loss, recovery=clock))
    elif loss and not loss.recovery and loss.clock.unwatched:
        short = short_since(pods, max(memory.reached, loss.had))
        clock = proved(loss.clock, short)
        could_have_recovered = loss.clock.unwatched >= policy.recovery_time
        if short and could_have_recovered and not any_crash_loop(pods):
            # The pods that are missing now may be a new loss, which gets its own time.
            clock = Clock(max(clock.since, min(at.now, at.reading_at(short))))
        memory = replace(memory, loss=replace(loss, clock=clock))
    return memory
