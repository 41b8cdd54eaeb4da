"""The judge. Every command that decides conditions calls `assess`, and differs in its sinks."""

from msgspec.structs import replace

from condctl.core.judge.decision import combine_all, decide, undecided, with_fault
from condctl.core.judge.evidence import Evidence
from condctl.core.judge.result import Assessment
from condctl.core.judge.target_clocks import bridge_gap, follow_lags
from condctl.core.judge.tracker import Hold, Link, Tracker
from condctl.core.kinds.table import KINDS
from condctl.core.model import messages
from condctl.core.model.clocks import Clock, Moment
from condctl.core.model.conditions import DEGRADED, TRUE, Reason
from condctl.core.model.names import ALL_NAMESPACES
from condctl.core.model.verdicts import Judgement, Verdict
from condctl.core.select.queries import Query


def assess(tracker: Tracker, evidence: Evidence) -> Assessment:
    """Run the clocks of a tracker that has begun, as far as the evidence goes, and judge it."""
    result = Assessment()
    unreadable = [query for query in tracker.queries if evidence.is_unreadable(query)]
    for link in tracker.links.values():
        if link.query not in unreadable:
            _assess_link(tracker, link, evidence, result)
    before = tracker.missing
    tracker.missing = {
        query: _assess_missing(tracker, query, evidence.moment(query), result)
        for query in tracker.unmatched()
        if query not in unreadable
    }
    tracker.changed |= tracker.missing != before
    for query in unreadable:
        result.judgements[query] = _judge_unreadable(query, tracker.target.namespace)
    if tracker.problem:
        result.conditions = undecided(tracker.rule, Reason.INVALID_SPEC, tracker.problem)
    elif not tracker.queries:
        result.conditions = undecided(tracker.rule, Reason.NO_WORKLOADS, messages.NO_WORKLOADS)
    else:
        bridge_gap(tracker, evidence, result)
        operator_lags = follow_lags(tracker, evidence, result)
        verdicts = combine_all(list(result.judgements.values()))
        if operator_lags:
            fault = Verdict(True, Reason.SPEC_NOT_OBSERVED, messages.OPERATOR_LAGS)
            verdicts[DEGRADED] = with_fault(verdicts[DEGRADED], fault)
        if tracker.holds:
            verdicts |= _keep_holds(tracker, verdicts, result)
        result.conditions = decide(tracker.rule, list(result.judgements.values()), verdicts)
    tracker.was_available = result.conditions[0].status == TRUE
    return result


def judge_missing(label: str, clock: Clock) -> Judgement:
    missing = Verdict.about(label, False, Reason.WORKLOAD_MISSING)
    degraded = replace(missing, holds=True)
    if not clock.expired:
        degraded = replace(missing, reason=Reason.AS_EXPECTED)
    return Judgement(label, missing, missing, degraded)


def _judge_unreadable(query: Query, home: str) -> Judgement:
    label, resource = query.label(home), KINDS[query.entry.kind].resource
    where = "cluster-wide" if query.namespace == ALL_NAMESPACES else f"in {query.namespace}"
    right = f"condctl needs the right to list and watch {resource} {where}"
    unknown = Verdict.about(label, None, Reason.UNREADABLE, causes=right)
    return Judgement(label, unknown, unknown, unknown, query.entry.optional)


def _assess_link(tracker: Tracker, link: Link, evidence: Evidence, result: Assessment) -> None:
    kind, workload, policy = link.kind, link.workload, link.policy
    at = evidence.moment(link.query)
    needed = kind.pods_needed_at(link.memory, policy) <= at.now
    listed = evidence.pods(workload, needed=needed)
    if listed.pending:
        result.pods_pending = True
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


def _keep_holds(
    tracker: Tracker, own: dict[str, Verdict], result: Assessment
) -> dict[str, Verdict]:
    """A held verdict stands while some workload could still be the one that it is about."""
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
