"""The judge. Every command that decides conditions calls `assess`, and differs in its sinks."""

import math

from msgspec import Struct
from msgspec.structs import replace

from condctl.core.judge.decision import combine_all, decide, undecided
from condctl.core.judge.evidence import Evidence
from condctl.core.judge.tracker import Hold, Link, Tracker
from condctl.core.model import messages
from condctl.core.model.clocks import Clock, Deadline, Moment
from condctl.core.model.conditions import DEGRADED, Condition, Reason
from condctl.core.model.verdicts import Judgement, Verdict
from condctl.core.model.workloads import Workload
from condctl.core.select.queries import Query


class Overdue(Struct, frozen=True):
    """A clock that is due, but whose data has not been known to be current for that long."""

    query: Query
    workload: Workload | None
    seconds: float


class Assessment(Struct):
    conditions: tuple[Condition, ...] = ()
    # By workload uid, or by the query that finds nothing.
    judgements: dict[str | Query, Judgement] = {}
    deadlines: dict[str | Query, list[Deadline]] = {}
    # Seconds until a clock may run out. Infinity: only an event can change the conditions.
    wait: float = math.inf
    overdue: list[Overdue] = []
    # The uids of the workloads whose pods should be followed.
    pods_wanted: list[str] = []
    pods_pending: bool = False

    @property
    def has_running_clock(self) -> bool:
        return bool(self.deadlines)


def assess(tracker: Tracker, evidence: Evidence) -> Assessment:
    """Run the clocks of a tracker that has begun, as far as the evidence goes, and judge it."""
    result = Assessment()
    for link in tracker.links.values():
        _assess_link(tracker, link, evidence, result)
    before = tracker.missing
    tracker.missing = {
        query: _assess_missing(tracker, query, evidence.moment(query), result)
        for query in tracker.unmatched()
    }
    tracker.changed |= tracker.missing != before
    if tracker.problem:
        result.conditions = undecided(tracker.rule, Reason.INVALID_SPEC, tracker.problem)
    elif not tracker.queries:
        result.conditions = undecided(tracker.rule, Reason.NO_WORKLOADS, messages.NO_WORKLOADS)
    else:
        judgements = list(result.judgements.values())
        held = _keep_holds(tracker, judgements, result) if tracker.holds else {}
        result.conditions = decide(tracker.rule, judgements, held)
    return result


def judge_missing(label: str, clock: Clock) -> Judgement:
    missing = Verdict.about(label, False, Reason.WORKLOAD_MISSING)
    degraded = replace(missing, holds=True)
    if not clock.expired:
        degraded = replace(missing, reason=Reason.AS_EXPECTED)
    return Judgement(label, missing, missing, degraded)


def _assess_link(tracker: Tracker, link: Link, evidence: Evidence, result: Assessment) -> None:
    kind, workload, policy = link.kind, link.workload, link.policy
    at = evidence.moment(link.query)
    needed = kind.needs_pods(link.memory, policy, at.now)
    listed = evidence.pods(workload, needed=needed)
    if listed.pending:
        result.pods_pending = True
    else:
        before, at = link.memory, Moment(at.now, at.wall, max(at.lag, listed.lag))
        link.memory = kind.expire(before, listed.pods, policy, at)
        tracker.changed |= link.memory != before
    if kind.needs_pods(link.memory, policy, at.now):
        result.pods_wanted.append(workload.uid)
        # What has just run out or ended calls for pods that were not asked for.
        result.wait = result.wait if needed else 0.0
    if deadlines := kind.deadlines(link.memory, policy):
        result.deadlines[workload.uid] = deadlines
    for deadline in () if listed.pending else deadlines:
        _wait_for(deadline, link.query, workload, at, result)
    judgement = kind.judge(tracker.label(workload), link.memory, policy)
    result.judgements[workload.uid] = (
        replace(judgement, optional=True) if link.optional else judgement
    )


def _assess_missing(tracker: Tracker, query: Query, at: Moment, result: Assessment) -> Clock:
    clock = tracker.missing.get(query) or Clock(at.now)
    if not clock.expired:
        deadline = clock.deadline(query.entry.policy.degraded_after, Reason.WORKLOAD_MISSING)
        if deadline.at <= at.known:
            clock = clock.run_out()
        else:
            result.deadlines[query] = [deadline]
            _wait_for(deadline, query, None, at, result)
    result.judgements[query] = judge_missing(query.label(tracker.target.namespace), clock)
    return clock


def _wait_for(
    deadline: Deadline, query: Query, workload: Workload | None, at: Moment, result: Assessment
) -> None:
    if deadline.at <= at.now:
        result.overdue.append(Overdue(query, workload, at.now - deadline.at))
    else:
        # At the earlier time the pods are asked whether the unwatched time counts.
        due = deadline.earliest if workload and deadline.earliest > at.now else deadline.at
        result.wait = min(result.wait, due - at.now)


def _keep_holds(
    tracker: Tracker, judgements: list[Judgement], result: Assessment
) -> dict[str, Verdict]:
    """A held verdict stands while some workload could still be the one that it is about."""
    own = combine_all(judgements)
    running = {d.reason for found in result.deadlines.values() for d in found}
    running.discard(Reason.AS_EXPECTED)
    kept = {}
    for name, hold in (tracker.holds or {}).items():
        now = (own[name].holds, own[name].reason)
        possible = hold.published.reason in running if name == DEGRADED else bool(running)
        agreed = now == (hold.published.holds, hold.published.reason)
        if possible and not agreed and hold.replaces in (None, now):
            kept[name] = Hold(hold.published, now)
    tracker.holds = kept or None
    return {name: hold.published for name, hold in kept.items()}
