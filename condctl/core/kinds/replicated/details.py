"""What `explain` says of a workload beside its verdicts."""

import math
from collections.abc import Sequence

from condctl.core.kinds.protocol import Details
from condctl.core.kinds.replicated.deadlines import cause_of, rollout_deadline, scaling_deadline
from condctl.core.kinds.replicated.memory import Memory, Origin
from condctl.core.kinds.replicated.replicas import Replicas
from condctl.core.model.conditions import Reason
from condctl.core.model.pod_faults import EXITED
from condctl.core.model.pods import Pod, most_telling_first, stranded, unready
from condctl.core.model.policy import Policy
from condctl.core.model.verdicts import Judgement

_TIME_TO_START = 30.0


def details(
    memory: Memory, judgement: Judgement, pods: Sequence[Pod] | None, policy: Policy, wall: float
) -> Details:
    workload, waiting = memory.workload, most_telling_first(pods or ())
    evidence = (
        f"{workload.desired} desired, {workload.updated} updated, "
        f"{max(0, workload.outdated)} old, {workload.available} available"
    )
    if not workload.observed:
        evidence += f"; generation {workload.generation} not yet seen by its controller"
    if memory.stranded:
        evidence += f"; {memory.stranded} more on nodes that its controller has given up on"
    if tolerated := policy.tolerated(memory.size):
        evidence += f"; maxUnavailable allows {tolerated} to be absent"
    notes = []
    if pods is None and not workload.rolled_out:
        notes.append("Its pods were not read, so causes and waiting times are unknown.")
    found = memory.loss and memory.loss.origin is not Origin.SEEN
    if found and not (any(pod.has_run for pod in waiting) or stranded(pods or ())):
        notes.append("One snapshot cannot tell a scale-up from lost pods being replaced.")
    deadline = rollout_deadline(workload, policy) if memory.rollout.active else math.inf
    blamed = [pod for pod in pods or () if memory.degraded or _is_to_blame(pod, workload, wall)]
    return Details(
        f"{evidence}; {workload.failure}" if workload.failure else evidence,
        scaling_deadline(workload, policy) if deadline == math.inf else deadline,
        tuple(notes),
        _next_command(
            judgement,
            workload,
            [*stranded(blamed), *most_telling_first(blamed), *waiting],
            bool(unready(blamed)),
        ),
        workload.failure or cause_of(workload, blamed),
        workload.is_rolled_out(policy) and not (memory.stranded or memory.cannot_shrink),
        workload.desired - policy.tolerated(workload.desired),
        workload.new_pods(pods or ()),
    )


def _is_to_blame(pod: Pod, workload: Replicas, wall: float) -> bool:
    """Until a workload is Degraded, a pod that may only be starting or leaving is not."""
    if pod.gone:
        return pod.on_dead_node and not workload.rolled_out
    overdue = bool(pod.faults) and wall - pod.since > _TIME_TO_START
    return bool(pod.causes) or pod.was_ready or pod.on_dead_node or overdue


def _next_command(
    judgement: Judgement, workload: Replicas, waiting: Sequence[Pod], has_culprit: bool
) -> tuple[str, ...]:
    subject, progress = f"{workload.kind.lower()}/{workload.name}", judgement.progressing.reason
    if workload.failure:
        return "describe", "resourcequota" if "quota" in workload.failure else subject
    if waiting and waiting[0].on_dead_node:
        return "describe", "node", waiting[0].node
    for fault in waiting[0].faults if waiting else ():
        who, exited, _ = fault.partition(f" {EXITED} ")
        if exited:
            # --previous fails for much of each loop. Without it, a stopped container's log comes.
            return "logs", waiting[0].name, "-c", who.rpartition(" ")[2]
    if progress is Reason.PAUSED:
        return "rollout", "resume", subject
    if waiting and (has_culprit or not judgement.progressing.holds):
        return "describe", "pod", waiting[0].name
    if progress is Reason.AWAITING_POD_DELETION:
        return "get", "pods", "-l", str(workload.pod_selector()), "-L", "controller-revision-hash"
    if progress is Reason.ROLLING_OUT and not workload.on_delete:
        return "rollout", "status", subject
    if not workload.rolled_out or not judgement.available.holds:
        return "describe", subject
    return ()
