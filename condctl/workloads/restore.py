"""A workload's memory at a start: from one look and what was published, or from a checkpoint."""

import zlib

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from condctl.model.causes import Causes
from condctl.model.clocks import Clock, Moment, SavedClock
from condctl.model.conditions import ROLLOUT_REASONS, Reason
from condctl.model.pods import CRASH_LOOP
from condctl.model.text import parse_time, shorten
from condctl.model.workloads import Policy, Prior
from condctl.workloads.deadlines import GLANCE_AFTER, scaling_deadline
from condctl.workloads.replicas import Replicas, Report
from condctl.workloads.rollout import SETTLED, Marks, Phase, Rollout, begin, suggests_rollout
from condctl.workloads.state import Loss, Memory, Origin, end_rollout, latch, observe, with_gap


def first_sight(workload: Replicas, prior: Prior, policy: Policy, at: Moment) -> Memory:
    created = parse_time(workload.created) or 0.0
    if not workload.has_status:
        rollout = begin(Phase.INSTALLING, workload, at.now, witnessed=True)
        # It has just been created, unless it has been waiting for its controller.
        rollout = replace(rollout, is_new=created >= prior.published_at)
        memory = observe(
            Memory(workload, 0, rollout=rollout, has_served=False), workload, policy, at.now
        )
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
        has_served=_has_served(workload, rollout),
    )
    memory = observe(memory, workload, policy, at.now)
    if memory.loss and (workload.generation > 1 or workload.follows_nodes):
        origin = Origin.FOUND if prior.exists else Origin.FOUND_UNJUDGED
        memory = replace(memory, loss=replace(memory.loss, origin=origin))
    if prior.fault is Reason.SCALING_STALLED and memory.rollout.replaces_pods:
        memory = replace(memory, growth=Clock(at.now))
    memory = take_over_fault(recall_loss(memory, prior, at.now), prior)
    return with_gap(memory, max(0.0, at.wall - created))


def _has_served(workload: Replicas, rollout: Rollout) -> bool | None:
    if workload.desired == 0:
        return None if workload.generation > 1 else False
    return not (workload.generation == 1 and rollout.active)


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
    is_guess = installing and young and not published
    rollout = replace(begin(phase, workload, at.now, witnessed=False), is_guess=is_guess)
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


# A workload's memory as a checkpoint holds it. These structs are a stored format. They are encoded
# as arrays, so a field may be added at the end, with a default, but never moved or removed. Times
# are milliseconds from when it was saved.


class _Saved(Struct, frozen=True, array_like=True, omit_defaults=True, gc=False):
    pass


class SavedRollout(_Saved, frozen=True):
    phase: Phase
    clock: SavedClock | None
    witnessed: bool
    marks: Marks
    leftover: tuple[Report, str] | None
    spent: int = 0
    resized: bool = False
    joined: int = 0
    replaced_at: int | None = None


class SavedLoss(_Saved, frozen=True):
    clock: SavedClock
    had: int
    left: int
    recovery: SavedClock | None
    origin: Origin
    excused_until: int | None = None
    looping_until: int | None = None
    allowance: int | None = None
    evicted: bool = False


class SavedMemory(_Saved, frozen=True):
    template: int
    # These two are short checksums. 0 means that the controller had not yet said.
    revision: int
    completion: int
    desired: int
    reached: int
    partition: int = 0
    shrinking: bool = False
    rollout: SavedRollout | None = None
    loss: SavedLoss | None = None
    growth: SavedClock | None = None
    failure: SavedClock | None = None
    causes: str = ""
    failing: str = ""
    refusal: str = ""
    misscheduled: int = 0
    stranded: int = 0
    former_version: str = ""
    # The rest of `causes` and of `failing`. Earlier releases kept only their texts.
    causes_facts: tuple[int, int, bool] | None = None
    failing_facts: tuple[int, int, bool] | None = None
    shrinkage: SavedClock | None = None
    has_served: bool | None = True
    doubt: SavedClock | None = None
    # `ready`, `available`, `unproven` and `is_recounted`, where they are not the controller's own.
    counts: tuple[int, int, int, bool] | None = None


encode = msgspec.msgpack.Encoder().encode
decode = msgspec.msgpack.Decoder(SavedMemory).decode


def checksum(text: str) -> int:
    return zlib.crc32(text.encode()) % 0xFFFF + 1 if text else 0


def to_saved(memory: Memory, now: float) -> SavedMemory:
    def clock(running: Clock | None) -> SavedClock | None:
        return SavedClock.of(running, now) if running else None

    def offset(moment: float | None) -> int | None:
        return None if moment is None else round((moment - now) * 1000)

    workload, rollout, loss = memory.workload, memory.rollout, memory.loss
    # Until the controller has seen a new template, the revision is that of the one before.
    outrun = rollout.witnessed and not workload.observed
    counts = (workload.ready, workload.available, workload.unproven, workload.is_recounted)
    if doubt := memory.doubt:
        # It only says when to read the pods, so the record can stay the same from then on.
        doubt = Clock(max(doubt.since - doubt.unwatched, now - GLANCE_AFTER))
    return SavedMemory(
        template=workload.template,
        revision=0 if outrun else checksum(workload.revision),
        completion=checksum(workload.completion),
        desired=workload.desired,
        reached=memory.reached,
        partition=workload.partition,
        shrinking=memory.shrinking,
        rollout=None
        if rollout.phase is Phase.SETTLED
        else SavedRollout(
            rollout.phase,
            clock(rollout.clock),
            rollout.witnessed,
            rollout.marks,
            rollout.leftover,
            round(rollout.spent * 1000),
            rollout.resized,
            rollout.joined,
            offset(rollout.replaced_at),
        ),
        loss=None
        if loss is None
        else SavedLoss(
            SavedClock.of(loss.clock, now),
            loss.had,
            loss.left,
            clock(loss.recovery),
            loss.origin,
            offset(loss.excused_until),
            offset(loss.looping_until),
            loss.allowance,
            loss.evicted,
        ),
        growth=clock(memory.growth),
        failure=clock(memory.failure),
        causes=memory.causes.text,
        failing=memory.failing.text,
        refusal=shorten(memory.refusal, 500),
        misscheduled=workload.misscheduled,
        stranded=memory.stranded,
        former_version=memory.former_version if rollout.active else "",
        causes_facts=_facts(memory.causes),
        failing_facts=_facts(memory.failing),
        shrinkage=clock(memory.shrinkage),
        has_served=memory.has_served,
        doubt=clock(doubt),
        counts=counts if workload.unproven or workload.is_recounted else None,
    )


def from_saved(saved: SavedMemory, workload: Replicas, now: float) -> Memory:
    """The memory as it was. What was not saved of the workload is taken from it as it is now."""

    def clock(stopped: SavedClock | None) -> Clock | None:
        return stopped.resumed(now) if stopped else None

    def time(offset: int | None) -> float | None:
        return None if offset is None else now + offset / 1000

    rollout, loss = saved.rollout, saved.loss
    if saved.counts:
        ready, available, unproven, is_recounted = saved.counts
        workload = replace(
            workload, ready=ready, available=available, unproven=unproven, is_recounted=is_recounted
        )
    return Memory(
        replace(
            workload,
            desired=saved.desired,
            partition=saved.partition,
            misscheduled=saved.misscheduled,
        ),
        reached=saved.reached,
        shrinking=saved.shrinking,
        rollout=SETTLED
        if rollout is None
        else Rollout(
            rollout.phase,
            clock(rollout.clock),
            witnessed=rollout.witnessed,
            marks=rollout.marks,
            spent=rollout.spent / 1000,
            resized=rollout.resized,
            joined=rollout.joined,
            replaced_at=time(rollout.replaced_at),
            leftover=rollout.leftover,
        ),
        loss=None
        if loss is None
        else Loss(
            loss.clock.resumed(now),
            loss.had,
            loss.left,
            clock(loss.recovery),
            loss.origin,
            time(loss.excused_until),
            time(loss.looping_until),
            loss.allowance,
            loss.evicted,
        ),
        growth=clock(saved.growth),
        failure=clock(saved.failure),
        causes=_causes(saved.causes, saved.causes_facts),
        failing=_causes(saved.failing, saved.failing_facts),
        refusal=saved.refusal,
        stranded=saved.stranded,
        former_version=saved.former_version,
        shrinkage=clock(saved.shrinkage),
        has_served=saved.has_served,
        doubt=clock(saved.doubt),
    )


def _facts(causes: Causes) -> tuple[int, int, bool] | None:
    return (causes.gist, causes.gist_without_events, causes.has_crash_loop) if causes else None


def _causes(text: str, facts: tuple[int, int, bool] | None) -> Causes:
    return Causes(text, *facts) if facts else Causes(text, has_crash_loop=CRASH_LOOP in text)


# Brings a saved memory up to date. Two things can have happened since it was saved. The workload
# may have changed, and condctl may have published something more, because the checkpoint is written
# after the conditions.


def restore(
    saved: SavedMemory, gap: float, workload: Replicas, prior: Prior, policy: Policy, at: Moment
) -> Memory:
    then = from_saved(saved, workload, at.now)
    if then.degraded and prior.no_faults:
        # The fault was seen to end after this was saved, so the rest is out of date too.
        return first_sight(workload, prior, policy, at)
    new_template = _has_new_template(saved, workload)
    if (then.rollout.active or new_template) and _has_completed(saved, workload):
        # Pods that it has come to want since the record may have been asked for after that end.
        ended = replace(workload, desired=min(workload.desired, saved.desired))
        then = end_rollout(replace(then, workload=ended, loss=None, growth=None))
        new_template = False
    elif then.rollout.active and prior.no_rollouts:
        then = end_rollout(then)
    if new_template:
        before = replace(then.workload, template=workload.template + 1, generation=0, version="")
        memory = observe(replace(then, workload=before), workload, policy, at.now)
        memory = replace(memory, rollout=replace(memory.rollout, began=None))
    else:
        memory = observe(then, workload, policy, at.now)
    if _was_overtaken(then, memory, prior):
        return first_sight(workload, prior, policy, at)
    if not then.degraded:
        memory = _take_over_later_fault(then, memory, prior, at.now)
    return with_gap(memory, gap)


def _has_new_template(saved: SavedMemory, workload: Replicas) -> bool:
    if saved.revision and workload.revision and workload.observed and not workload.paused:
        # The revision shows a change that was undone, and ignores how the server prints it.
        if saved.revision != checksum(workload.revision):
            return saved.template != workload.template or saved.rollout is None
        # Recreate gives out a new revision only once the old pods are gone.
        if workload.outdated <= 0 and not workload.emptied:
            return False
    return saved.template != workload.template


def _has_completed(saved: SavedMemory, workload: Replicas) -> bool:
    """Whether the controller finished a rollout meanwhile, whatever became of its pods since."""
    # A StatefulSet's first status has one revision too, before any of its pods is ready.
    done = workload.report is Report.DONE or (
        workload.report is Report.ONE_REVISION and saved.completion != 0
    )
    changed = checksum(workload.completion) != saved.completion
    return done and changed and workload.observed and workload.replaced


def _was_overtaken(then: Memory, memory: Memory, prior: Prior) -> bool:
    """Whether a rollout or scale was published that neither the record nor the workload shows."""
    if memory.workload.rolled_out or then.rollout.active or memory.rollout.active:
        return False
    scaling = prior.progressing is Reason.SCALING and not (then.scaling or memory.scaling)
    return scaling or says_rollout(prior)


def _take_over_later_fault(then: Memory, memory: Memory, prior: Prior, now: float) -> Memory:
    # A workload that was whole then and is whole now is not the one that has lost pods.
    if then.loss or not memory.workload.rolled_out:
        memory = recall_loss(memory, prior, now)
    return take_over_fault(memory, prior)
