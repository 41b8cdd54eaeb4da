"""The three conditions of one workload. In each ladder the first match wins."""

from msgspec import Struct

from condctl.core.config.rules import Policy
from condctl.core.kinds.memory import Clock, Memory
from condctl.core.kinds.workloads import Workload
from condctl.core.model import messages
from condctl.core.model.conditions import Reason


class Verdict(Struct, frozen=True, gc=False):
    holds: bool
    reason: Reason
    message: str


class Judgement(Struct, frozen=True, gc=False):
    label: str
    optional: bool
    available: Verdict
    progressing: Verdict
    degraded: Verdict


def judge(label: str, memory: Memory, policy: Policy, optional: bool = False) -> Judgement:
    return Judgement(
        label,
        optional,
        _available(label, memory.workload, policy),
        _progressing(label, memory),
        _degraded(label, memory),
    )


def judge_missing(label: str, clock: Clock) -> Judgement:
    missing = _verdict(False, Reason.WORKLOAD_MISSING, label)
    if clock.expired:
        return Judgement(label, False, missing, missing, _verdict(True, missing.reason, label))
    return Judgement(
        label, False, missing, missing, Verdict(False, Reason.AS_EXPECTED, missing.message)
    )


def _available(label: str, workload: Workload, policy: Policy) -> Verdict:
    if workload.desired == 0:
        return _verdict(policy.zero_is_available, Reason.SCALED_TO_ZERO, label)
    if workload.available == 0:
        return _verdict(False, Reason.NO_PODS_AVAILABLE, label, f"0 of {workload.desired}")
    if workload.available < policy.min_available:
        counts = f"{_pods(workload.available, workload)}, {policy.min_available} needed"
        return _verdict(False, Reason.BELOW_MINIMUM_AVAILABLE, label, counts)
    return Verdict(True, Reason.AS_EXPECTED, messages.clause(label, messages.IS_AVAILABLE))


def _progressing(label: str, memory: Memory) -> Verdict:
    workload, rollout = memory.workload, memory.rollout
    if rollout and rollout.exceeded:
        return _verdict(False, Reason.PROGRESS_DEADLINE_EXCEEDED, label, _stuck(workload))
    if rollout and workload.paused:
        return _verdict(False, Reason.PAUSED, label, _progress(memory))
    if memory.awaiting_deletion:
        return _verdict(False, Reason.AWAITING_POD_DELETION, label, _updated(memory))
    if rollout:
        return _verdict(True, Reason.ROLLING_OUT, label, _progress(memory))
    if memory.scaling:
        return _verdict(False, Reason.SCALING, label)
    return Verdict(False, Reason.AS_EXPECTED, messages.clause(label, messages.IS_UP_TO_DATE))


def _degraded(label: str, memory: Memory) -> Verdict:
    workload, causes = memory.workload, memory.causes
    if memory.rollout and memory.rollout.exceeded:
        causes = workload.failure or causes
        return _verdict(True, Reason.PROGRESS_DEADLINE_EXCEEDED, label, _stuck(workload), causes)
    if memory.failure and memory.failure.expired:
        counts = _pods(workload.available, workload)
        return _verdict(True, Reason.REPLICA_FAILURE, label, counts, workload.failure)
    if memory.loss and memory.loss.expired:
        counts = _pods(memory.loss.left, workload)
        return _verdict(True, Reason.REPLICAS_UNAVAILABLE, label, counts, causes)
    if memory.growth and memory.growth.expired:
        counts = _pods(workload.available, workload)
        return _verdict(True, Reason.SCALING_STALLED, label, counts, causes)
    return Verdict(False, Reason.AS_EXPECTED, messages.clause(label, messages.IS_HEALTHY))


def _verdict(
    holds: bool, reason: Reason, label: str, counts: str = "", causes: str = ""
) -> Verdict:
    return Verdict(holds, reason, messages.clause(label, messages.PHRASES[reason], counts, causes))


def _pods(available: int, workload: Workload) -> str:
    return f"{available} of {workload.desired} available"


def _updated(memory: Memory) -> str:
    # Until the controller has seen a new template, its count is about the old one.
    workload = memory.workload
    updated = min(workload.updated, memory.rollout.updated if memory.rollout else 0)
    return f"{updated} of {workload.desired} updated"


def _progress(memory: Memory) -> str:
    return f"{_updated(memory)}, {memory.workload.available} available"


def _stuck(workload: Workload) -> str:
    # The revision lets a restarted condctl tell whether the template has changed since.
    revision = f"revision {workload.revision}, " if workload.revision else ""
    updated = f"{workload.updated} of {workload.desired} updated"
    return f"{revision}{updated}, {workload.available} available"
