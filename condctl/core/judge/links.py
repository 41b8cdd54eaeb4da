"""Runs the clocks of a target's workloads, and judges each."""

import math
from collections.abc import Container

from msgspec.structs import replace

from condctl.core.judge import groups
from condctl.core.judge.evidence import Evidence
from condctl.core.judge.groups import Groups, Likeness
from condctl.core.judge.link import Link
from condctl.core.judge.result import Assessment
from condctl.core.judge.tracker import Tracker
from condctl.core.model.clocks import Moment
from condctl.core.model.messages import MOST_LISTED
from condctl.core.select.queries import Query
from condctl.core.select.stand_ins import StandIns

# An OperatorStatus has a row for each of this many workloads.
MOST_ROWS = 50


def assess_links(
    tracker: Tracker,
    evidence: Evidence,
    result: Assessment,
    blind: Container[Query],
    may_group: bool,
) -> None:
    if not may_group or blind or tracker.holds or len(tracker.links) <= groups.FEW:
        tracker.groups = None
        for link in tracker.links.values():
            if link.query not in blind:
                _assess_link(tracker, link, evidence, result)
        return

    def now(query: Query) -> float:
        return evidence.moment(query).now

    is_new = tracker.groups is None
    kept = tracker.groups = tracker.groups or Groups(list(tracker.links))
    renewed = kept.take_due(now)
    result.renewed = None if is_new else renewed
    overdue = []
    for uid in renewed:
        if (found := tracker.links.get(uid)) is None:
            kept.drop(uid)
            continue
        own, started = Assessment(), now(found.query)
        _assess_link(tracker, found, evidence, own)
        result.overdue += own.overdue
        result.pods_wanted += own.pods_wanted
        overdue += [uid] * bool(own.overdue)
        _place(kept, found, tracker.stand_ins, own, started + own.wait)
    # A clock that waits for its watch to be heard from is looked at again at each assessment.
    kept.touched.update(dict.fromkeys(overdue))
    kept.report(result, now, MOST_ROWS if tracker.rule.owns_status else MOST_LISTED)


def _place(
    kept: Groups, link: Link, stand_ins: StandIns | None, own: Assessment, due: float
) -> None:
    workload, tally = link.workload, link.kind.tally(link.memory)
    judgement = own.judgements[workload.uid]
    verdicts = (judgement.available, judgement.progressing, judgement.degraded)
    lags = link.policy.reconcile_deadline < math.inf and workload.unobserved_since is not None
    likeness = Likeness(
        stand_ins.of(link.matched) if stand_ins else link.matched,
        tuple([(verdict.holds, verdict.reason, verdict.noteworthy) for verdict in verdicts]),
        tally.installing,
        own.has_running_clock,
        own.pods_pending,
        workload.uid if lags else "",
    )
    kept.place(link, likeness, judgement, tally, due)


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
