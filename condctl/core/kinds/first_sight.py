"""The memory of a workload whose past condctl did not see, from one snapshot of it and from the
conditions that were published about it."""

import re
from collections.abc import Mapping

from msgspec import Struct
from msgspec.structs import replace

from condctl.core.config.rules import Policy
from condctl.core.kinds.clocks import latch, scaling_deadline
from condctl.core.kinds.memory import Loss, Memory, Rollout, new_rollout, observe, suggests_rollout
from condctl.core.kinds.workloads import Report, Workload
from condctl.core.model.conditions import (
    AVAILABLE,
    DEGRADED,
    PROGRESSING,
    ROLLOUT_REASONS,
    TRUE,
    Condition,
    Reason,
)
from condctl.core.model.messages import Clause, clause_about
from condctl.core.model.text import parse_time


class Prior(Struct, frozen=True):
    """What the published conditions say of one workload."""

    available: Reason | None = None
    progressing: Reason | None = None
    fault: Clause | None = None
    # When Progressing turned True, for this workload or another.
    progressing_since: float | None = None
    # Degraded has no message that could say which workload it is about.
    anonymous: bool = False
    # The latest transition. A workload from before then had been judged, named or not.
    published_at: float = 0.0

    @property
    def fault_reason(self) -> Reason | None:
        return self.fault.reason if self.fault else None


def recall(published: Mapping[str, Condition], prefix: str, label: str) -> Prior:
    progressing, degraded = published.get(prefix + PROGRESSING), published.get(prefix + DEGRADED)
    available = clause_about(published.get(prefix + AVAILABLE), label)
    progress = clause_about(progressing, label)
    moving = progressing is not None and progressing.status == TRUE
    return Prior(
        available=available.reason if available else None,
        progressing=progress.reason if progress else None,
        fault=clause_about(degraded, label) if degraded and degraded.status == TRUE else None,
        progressing_since=parse_time(progressing.since) if progressing and moving else None,
        published_at=max(
            (parse_time(c.since) or 0.0) if c else 0.0 for c in (progressing, degraded)
        ),
        anonymous=degraded is not None and not degraded.message,
    )


def first_sight(
    workload: Workload, prior: Prior, policy: Policy, now: float, wall: float
) -> Memory:
    if not workload.observed_generation:
        # Just created. A deadline that a predecessor missed names a revision, and this has none.
        rollout = replace(new_rollout(workload, now, now), installing=True)
        return adopt(observe(Memory(workload, 0, rollout=rollout), workload, policy, now), prior)
    growing = _is_growing(workload, prior)
    memory = Memory(
        workload,
        reached=workload.available if growing else workload.desired,
        shrinking=workload.total > workload.desired or prior.progressing is Reason.SCALING,
        unsure=not workload.observed and not _is_settled(prior),
        rollout=_rollout(workload, prior, policy, now, wall),
    )
    if memory.rollout and memory.awaiting_deletion and not workload.observed:
        memory = replace(memory, reached=workload.available)
    memory = observe(memory, workload, policy, now)
    # A DaemonSet grows with no change to its spec.
    if memory.loss and (workload.generation > 1 or workload.kind == "DaemonSet"):
        memory = replace(memory, loss=replace(memory.loss, assumed=True))
    return adopt(_recall_loss(memory, prior, now), prior)


def adopt(memory: Memory, prior: Prior) -> Memory:
    """Take over a fault that was already published, so that Degraded stays True."""
    if prior.fault is None or _about_another_revision(prior, memory.workload):
        return memory
    memory = latch(memory, {prior.fault.reason})
    return (
        replace(memory, causes=memory.causes or prior.fault.causes) if memory.degraded else memory
    )


def _about_another_revision(prior: Prior, workload: Workload) -> bool:
    found = prior.fault and re.search(r"revision ([^,]+)", prior.fault.counts)
    return bool(found and found[1] != workload.revision)


def _was_scaling(prior: Prior) -> bool:
    return (
        prior.progressing is Reason.SCALING
        or prior.available is Reason.SCALED_TO_ZERO
        or prior.fault_reason is Reason.SCALING_STALLED
    )


def _is_settled(prior: Prior) -> bool:
    """Known to be outside a rollout. Pause, scale, resume makes a Deployment report a false one."""
    return _was_scaling(prior) or prior.fault_reason is Reason.REPLICAS_UNAVAILABLE


def _is_growing(workload: Workload, prior: Prior) -> bool:
    """Too few pods: were they never there, or lost? Without a sign of scaling, lost."""
    if _was_scaling(prior):
        return True
    if not workload.observed:
        return workload.total < workload.desired
    # While another workload's rollout filled the message, this one's scaling could not show.
    unmentioned = prior.progressing is None and prior.progressing_since is not None
    return unmentioned and prior.fault_reason is not Reason.REPLICAS_UNAVAILABLE


def _rollout(
    workload: Workload, prior: Prior, policy: Policy, now: float, wall: float
) -> Rollout | None:
    if workload.rolled_out:
        return None
    published = not ROLLOUT_REASONS.isdisjoint((prior.progressing, prior.fault_reason))
    young = _is_first_install(workload, prior, policy, wall)
    suggested = not _is_settled(prior) and (young or suggests_rollout(workload))
    if not (workload.outdated > 0 or published or suggested):
        return None
    rollout = new_rollout(workload, None, now)
    installing = not workload.outdated and (
        young or (published and prior.progressing is not Reason.AWAITING_POD_DELETION)
    )
    leftover = None if _verdict_is_current(workload, prior) else rollout.leftover
    return replace(rollout, installing=installing, leftover=leftover)


def _is_first_install(workload: Workload, prior: Prior, policy: Policy, wall: float) -> bool:
    """A guess for a new workload whose controller reports nothing, and that was never judged."""
    if workload.generation > 1 or workload.report not in (Report.NOTHING, Report.HELD):
        return False
    created = parse_time(workload.created) or 0.0
    said = {prior.available, prior.progressing} - {None}
    unjudged = said == {Reason.WORKLOAD_MISSING} if said else created >= prior.published_at
    return unjudged and wall - created < scaling_deadline(workload, policy)


def _verdict_is_current(workload: Workload, prior: Prior) -> bool:
    """Whether the controller's own deadline is about this template and not an earlier one."""
    if workload.emptied or prior.progressing is Reason.PAUSED:
        return False
    if workload.report is not Report.TIMED_OUT:
        return True
    if _about_another_revision(prior, workload):
        return False
    if prior.progressing is Reason.ROLLING_OUT and prior.progressing_since is not None:
        return (parse_time(workload.reported_at) or 0) > prior.progressing_since
    return True


def _recall_loss(memory: Memory, prior: Prior, now: float) -> Memory:
    """Pods published as lost may be back just for a moment, or be hidden by a scale-up."""
    workload, fault = memory.workload, prior.fault
    if not fault or fault.reason is not Reason.REPLICAS_UNAVAILABLE or memory.loss:
        return memory
    if not workload.desired or (memory.rollout and not memory.awaiting_deletion):
        return memory
    counted = re.match(r"[0-9]{1,9}", fault.counts)
    left = int(counted[0]) if counted else workload.available
    if workload.available <= left and workload.available < workload.desired:
        return replace(memory, loss=Loss(now, had=workload.available + 1, left=workload.available))
    if not counted and not prior.anonymous:
        return memory  # It is well, and the message was about others.
    return replace(memory, loss=Loss(now, workload.available, left, recovered_at=now))
