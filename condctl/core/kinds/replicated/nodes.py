"""For a workload with a pod on each node: tells nodes that come and go from nodes that die."""

from collections.abc import Sequence

from msgspec.structs import replace

from condctl.core.kinds.replicated.memory import Memory, Origin, end_rollout
from condctl.core.kinds.replicated.observation import count_pods
from condctl.core.kinds.replicated.replicas import Replicas
from condctl.core.model.clocks import ROUNDING, Clock, Moment
from condctl.core.model.pods import Pod, unready
from condctl.core.model.policy import Policy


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
