"""The judge. Every command that decides conditions calls `assess`, and differs in its sinks."""

import math

from msgspec.structs import replace

from condctl.core.judge.concerns import (
    assess_needs,
    assess_own_conditions,
    blind_helper,
    missing_right,
)
from condctl.core.judge.decision import (
    at_ease,
    combine_all,
    decide,
    undecided,
    with_concerns,
    with_fault,
)
from condctl.core.judge.evidence import Evidence
from condctl.core.judge.link import Link
from condctl.core.judge.pools import assess_pool
from condctl.core.judge.result import Assessment
from condctl.core.judge.roster import follow_roster
from condctl.core.judge.target_clocks import bridge_gap, follow_lags
from condctl.core.judge.timers import Timers
from condctl.core.judge.tracker import Tracker, first_queries
from condctl.core.model import messages
from condctl.core.model.clocks import Clock, Moment
from condctl.core.model.conditions import DEGRADED, PROGRESSING, RANK, TRUE, Condition, Reason
from condctl.core.model.expressions import ExpressionError, evaluate
from condctl.core.model.verdicts import Judgement, Verdict
from condctl.core.select.queries import Query


def assess(tracker: Tracker, evidence: Evidence) -> Assessment:
    """Run the clocks of a tracker that has begun, as far as the evidence goes, and judge it."""
    result = Assessment()
    ease = _reason_for_ease(tracker, result)
    if ease or (tracker.whole and tracker.whole.is_held):
        _restart_clocks(tracker, evidence)
        tracker.more().is_held = ease is not None
    _assess_workloads(tracker, evidence, result)
    if tracker.needs_whole:
        _assess_whole(tracker, evidence, result)
    if tracker.problem:
        result.conditions = undecided(tracker.rule, Reason.INVALID_SPEC, tracker.problem)
    elif not (tracker.queries or result.needs or tracker.rule.needs or tracker.rule.include):
        result.conditions = undecided(tracker.rule, Reason.NO_WORKLOADS, messages.NO_WORKLOADS)
    else:
        result.conditions = _conditions(tracker, evidence, result)
    if ease:
        result.conditions = at_ease(result.conditions, ease)
        result.deadlines, result.overdue, result.wait = {}, [], math.inf
        result.pods_wanted, result.pods_pending = [], False
    tracker.was_available = result.conditions[0].status == TRUE
    return result


def _reason_for_ease(tracker: Tracker, result: Assessment) -> Reason | None:
    if tracker.target.deleting:
        return Reason.DELETING
    try:
        when = tracker.rule.suspend_when
        return Reason.SUSPENDED if when and evaluate(when, tracker.target.whole(), bool) else None
    except ExpressionError as error:
        result.complaints.append(f"suspendWhen: {error}")
        return None


def _restart_clocks(tracker: Tracker, evidence: Evidence) -> None:
    for link in tracker.links.values():
        link.memory = link.kind.restart_clocks(link.memory, evidence.moment(link.query).now)
    whole = tracker.more()
    tracker.missing, tracker.spec_lags, tracker.gap, tracker.held = {}, None, None, None
    # An operator may remove its workloads for as long as it is suspended.
    whole.timers, whole.roster, tracker.changed = {}, None, True


def _assess_workloads(tracker: Tracker, evidence: Evidence, result: Assessment) -> None:
    # Each query that sees nothing is noted with the query that is to blame.
    blind = {
        query: by
        for query in tracker.queries
        if (
            by := query if evidence.is_unreadable(query) else blind_helper(tracker, query, evidence)
        )
    }
    for link in tracker.links.values():
        if link.query not in blind:
            _assess_link(tracker, link, evidence, result)
    home, unknown = tracker.target.namespace, {}
    for query in first_queries(blind):
        unknown[id(query.entry)] = result.judgements[query] = _judge_unreadable(
            query, blind[query], home
        )

    # A spell in which workloads cannot be read clears no fault and resets no clock.
    for uid, link in tracker.links.items():
        if link.query in blind:
            last = link.kind.judge(tracker.label(link.workload), link.memory, link.policy)
            if last.degraded.holds:
                result.judgements[uid] = _with_fault_of(last, unknown[id(link.query.entry)])
    missing = {}
    for query in tracker.unmatched():
        if id(query.entry) not in unknown:
            missing[query] = _assess_missing(tracker, query, evidence.moment(query), result)
        elif clock := tracker.missing.get(query):
            missing[query] = clock
            if clock.expired:
                last = judge_missing(query.label(home), clock)
                result.judgements[query] = _with_fault_of(last, unknown[id(query.entry)])
    tracker.changed |= missing != tracker.missing
    tracker.missing = missing


def _with_fault_of(last: Judgement, unknown: Judgement) -> Judgement:
    return replace(unknown, label=last.label, degraded=last.degraded)


def _assess_link(tracker: Tracker, link: Link, evidence: Evidence, result: Assessment) -> None:
    kind, workload, policy = link.kind, link.workload, link.policy
    at = evidence.moment(link.query)
    needed = kind.pods_needed_at(link.memory, policy) <= at.now
    listed = evidence.pods(workload, needed=needed)
    if listed.pending:
        result.pods_pending, result.wait = True, min(result.wait, listed.patience)
    else:
        before, at = link.memory, Moment(at.now, at.wall, max(at.lag, listed.lag))
        link.memory = kind.expire(before, listed.pods, policy, at)
        tracker.changed |= link.memory != before
    if (until_needed := kind.pods_needed_at(link.memory, policy) - at.now) <= 0:
        result.pods_wanted.append(workload.uid)
    if until_needed > 0 or not needed:
        result.wait = min(result.wait, max(0.0, until_needed))
    for deadline in kind.deadlines(link.memory, policy):
        # Pods that are pending wake the target when they come.
        result.add_deadline(workload.uid, deadline, None if listed.pending else at, link.query)
    judgement = kind.judge(tracker.label(workload), link.memory, policy)
    result.judgements[workload.uid] = (
        replace(judgement, optional=True) if link.optional else judgement
    )


def _assess_whole(tracker: Tracker, evidence: Evidence, result: Assessment) -> None:
    whole, timers = tracker.more(), Timers(tracker, evidence, result)
    unseen = {
        id(subject.entry)
        for subject in result.judgements
        if isinstance(subject, Query) and subject not in tracker.missing
    }
    for query in first_queries(tracker.queries):
        if query.entry.pool and id(query.entry) not in unseen:
            assess_pool(tracker, query, timers, result)
    releases = [query for query in tracker.queries if query.release]
    if not releases:
        whole.roster = None
    for label in follow_roster(tracker, evidence.moment(None).wall) if releases else ():
        release = releases[0]
        overdue = timers.has_lasted(
            label, Reason.WORKLOAD_MISSING, release.entry.policy.degraded_after
        )
        kind, _, path = label.partition(" ")
        query = Query(release.entry, kind, release.namespace, path)
        result.judgements[query] = judge_missing(label, Clock(0.0, expired=overdue))
    assess_needs(tracker, evidence, timers, result)
    assess_own_conditions(tracker, timers, result)
    tracker.changed |= result.timers != whole.timers
    whole.timers, whole.published_fault = result.timers, None


def _conditions(tracker: Tracker, evidence: Evidence, result: Assessment) -> tuple[Condition, ...]:
    bridge_gap(tracker, evidence, result)
    operator_lags = follow_lags(tracker, evidence, result)
    judgements = list(result.judgements.values())
    verdicts = combine_all(judgements)
    if operator_lags:
        fault = Verdict(True, Reason.SPEC_NOT_OBSERVED, messages.OPERATOR_LAGS)
        verdicts[DEGRADED] = with_fault(verdicts[DEGRADED], fault)
    if result.concerns:
        verdicts[DEGRADED] = with_concerns(verdicts[DEGRADED], result.concerns)
    _note_reasons(tracker, verdicts)
    if tracker.held and not _still_stands(tracker.held[DEGRADED], verdicts[DEGRADED], result):
        tracker.held = None
    return decide(tracker.rule, judgements, verdicts | (tracker.held or {}), result.concerns)


def _note_reasons(tracker: Tracker, verdicts: dict[str, Verdict]) -> None:
    reasons = {
        name: verdicts[name].reason
        for name in (PROGRESSING, DEGRADED)
        if verdicts[name].reason is not Reason.AS_EXPECTED
    } or None
    tracker.changed |= reasons != tracker.reasons
    tracker.reasons = reasons


def _still_stands(held: Verdict, own: Verdict, result: Assessment) -> bool:
    """A published fault stands while something that could be that fault is being timed."""
    if own.holds is None:
        # Something that could be that fault cannot be read.
        return True
    if own.holds and RANK[own.reason] <= RANK[held.reason]:
        return False
    timed = {d.reason for deadlines in result.deadlines.values() for d in deadlines if not d.is_new}
    if Reason.AS_EXPECTED in timed:
        # Lost pods are back, but have not yet stayed for long enough.
        timed.add(Reason.REPLICAS_UNAVAILABLE)
    return held.reason in timed or result.pods_pending


def judge_missing(label: str, clock: Clock) -> Judgement:
    missing = Verdict.about(label, False, Reason.WORKLOAD_MISSING)
    degraded = replace(missing, holds=True)
    if not clock.expired:
        degraded = replace(missing, reason=Reason.AS_EXPECTED)
    return Judgement(label, missing, missing, degraded)


def _judge_unreadable(query: Query, blind: Query, home: str) -> Judgement:
    """`blind` is the query itself, or that of its owners in between."""
    label, right = query.label(home), missing_right(blind)
    unknown = Verdict.about(label, None, Reason.UNREADABLE, causes=right)
    return Judgement(label, unknown, unknown, unknown, query.entry.optional)


def _assess_missing(tracker: Tracker, query: Query, at: Moment, result: Assessment) -> Clock:
    clock = tracker.missing.get(query) or Clock(at.now)
    if not clock.expired:
        deadline = clock.deadline(query.entry.policy.degraded_after, Reason.WORKLOAD_MISSING)
        if deadline.at <= at.known:
            clock = clock.run_out()
        else:
            result.add_deadline(query, deadline, at, query)
    result.judgements[query] = judge_missing(query.label(tracker.target.namespace), clock)
    return clock
