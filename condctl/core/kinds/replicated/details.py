"""What `explain` says of a workload beside its verdicts."""

import math
from collections.abc import Sequence

from condctl.core.kinds.protocol import Details
from condctl.core.kinds.replicated.deadlines import rollout_deadline, scaling_deadline
from condctl.core.kinds.replicated.memory import Memory, Origin
from condctl.core.kinds.replicated.replicas import Replicas
from condctl.core.model.conditions import Reason
from condctl.core.model.pods import CRASH_LOOP, Pod, most_telling_first
from condctl.core.model.policy import Policy
from condctl.core.model.verdicts import Judgement


def details(
    memory: Memory, judgement: Judgement, pods: Sequence[Pod] | None, policy: Policy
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
    if found and not any(pod.has_run for pod in waiting):
        notes.append("One snapshot cannot tell a scale-up from lost pods being replaced.")
    deadline = rollout_deadline(workload, policy) if memory.rollout.active else math.inf
    return Details(
        f"{evidence}; {workload.failure}" if workload.failure else evidence,
        scaling_deadline(workload, policy) if deadline == math.inf else deadline,
        tuple(notes),
        _next_command(judgement, workload, waiting),
    )


def _next_command(
    judgement: Judgement, workload: Replicas, waiting: Sequence[Pod]
) -> tuple[str, ...]:
    subject, progress = f"{workload.kind.lower()}/{workload.name}", judgement.progressing.reason
    if workload.failure:
        return "describe", "resourcequota" if "quota" in workload.failure else subject
    if waiting and CRASH_LOOP in waiting[0].causes:
        return "logs", "--previous", waiting[0].name
    if progress is Reason.PAUSED:
        return "rollout", "resume", subject
    if waiting and (waiting[0].causes or not judgement.progressing.holds):
        return "describe", "pod", waiting[0].name
    if progress is Reason.AWAITING_POD_DELETION:
        return "get", "pods", "-l", str(workload.pod_selector()), "-L", "controller-revision-hash"
    if progress is Reason.ROLLING_OUT:
        return "rollout", "status", subject
    if not workload.rolled_out or not judgement.available.holds:
        return "describe", subject
    return ()
