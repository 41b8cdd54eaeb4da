"""The rollout machine. docs/architecture.md has its table, and a test holds the two equal."""

from enum import Enum, auto

from msgspec import Struct
from msgspec.structs import replace

from condctl.core.kinds.replicated.replicas import Replicas, Report
from condctl.core.model.clocks import Clock


class Phase(Enum):
    """The numbers are stored in checkpoints."""

    SETTLED = 0
    # It was first seen with a spec change pending, which may or may not be to the template.
    UNCERTAIN = 1
    # The first rollout, which needs nobody to delete pods even under OnDelete.
    INSTALLING = 2
    ROLLING = 3
    PAUSED = 4
    AWAITING_DELETION = 5
    STUCK = 6


class Trigger(Enum):
    NEW_TEMPLATE = auto()
    PAUSE = auto()
    ON_DELETE = auto()
    RESUME = auto()
    DEADLINE = auto()
    FINISH = auto()


_UNFINISHED = (Phase.INSTALLING, Phase.ROLLING, Phase.PAUSED, Phase.AWAITING_DELETION)
# A trigger that has no row for a phase leaves it as it is.
TRANSITIONS: dict[tuple[Phase, Trigger], Phase] = {
    (source, trigger): destination
    for sources, trigger, destination in (
        (Phase, Trigger.NEW_TEMPLATE, Phase.ROLLING),
        ((Phase.INSTALLING, Phase.ROLLING), Trigger.PAUSE, Phase.PAUSED),
        ((Phase.ROLLING,), Trigger.ON_DELETE, Phase.AWAITING_DELETION),
        ((Phase.PAUSED, Phase.AWAITING_DELETION), Trigger.RESUME, Phase.ROLLING),
        (_UNFINISHED, Trigger.DEADLINE, Phase.STUCK),
        ((Phase.UNCERTAIN, *_UNFINISHED, Phase.STUCK), Trigger.FINISH, Phase.SETTLED),
    )
    for source in sources
}
_TIMED = (Phase.INSTALLING, Phase.ROLLING)


class Rollout(Struct, frozen=True, gc=False):
    phase: Phase = Phase.SETTLED
    # The time since the last progress. Only the phases that have a deadline have this clock.
    clock: Clock | None = None
    # condctl saw the template change, as opposed to finding the rollout under way.
    witnessed: bool = False
    # When it began, if that was in this process.
    began: float | None = None
    # The highest counts so far, so that a pod that keeps turning Ready and crashing is no progress.
    updated: int = 0
    readiness: int = 0
    old: int = 0
    # The controller's last report about an earlier template. Until it makes a new one, its clock
    # and its verdict are not about this rollout.
    leftover: tuple[Report, str] | None = None

    @property
    def active(self) -> bool:
        return self.phase is not Phase.SETTLED and self.phase is not Phase.UNCERTAIN


SETTLED = Rollout()


def fire(rollout: Rollout, trigger: Trigger, now: float) -> Rollout:
    phase = TRANSITIONS.get((rollout.phase, trigger))
    if phase is None:
        return rollout
    if phase is Phase.SETTLED:
        return SETTLED
    # Each way into a timed phase grants a whole deadline. Kubernetes does the same on a resume.
    return replace(rollout, phase=phase, clock=Clock(now) if phase in _TIMED else None)


def begin(phase: Phase, workload: Replicas, now: float, *, witnessed: bool) -> Rollout:
    return Rollout(
        phase,
        Clock(now),
        witnessed=witnessed,
        began=now if witnessed else None,
        updated=workload.updated if workload.observed else 0,
        readiness=workload.ready + workload.available,
        old=workload.total - workload.updated,
        leftover=_leftover(workload),
    )


def advance(rollout: Rollout, before: Replicas, workload: Replicas, now: float) -> Rollout:
    """The rollout after one event."""
    if _has_new_template(rollout, before, workload):
        phase = TRANSITIONS[rollout.phase, Trigger.NEW_TEMPLATE]
        rollout = begin(phase, workload, now, witnessed=True)
    if not rollout.active:
        return fire(rollout, Trigger.FINISH, now) if workload.observed else rollout
    if workload.paused:
        rollout = fire(rollout, Trigger.PAUSE, now)
    else:
        rollout = fire(rollout, Trigger.ON_DELETE if workload.on_delete else Trigger.RESUME, now)
    # Whoever deletes the pods sets the pace, so it is over once the last old one is gone.
    replaced = rollout.phase is Phase.AWAITING_DELETION and workload.observed and workload.replaced
    if replaced or workload.rolled_out:
        return fire(rollout, Trigger.FINISH, now)
    return _follow_progress(rollout, workload, now)


def suggests_rollout(workload: Replicas) -> bool:
    """Signs that are wrong now and then, for when the template change itself was not seen."""
    reported = workload.report in (Report.MOVING, Report.TIMED_OUT)
    return not workload.rolled_out and (reported or (workload.observed and workload.emptied))


def _has_new_template(rollout: Rollout, before: Replicas, workload: Replicas) -> bool:
    # If the generation is the same, the API server has only printed the template differently.
    if workload.template != before.template and workload.generation != before.generation:
        return True
    if rollout.active:
        # A new revision is the only trace of a template change from before condctl looked.
        return not rollout.witnessed and before.revision not in ("", workload.revision)
    next_stage = (
        workload.partition < before.partition
        and not workload.replaced
        and workload.updated < workload.total
    )
    revealed = rollout.phase is Phase.UNCERTAIN and workload.observed and suggests_rollout(workload)
    return workload.outdated > 0 or next_stage or revealed


def _leftover(workload: Replicas) -> tuple[Report, str] | None:
    busy = workload.report in (Report.MOVING, Report.HELD, Report.TIMED_OUT)
    return (workload.report, workload.reported_at) if busy else None


def _follow_progress(rollout: Rollout, workload: Replicas, now: float) -> Rollout:
    if not workload.observed:
        # The status is still about an earlier spec.
        return replace(rollout, leftover=_leftover(workload) or rollout.leftover)
    if workload.report is not Report.TIMED_OUT and rollout.leftover != _leftover(workload):
        rollout = replace(rollout, leftover=None)
    old, readiness = workload.total - workload.updated, workload.ready + workload.available
    stepped = workload.updated > rollout.updated or old < rollout.old
    if rollout.clock and (stepped or readiness > rollout.readiness):
        rollout = replace(rollout, clock=Clock(now))
    return replace(
        rollout,
        updated=max(min(rollout.updated, workload.desired), workload.updated),
        readiness=readiness if stepped else max(rollout.readiness, readiness),
        old=old,
    )
