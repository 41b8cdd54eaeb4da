"""The memory of a workload that no checkpoint knows, from one look and what was published."""

from msgspec.structs import replace

from condctl.core.kinds.replicated.deadlines import scaling_deadline
from condctl.core.kinds.replicated.memory import Loss, Memory, Origin, latch, with_gap
from condctl.core.kinds.replicated.observation import observe
from condctl.core.kinds.replicated.replicas import Replicas, Report
from condctl.core.kinds.replicated.rollout import SETTLED, Phase, Rollout, begin, suggests_rollout
from condctl.core.model.clocks import Clock, Moment
from condctl.core.model.conditions import ROLLOUT_REASONS, Reason
from condctl.core.model.policy import Policy
from condctl.core.model.prior import Prior
from condctl.core.model.text import parse_time


def first_sight(workload: Replicas, prior: Prior, policy: Policy, at: Moment) -> Memory:
    created = parse_time(workload.created) or 0.0
    if not workload.has_status:
        rollout = begin(Phase.INSTALLING, workload, at.now, witnessed=True)
        # It has just been created, unless it has been waiting for its controller.
        rollout = replace(rollout, is_new=created >= prior.published_at)
        memory = observe(Memory(workload, 0, rollout=rollout), workload, policy, at.now)
        return take_over_fault(memory, prior)
    rollout = _rollout(workload, prior, policy, at)
    # In a rollout, one look cannot tell which of the missing pods it ever had.
    awaiting = workload.on_delete and rollout.phase is Phase.ROLLING and workload.observed
    growing = (
        says_scaling(prior)
        or (rollout.active and not awaiting)
        or (not workload.observed and workload.total < workload.desired)
    )
    memory = Memory(
        workload,
        # With no sign of a scale-up, the pods that it lacks count as lost.
        reached=workload.available if growing else workload.desired,
        shrinking=workload.total > workload.desired or prior.progressing is Reason.SCALING,
        rollout=rollout,
        stranded=workload.misscheduled,
    )
    memory = observe(memory, workload, policy, at.now)
    if memory.loss and (workload.generation > 1 or workload.follows_nodes):
        origin = Origin.FOUND if prior.exists else Origin.FOUND_UNJUDGED
        memory = replace(memory, loss=replace(memory.loss, origin=origin))
    if prior.fault is Reason.SCALING_STALLED and memory.rollout.replaces_pods:
        memory = replace(memory, growth=Clock(at.now))
    memory = take_over_fault(recall_loss(memory, prior, at.now), prior)
    return with_gap(memory, max(0.0, at.wall - created))


def take_over_fault(memory: Memory, prior: Prior) -> Memory:
    """Stand by a fault that was already published, so that Degraded stays True."""
    is_new = memory.rollout.is_new
    if prior.fault is None or (is_new and prior.fault is Reason.PROGRESS_DEADLINE_EXCEEDED):
        return memory
    return latch(memory, {prior.fault})


def recall_loss(memory: Memory, prior: Prior, now: float) -> Memory:
    """Pods published as lost may be back just for a moment, or be hidden by a scale-up."""
    workload, is_blamed = memory.workload, prior.fault is Reason.REPLICAS_UNAVAILABLE
    if memory.loss or not memory.size:
        return memory
    if is_blamed and workload.present < memory.size:
        return replace(memory, loss=Loss(Clock(now), workload.available + 1, workload.available))
    if is_blamed or (prior.may_be_recovering and workload.rolled_out):
        loss = Loss(Clock(now), workload.available, workload.available, recovery=Clock(now))
        return replace(memory, loss=loss)
    return memory


def says_rollout(prior: Prior) -> bool:
    return not ROLLOUT_REASONS.isdisjoint((prior.progressing, prior.fault))


def says_scaling(prior: Prior) -> bool:
    return (
        prior.progressing is Reason.SCALING
        or prior.available is Reason.SCALED_TO_ZERO
        or prior.fault is Reason.SCALING_STALLED
    )


def _rollout(workload: Replicas, prior: Prior, policy: Policy, at: Moment) -> Rollout:
    if workload.is_rolled_out(policy):
        return SETTLED
    # After a pause, a scale and a resume, a Deployment reports a rollout that is none.
    known_settled = not says_rollout(prior) and (
        says_scaling(prior) or prior.fault is Reason.REPLICAS_UNAVAILABLE
    )
    published, young = says_rollout(prior), _is_first_install(workload, prior, policy, at.wall)
    suggested = not known_settled and (young or suggests_rollout(workload))
    if not (workload.outdated > 0 or published or suggested):
        return SETTLED if workload.observed or known_settled else Rollout(Phase.UNCERTAIN)
    installing = not workload.outdated and (
        young or (published and prior.progressing is not Reason.AWAITING_POD_DELETION)
    )
    phase = Phase.INSTALLING if installing else Phase.ROLLING
    rollout = begin(phase, workload, at.now, witnessed=False)
    return replace(rollout, leftover=None) if _report_is_current(workload, prior) else rollout


def _is_first_install(workload: Replicas, prior: Prior, policy: Policy, wall: float) -> bool:
    """A guess for a new workload whose controller reports nothing, and that was never judged."""
    silent = workload.report in (Report.NOTHING, Report.ONE_REVISION, Report.HELD)
    if workload.generation > 1 or not silent:
        return False
    created = parse_time(workload.created) or 0.0
    said = {prior.available, prior.progressing} - {None}
    # A workload from before the latest transition had been judged, and may be why it is True.
    is_recent = created >= prior.published_at or prior.progressing_since is not None
    unjudged = said == {Reason.WORKLOAD_MISSING} if said else is_recent
    return unjudged and wall - created < scaling_deadline(workload, policy)


def _report_is_current(workload: Replicas, prior: Prior) -> bool:
    """Whether the controller's own deadline is about this template and not an earlier one."""
    if workload.emptied or prior.progressing is Reason.PAUSED:
        return False
    if workload.report is not Report.TIMED_OUT:
        return True
    if prior.progressing is Reason.ROLLING_OUT and prior.progressing_since is not None:
        return (parse_time(workload.reported_at) or 0) > prior.progressing_since
    return True
