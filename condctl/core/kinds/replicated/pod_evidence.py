"""What a workload's pods say that its own status does not. Times here are times of day."""

from collections.abc import Sequence

from condctl.core.kinds.replicated.replicas import Replicas
from condctl.core.model.clocks import ROUNDING
from condctl.core.model.pods import CRASH_LOOP, Pod, stranded, unready
from condctl.core.model.text import parse_time


def any_crash_loop(pods: Sequence[Pod]) -> bool:
    return any(CRASH_LOOP in pod.causes for pod in unready(pods))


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


def oldest_are_ready(pods: Sequence[Pod], count: int) -> bool:
    """Whether the pods from before a scale-up are well, whatever the new ones are doing."""
    live = [pod for pod in pods if not pod.gone]
    live.sort(key=lambda pod: (pod.created, not pod.causes, not pod.ready))
    return len(live) >= count and all(pod.ready for pod in live[:count])


def short_since(pods: Sequence[Pod], wanted: int) -> float | None:
    """Since when the unready pods have kept the workload below this many ready ones."""
    stuck = stranded(pods)
    times = sorted(map(_unwell_since, [*unready(pods), *stuck]))
    # This many can be unready without any being missed, such as the new pods of a scale-up.
    spare = max(0, sum(not pod.gone for pod in pods) + len(stuck) - wanted)
    return times[spare] + ROUNDING if spare < len(times) else None


def _unwell_since(pod: Pod) -> float:
    """A container in a loop has been unwell since its last crash, even if it is Ready again."""
    looping = CRASH_LOOP in pod.causes and pod.ended_at
    return min(pod.since, pod.ended_at) if looping else pod.since


def ready_since(pods: Sequence[Pod]) -> float | None:
    times = [pod.since for pod in pods if pod.ready and not pod.gone]
    return max(times) + ROUNDING if times else None


def stalled_since(workload: Replicas, pods: Sequence[Pod]) -> float | None:
    """When a rollout or scale-up took its last step, each of which creates or readies a pod."""
    waiting = any(workload.is_updated(pod) for pod in unready(pods))
    if not (waiting and workload.observed) or workload.emptied:
        return None
    steps = [pod.since if pod.ready else pod.created for pod in pods]
    # A resume grants a new deadline and touches no pod, but the controller reports it.
    return max(*steps, parse_time(workload.reported_at) or 0.0) + ROUNDING
