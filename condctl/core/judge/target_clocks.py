"""The clocks that do not depend on a workload's kind: unavailableAfter and reconcileDeadline."""

import math
from collections.abc import Iterable

from msgspec.structs import replace

from condctl.core.judge.evidence import Evidence
from condctl.core.judge.result import THE_TARGET, Assessment, Subject
from condctl.core.judge.tracker import SpecLag, Tracker
from condctl.core.model import messages
from condctl.core.model.clocks import Clock
from condctl.core.model.conditions import Reason
from condctl.core.model.verdicts import Verdict
from condctl.core.select.queries import Query


def bridge_gap(tracker: Tracker, evidence: Evidence, result: Assessment) -> None:
    """Keep Available True through a short gap.

    The clock is the target's, so that it lasts while a workload is deleted and made again.
    """
    before, tracker.gap = tracker.gap, None
    down = {
        subject: judgement
        for subject, judgement in result.judgements.items()
        if judgement.available.holds is False and not judgement.optional
    }
    no_gap = (
        j.degraded.holds or j.available.reason is Reason.SCALED_TO_ZERO for j in down.values()
    )
    if down and tracker.was_available and not any(no_gap):
        limit = min(_query(tracker, subject).entry.policy.unavailable_after for subject in down)
        at = evidence.moment(None)
        gap = before or Clock(at.now)
        if at.now < gap.since + limit:
            tracker.gap = gap
            result.add_deadline(THE_TARGET, gap.deadline(limit, Reason.NO_PODS_AVAILABLE), at, None)
            for subject, judgement in down.items():
                message = messages.clause(judgement.label, messages.IS_IN_A_GAP)
                bridged = Verdict(True, Reason.AS_EXPECTED, message, noteworthy=True)
                result.judgements[subject] = replace(judgement, available=bridged)
    tracker.changed |= tracker.gap != before


def lagging(
    tracker: Tracker, among: Iterable[Subject]
) -> dict[str, tuple[int, float, Query | None]]:
    """The generation that each is stuck at, its deadline, and its source, where it has one."""
    target, acted_on = tracker.target, tracker.target.acted_on
    found: dict[str, tuple[int, float, Query | None]] = {}
    policies = (query.entry.policy for query in tracker.queries)
    limit = min((policy.reconcile_deadline for policy in policies), default=0.0)
    # Without the subresource every status write raises the generation, so it always lags.
    timed = tracker.has_subresource and 0 < limit < math.inf
    if timed and acted_on is not None and acted_on < target.generation:
        found[THE_TARGET] = (acted_on, limit, None)
    return found | {
        uid: (seen, link.policy.reconcile_deadline, link.query)
        for uid in among
        if isinstance(uid, str)
        and (link := tracker.links[uid]).policy.reconcile_deadline < math.inf
        and (seen := link.workload.unobserved_since) is not None
    }


def follow_lags(tracker: Tracker, evidence: Evidence, result: Assessment) -> bool:
    """Degrade each workload whose controller lags, and say whether the operator itself does."""
    before, lags = tracker.spec_lags or {}, {}
    for subject, (generation, limit, source) in lagging(tracker, result.judgements).items():
        at, lag = evidence.moment(source), before.get(subject)
        # One that is behind but still advancing is busy, and not stuck.
        clock = lag.clock if lag and lag.generation == generation else Clock(at.now)
        deadline = clock.deadline(limit, Reason.SPEC_NOT_OBSERVED)
        if clock.expired or deadline.at <= at.known:
            clock = clock.run_out()
            if (judgement := result.judgements.get(subject)) and not judgement.degraded.holds:
                fault = Verdict.about(judgement.label, True, Reason.SPEC_NOT_OBSERVED)
                result.judgements[subject] = replace(judgement, degraded=fault)
        else:
            result.add_deadline(subject, deadline, at, source)
        lags[subject] = SpecLag(generation, clock)
    tracker.changed |= lags != before
    tracker.spec_lags = lags or None
    return THE_TARGET in lags and lags[THE_TARGET].clock.expired


def _query(tracker: Tracker, subject: Subject) -> Query:
    return subject if isinstance(subject, Query) else tracker.links[subject].query
