"""When a workload's clocks run out, and what its pods have to say about that."""

import math
from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from condctl.core.config.rules import Policy
from condctl.core.kinds import pods as podlib
from condctl.core.kinds.memory import Clock, Loss, Memory, end_rollout, observe, recovery_time
from condctl.core.kinds.pods import Pod
from condctl.core.kinds.workloads import Report, Workload
from condctl.core.model.conditions import Reason


class Deadline(Struct, frozen=True, order=True, gc=False):
    """At this time Degraded gets this reason, unless something changes first."""

    at: float
    reason: Reason


def rollout_deadline(workload: Workload, policy: Policy) -> float:
    return policy.progress_deadline if workload.deadline is None else workload.deadline


def scaling_deadline(workload: Workload, policy: Policy) -> float:
    deadline = rollout_deadline(workload, policy)
    return policy.progress_deadline if deadline == math.inf else deadline


def deadlines(memory: Memory, policy: Policy) -> list[Deadline]:
    """The clocks that are running, soonest first."""
    workload, rollout, loss = memory.workload, memory.rollout, memory.loss
    found = []
    if rollout and not rollout.exceeded:
        if workload.report is Report.TIMED_OUT and workload.observed and not rollout.leftover:
            found.append(Deadline(-math.inf, Reason.PROGRESS_DEADLINE_EXCEEDED))
        elif rollout.progress_at is not None:
            at = rollout.progress_at + rollout_deadline(workload, policy)
            found.append(Deadline(at, Reason.PROGRESS_DEADLINE_EXCEEDED))
    if memory.failure and not memory.failure.expired:
        found.append(Deadline(memory.failure.since + policy.degraded_after, Reason.REPLICA_FAILURE))
    if memory.growth and not memory.growth.expired:
        at = memory.growth.since + scaling_deadline(workload, policy)
        found.append(Deadline(at, Reason.SCALING_STALLED))
    if loss and loss.recovered_at is None and not loss.expired:
        at = loss.excused_until or loss.since + policy.degraded_after
        found.append(Deadline(at, Reason.REPLICAS_UNAVAILABLE))
    elif loss and loss.recovered_at is not None and (loss.expired or loss.excused_until):
        found.append(Deadline(loss.recovered_at + recovery_time(policy), Reason.AS_EXPECTED))
    return sorted(deadline for deadline in found if deadline.at < math.inf)


def needs_pods(memory: Memory, policy: Policy, now: float) -> bool:
    """Pods are read only to explain a fault, or where the counts alone would mislead."""
    if memory.at_rest:
        return False
    workload, running = memory.workload, deadlines(memory, policy)
    return bool(
        memory.degraded
        or (running and running[0].at <= now)
        or (memory.loss and (memory.loss.excused_until or _may_be_hidden(memory)))
        or (memory.rollout and workload.partition and workload.replaced and workload.observed)
    )


def expire(
    memory: Memory, pods: Sequence[Pod] | None, policy: Policy, known: float, wall: float
) -> Memory:
    """Run out the clocks that were due by `known`, the last moment the data is known to be true.

    `pods` is None where they were not read. `wall` is the time of day, for the pods' timestamps.
    """
    if pods:
        memory = _consult(memory, pods, policy, known)
    due = {deadline.reason for deadline in deadlines(memory, policy) if deadline.at <= known}
    if Reason.AS_EXPECTED in due:
        memory = replace(memory, loss=None)
    if memory.loss:
        loss = _expire_loss(memory.loss, memory.workload, pods or (), policy, known, wall)
        memory = replace(memory, loss=loss)
    memory = latch(memory, due - {Reason.REPLICAS_UNAVAILABLE})
    causes = (_causes(memory.workload, pods or ()) or memory.causes) if memory.degraded else ""
    return memory if causes == memory.causes else replace(memory, causes=causes)


def latch(memory: Memory, faults: set[Reason]) -> Memory:
    """Mark these faults as having lasted long enough, where they are there at all."""
    if memory.rollout and Reason.PROGRESS_DEADLINE_EXCEEDED in faults:
        memory = replace(memory, rollout=replace(memory.rollout, exceeded=True))
    if memory.failure and Reason.REPLICA_FAILURE in faults:
        memory = replace(memory, failure=Clock(memory.failure.since, expired=True))
    if memory.growth and Reason.SCALING_STALLED in faults:
        memory = replace(memory, growth=Clock(memory.growth.since, expired=True))
    if memory.loss and Reason.REPLICAS_UNAVAILABLE in faults:
        memory = replace(memory, loss=replace(memory.loss, expired=True))
    return memory


def _may_be_hidden(memory: Memory) -> bool:
    loss = memory.loss
    return bool(loss and loss.recovered_at is None and memory.workload.available >= memory.reached)


def _consult(memory: Memory, pods: Sequence[Pod], policy: Policy, now: float) -> Memory:
    workload, loss = memory.workload, memory.loss
    if loss and _may_be_hidden(memory) and podlib.oldest_are_ready(pods, loss.had):
        return replace(memory, loss=replace(loss, recovered_at=now))
    staged = memory.rollout and workload.partition and workload.observed and not workload.outdated
    if staged and podlib.partition_is_done(workload, pods):
        return observe(end_rollout(memory), workload, policy, now)
    return memory


def _expire_loss(
    loss: Loss, workload: Workload, pods: Sequence[Pod], policy: Policy, known: float, wall: float
) -> Loss:
    if loss.expired or loss.recovered_at is not None or known < loss.since + policy.degraded_after:
        return loss
    if grace := podlib.drain_grace(pods, policy.degraded_after, wall):
        return replace(loss, excused_until=known + grace)
    deadline = loss.since + scaling_deadline(workload, policy)
    if loss.assumed and known < deadline and podlib.are_starting(pods):
        return replace(loss, excused_until=deadline)
    return replace(loss, expired=True)


def _causes(workload: Workload, pods: Sequence[Pod]) -> str:
    causes = ", ".join(podlib.commonest_causes(pods))
    if workload.kind != "StatefulSet":
        return causes
    # A StatefulSet waits on one pod, whose name is stable, so the name is worth giving.
    names = [pod.name for pod in podlib.unready(pods)] or sorted(p.name for p in pods if p.gone)
    if not names:
        return causes
    where = ("pod " if len(names) == 1 else "pods ") + ", ".join(names[:3])
    return f"{causes} in {where}" if causes else f"waiting for {where}"
