"""What is remembered about a workload, and how each event advances it.

Times are seconds on any clock that only moves forward. Events start and stop clocks here; only
`clocks.expire` lets one run out.
"""

from msgspec import Struct
from msgspec.structs import replace

from condctl.core.config.rules import Policy
from condctl.core.kinds.workloads import Report, Workload


class Clock(Struct, frozen=True, gc=False):
    since: float
    expired: bool = False


class Rollout(Struct, frozen=True, gc=False):
    # None: it was under way before condctl looked.
    started: float | None
    # None: paused, or waiting for someone to delete pods.
    progress_at: float | None
    # The first install, which is a real rollout even with OnDelete.
    installing: bool = False
    exceeded: bool = False
    # High-water marks, so that a pod that keeps turning Ready and crashing is not progress.
    updated: int = 0
    readiness: int = 0
    old: int = 0
    # The controller's last report about an earlier template. Until it makes a new one, its clock
    # and its verdict are not about this rollout.
    leftover: tuple[Report, str] | None = None


class Loss(Struct, frozen=True, gc=False):
    since: float
    # How many pods it had before, and how many were left when last some were missing.
    had: int
    left: int
    recovered_at: float | None = None
    expired: bool = False
    # The pods were already missing at first sight, so they may belong to a scale-up instead.
    assumed: bool = False
    # Until then it looks like a rolling drain, or like that scale-up.
    excused_until: float | None = None


class Memory(Struct, frozen=True, gc=False):
    # The workload as last seen.
    workload: Workload
    reached: int
    shrinking: bool = False
    # First seen with a spec change pending, which may or may not have been to the template.
    unsure: bool = False
    rollout: Rollout | None = None
    loss: Loss | None = None
    growth: Clock | None = None
    failure: Clock | None = None
    # Kept while a fault lasts, because a crashing pod shows its cause only some of the time.
    causes: str = ""

    @property
    def awaiting_deletion(self) -> bool:
        return bool(self.rollout and self.workload.on_delete and not self.rollout.installing)

    @property
    def scaling(self) -> bool:
        return not self.rollout and (self.shrinking or self.growth is not None)

    @property
    def at_rest(self) -> bool:
        """No clock runs and nothing is under way, so the counts alone decide the conditions."""
        return not (self.rollout or self.loss or self.growth or self.failure or self.shrinking)

    @property
    def degraded(self) -> bool:
        if self.rollout and self.rollout.exceeded:
            return True
        return any(clock and clock.expired for clock in (self.failure, self.loss, self.growth))


def observe(memory: Memory, workload: Workload, policy: Policy, now: float) -> Memory:
    """The memory after one event."""
    memory = _advance(memory, workload, policy, now)
    # Pods are not read once a fault is over, so its causes would linger into the next one.
    return replace(memory, causes="") if memory.causes and not memory.degraded else memory


def _advance(memory: Memory, workload: Workload, policy: Policy, now: float) -> Memory:
    before = memory.workload
    rollout = _starting_rollout(memory, workload, now) or memory.rollout
    memory = replace(
        memory,
        workload=workload,
        rollout=rollout and _follow_rollout(rollout, workload, now),
        unsure=memory.unsure and not workload.observed,
        shrinking=(memory.shrinking or workload.desired < before.desired)
        and (workload.total > workload.desired or not workload.observed),
        failure=(memory.failure or Clock(now))
        if workload.failure and not workload.rolled_out
        else None,
    )
    if memory.awaiting_deletion:
        # This can last for months, so the pods are watched as if there were no rollout.
        if workload.observed and workload.replaced:
            memory = replace(memory, rollout=None)
    elif memory.rollout:
        if not workload.rolled_out:
            reached = min(memory.reached, workload.available)
            return replace(memory, reached=reached, loss=None, growth=None)
        memory = end_rollout(memory)
    return _count_pods(memory, policy, now)


def new_rollout(workload: Workload, started: float | None, now: float) -> Rollout:
    return Rollout(
        started=started,
        progress_at=now,
        updated=workload.updated if workload.observed else 0,
        readiness=workload.ready + workload.available,
        old=workload.total - workload.updated,
        leftover=_leftover(workload),
    )


def end_rollout(memory: Memory) -> Memory:
    return replace(memory, rollout=None, reached=memory.workload.desired)


def suggests_rollout(workload: Workload) -> bool:
    """Signs that are wrong now and then, for when the template change itself was not seen."""
    reported = workload.report in (Report.MOVING, Report.TIMED_OUT)
    return not workload.rolled_out and (reported or (workload.observed and workload.emptied))


def recovery_time(policy: Policy) -> float:
    """A crash loop with no readiness probe turns Ready at each start, but not for this long."""
    return policy.degraded_after / 4


def _starting_rollout(memory: Memory, workload: Workload, now: float) -> Rollout | None:
    before = memory.workload
    # With the generation unchanged, it is only the API server that writes the template otherwise.
    if workload.template != before.template and workload.generation != before.generation:
        return new_rollout(workload, now, now)
    if memory.rollout:
        # A new revision is the only trace of a template change from before condctl looked.
        unseen = memory.rollout.started is None and before.revision not in ("", workload.revision)
        return new_rollout(workload, now, now) if unseen else None
    next_stage = (
        workload.partition < before.partition
        and not workload.replaced
        and workload.updated < workload.total
    )
    revealed = memory.unsure and workload.observed and suggests_rollout(workload)
    if workload.outdated > 0 or next_stage or revealed:
        return new_rollout(workload, now, now)
    return None


def _leftover(workload: Workload) -> tuple[Report, str] | None:
    idle = workload.report in (Report.DONE, Report.NOTHING)
    return None if idle else (workload.report, workload.reported_at)


def _follow_rollout(rollout: Rollout, workload: Workload, now: float) -> Rollout:
    if workload.paused or (workload.on_delete and not rollout.installing):
        rollout = replace(rollout, progress_at=None)
    elif rollout.progress_at is None:
        # Kubernetes too grants a whole new deadline on resume.
        rollout = replace(rollout, progress_at=now)
    if not workload.observed:
        # The status is still about an earlier spec.
        return replace(rollout, leftover=_leftover(workload) or rollout.leftover)
    if workload.report is not Report.TIMED_OUT and rollout.leftover != _leftover(workload):
        rollout = replace(rollout, leftover=None)
    old, readiness = workload.total - workload.updated, workload.ready + workload.available
    stepped = workload.updated > rollout.updated or old < rollout.old
    if (stepped or readiness > rollout.readiness) and rollout.progress_at is not None:
        rollout = replace(rollout, progress_at=now)
    return replace(
        rollout,
        updated=max(min(rollout.updated, workload.desired), workload.updated),
        readiness=readiness if stepped else max(rollout.readiness, readiness),
        old=old,
    )


def _count_pods(memory: Memory, policy: Policy, now: float) -> Memory:
    workload = memory.workload
    # Right after a scale-down the status still counts pods that are on their way out.
    counted = workload.available if workload.observed else 0
    reached = min(workload.desired, max(memory.reached, counted))
    growth = memory.growth if memory.growth and reached <= memory.reached else Clock(now)
    return replace(
        memory,
        reached=reached,
        growth=growth if max(reached, workload.available) < workload.desired else None,
        loss=_follow_loss(memory.loss, workload, reached, policy, now),
    )


def _follow_loss(
    loss: Loss | None, workload: Workload, reached: int, policy: Policy, now: float
) -> Loss | None:
    if not workload.desired:
        return None
    recovered = (
        loss and loss.recovered_at is not None and now - loss.recovered_at >= recovery_time(policy)
    )
    if workload.available < reached:
        if loss is None or recovered:
            return Loss(now, had=reached, left=workload.available)
        return replace(loss, had=min(loss.had, reached), left=workload.available, recovered_at=None)
    if loss is None or loss.recovered_at is not None:
        return loss
    if workload.available >= workload.desired:
        return replace(loss, recovered_at=now)
    # The count is back only in the middle of a scale-up. New pods must not hide a lost one, so
    # it stays lost until the pods themselves say otherwise.
    return replace(loss, left=workload.available)
