"""The three conditions of one workload. In each ladder the first match wins."""

import re

from condctl.core.kinds.replicated.memory import Memory
from condctl.core.kinds.replicated.replicas import Replicas
from condctl.core.kinds.replicated.rollout import Phase
from condctl.core.model import messages
from condctl.core.model.conditions import Reason
from condctl.core.model.policy import Policy
from condctl.core.model.verdicts import Judgement, Verdict


def judge(label: str, memory: Memory, policy: Policy) -> Judgement:
    return Judgement(
        label,
        _available(label, memory, policy),
        _progressing(label, memory),
        _degraded(label, memory),
    )


def _available(label: str, memory: Memory, policy: Policy) -> Verdict:
    workload = memory.workload
    # The last node may only be leaving. Available stays True until its pod has been read.
    perhaps_zero = policy.zero_is_available and memory.stranded_unread and not workload.desired
    if memory.size == 0 or perhaps_zero:
        return Verdict.about(label, policy.zero_is_available, Reason.SCALED_TO_ZERO)
    if workload.available == 0:
        return Verdict.about(label, False, Reason.NO_PODS_AVAILABLE, f"0 of {memory.size}")
    if workload.available < policy.min_available:
        counts = f"{_pods(workload.available, memory)}, {policy.min_available} needed"
        return Verdict.about(label, False, Reason.BELOW_MINIMUM_AVAILABLE, counts)
    return Verdict(True, Reason.AS_EXPECTED, messages.clause(label, messages.IS_AVAILABLE))


def _progressing(label: str, memory: Memory) -> Verdict:
    failing = memory.failing and f"new pods are failing with {memory.failing}"
    match memory.rollout.phase:
        case Phase.STUCK | Phase.FRUITLESS:
            counts = _stuck(memory.workload)
            return Verdict.about(label, False, Reason.PROGRESS_DEADLINE_EXCEEDED, counts)
        case Phase.PAUSED:
            return Verdict.about(label, False, Reason.PAUSED, _progress(memory), failing)
        case Phase.AWAITING_DELETION:
            return Verdict.about(label, False, Reason.AWAITING_POD_DELETION, _updated(memory))
        case Phase.INSTALLING | Phase.ROLLING:
            return Verdict.about(label, True, Reason.ROLLING_OUT, _progress(memory), failing)
    if memory.scaling:
        return Verdict.about(label, False, Reason.SCALING)
    return Verdict(False, Reason.AS_EXPECTED, messages.clause(label, messages.IS_UP_TO_DATE))


def _degraded(label: str, memory: Memory) -> Verdict:
    workload, causes = memory.workload, memory.causes
    if memory.rollout.exceeded:
        counts, causes = _stuck(workload), memory.refusal or causes
        return Verdict.about(label, True, Reason.PROGRESS_DEADLINE_EXCEEDED, counts, causes)
    if memory.failure and memory.failure.expired:
        counts = _pods(workload.available, memory)
        return Verdict.about(label, True, Reason.REPLICA_FAILURE, counts, memory.refusal)
    if memory.loss and memory.loss.clock.expired:
        # After a start with no record, pods that are back do not say how many were lost.
        counts = _pods(memory.loss.left, memory) if memory.loss.left < memory.size else ""
        return Verdict.about(label, True, Reason.REPLICAS_UNAVAILABLE, counts, causes)
    if memory.growth and memory.growth.expired:
        counts = _pods(workload.available, memory)
        return Verdict.about(label, True, Reason.SCALING_STALLED, counts, causes)
    if memory.cannot_shrink:
        message = messages.clause(label, messages.IS_STUCK_SCALING_DOWN, causes=causes)
        return Verdict(True, Reason.SCALING_STALLED, message)
    if memory.failing:
        message = messages.clause(label, messages.HAS_FAILING_PODS, causes=memory.failing)
        return Verdict(False, Reason.AS_EXPECTED, message, noteworthy=True)
    return Verdict(False, Reason.AS_EXPECTED, messages.clause(label, messages.IS_HEALTHY))


def _pods(available: int, memory: Memory) -> str:
    return f"{available} of {memory.size} available"


def _updated(memory: Memory) -> str:
    # Until the controller has seen a new template, its count is about the old one.
    workload = memory.workload
    return f"{min(workload.updated, memory.rollout.marks.updated)} of {workload.desired} updated"


def _progress(memory: Memory) -> str:
    return f"{_updated(memory)}, {memory.workload.available} available"


def _stuck(workload: Replicas) -> str:
    # Anyone who may edit the workload can put any text there, and only a plain name is repeated.
    is_plain = re.fullmatch(r"[-A-Za-z0-9.]{1,270}", workload.revision)
    revision = f"revision {workload.revision}, " if is_plain else ""
    updated = f"{workload.updated} of {workload.desired} updated"
    return f"{revision}{updated}, {workload.available} available"
