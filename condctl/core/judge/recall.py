"""Gives a tracker its past: from the checkpoint where there is one, else from the conditions."""

from enum import StrEnum

import msgspec
from msgspec.structs import replace

from condctl.core.judge.evidence import Evidence
from condctl.core.judge.history import History
from condctl.core.judge.record import TargetRecord, decode_record, query_key, workload_key
from condctl.core.judge.target_clocks import lagging
from condctl.core.judge.tracker import Hold, SpecLag, Tracker, first_queries
from condctl.core.judge.whole import Roster
from condctl.core.model.clocks import ROUNDING, Clock
from condctl.core.model.conditions import Reason
from condctl.core.select.queries import Query

# A record follows each transition within seconds. This also allows for two nodes' clocks to differ.
_LONGEST_DELAY = 120.0
# This stands for a start that is unknown.
_LONG_AGO = 1e9
_NO_RECORD = TargetRecord({})


class Flaw(StrEnum):
    """Why a checkpoint, or a record in it, is not used."""

    MISSING = "missing"
    FORBIDDEN = "forbidden"
    UNREACHABLE = "unreachable"
    DAMAGED = "damaged"
    TOO_OLD = "too_old"
    TOO_NEW = "too_new"
    FULL = "full"


def begin(
    tracker: Tracker, history: History, evidence: Evidence, saved: tuple[float, bytes] | None = None
) -> Flaw | None:
    """Call once the tracker has seen all of its workloads. `saved` is a record, with its time."""
    flaw = None
    if saved and history.published_at > saved[0] + _LONGEST_DELAY:
        # An instance that kept no checkpoint has judged the target since.
        flaw = Flaw.TOO_OLD
    elif saved:
        try:
            _begin(tracker, history, evidence, saved[0], decode_record(saved[1]))
        except msgspec.DecodeError:
            flaw = Flaw.DAMAGED
        else:
            return None
    _begin(tracker, history, evidence, 0.0, _NO_RECORD)
    return flaw


def follow_leader(tracker: Tracker, history: History) -> None:
    """Agree with the faults that another replica has published."""
    alone = len(tracker.links) + len(tracker.missing) == 1
    for link in tracker.links.values() if history.has_fault else ():
        prior = history.about(tracker.label(link.workload), alone=alone)
        before, link.memory = link.memory, link.kind.accept_fault(link.memory, prior)
        tracker.changed |= link.memory != before
    for query, clock in tracker.missing.items():
        if not clock.expired and _was_missing(tracker, query, history):
            tracker.missing[query], tracker.changed = clock.run_out(), True
    _take_over_lags(tracker, history, _NO_RECORD)
    if tracker.whole:
        tracker.whole.published_fault = history.fault


def _begin(
    tracker: Tracker, history: History, evidence: Evidence, saved_at: float, record: TargetRecord
) -> None:
    links, unmatched = tracker.links, tracker.unmatched()
    alone = len(links) + len(unmatched) == 1
    suspects = [uid for uid, link in links.items() if not link.kind.is_settled(link.workload)]
    for uid, link in links.items():
        at = evidence.moment(link.query)
        label = tracker.label(link.workload)
        prior = history.about(label, alone=alone, only_suspect=suspects == [uid])
        if link.query.entry.pool:
            # A member's first rollout is published as scaling, which must not end that rollout.
            prior = replace(
                prior,
                no_rollouts=False,
                progressing=None if prior.progressing is Reason.SCALING else prior.progressing,
            )
        if (saved := record.workloads.get(workload_key(uid))) is None:
            link.memory = link.kind.first_sight(link.workload, prior, link.policy, at)
        else:
            gap = max(0.0, at.wall - saved_at)
            link.memory = link.kind.restore(saved, gap, link.workload, prior, link.policy, at)
    for query in unmatched:
        # It has no pods to ask. That it was missing then and is missing now is all the proof.
        at = evidence.moment(query)
        if (stopped := record.missing.get(query_key(query))) is not None:
            clock = stopped.resumed(min(at.now, at.reading_at(saved_at)))
        else:
            since = history.missing_since(query.label(tracker.target.namespace))
            # Its start is unknown, unless Available says since when it has been missing.
            proof = None if since is None else at.reading_at(since + ROUNDING)
            clock = Clock(at.now).with_gap(_LONG_AGO).proved_since(proof)
        tracker.missing[query] = clock.run_out() if _was_missing(tracker, query, history) else clock
    _resume_target_clocks(tracker, history, evidence, saved_at, record)
    _resume_whole(tracker, history, evidence, saved_at, record)
    if record is _NO_RECORD:
        tracker.holds = {name: Hold(v) for name, v in history.anonymous().items()} or None
    tracker.begun = True


def _resume_target_clocks(
    tracker: Tracker, history: History, evidence: Evidence, saved_at: float, record: TargetRecord
) -> None:
    tracker.was_available = history.is_available
    if record.gap:
        # A gap that was open then and is open now has not been shown to have closed.
        at = evidence.moment(None)
        tracker.gap = record.gap.resumed(min(at.now, at.reading_at(saved_at)))
    lags = {}
    for subject, (generation, _, source) in lagging(tracker, tracker.links).items():
        now = evidence.moment(source).now
        stuck_at, stopped = record.spec_lags.get(workload_key(subject), (None, None))
        if stopped:
            clock = stopped.resumed(now) if stuck_at == generation else Clock(now)
        else:
            clock = Clock(now).with_gap(_LONG_AGO)
        lags[subject] = SpecLag(generation, clock)
    tracker.spec_lags = lags or None
    _take_over_lags(tracker, history, unless_moved=record)


def _resume_whole(
    tracker: Tracker, history: History, evidence: Evidence, saved_at: float, record: TargetRecord
) -> None:
    entries = [query.entry for query in tracker.queries]
    if not (
        tracker.whole or tracker.rule.include or any(e.pool or e.helm_release for e in entries)
    ):
        return
    whole, at = tracker.more(), evidence.moment(None)
    # What was wrong then and is wrong now has not been shown to have been right in between.
    resumed_at = min(at.now, at.reading_at(saved_at))
    whole.timers = {key: clock.resumed(resumed_at) for key, clock in record.timers.items()}
    whole.published_fault, whole.established = history.fault, frozenset(record.established_pools)
    if record is _NO_RECORD and not history.is_rolling_out:
        settled = {
            id(link.query.entry)
            for link in tracker.links.values()
            if not link.kind.tally(link.memory).installing
        }
        pools = (
            q for q in first_queries(tracker.queries) if q.entry.pool and id(q.entry) in settled
        )
        whole.established = frozenset(map(query_key, pools))
    if roster := record.roster:
        # Any upgrade since the record was made may be what removed a workload.
        here = {tracker.label(link.workload) for link in tracker.links.values()}
        gone = dict.fromkeys(roster.present.keys() - here, saved_at)
        upgraded = any(
            roster.present.get(tracker.label(link.workload))
            != link.kind.tally(link.memory).template
            for link in tracker.links.values()
            if link.query.entry.helm_release and not (link.optional or link.query.entry.pool)
        )
        present = {label: template for label, template in roster.present.items() if label in here}
        whole.roster = replace(
            roster, present=present, vanished=({} if upgraded else gone) | roster.vanished
        )
    elif any(entry.helm_release for entry in entries):
        named = {query.label(tracker.target.namespace) for query in tracker.queries}
        missing = (label for label in history.missing_by_name() if label not in named)
        whole.roster = Roster(
            vanished={label: history.missing_since(label) or at.wall for label in missing}
        )
    whole.leads_on |= bool(whole.roster and whole.roster.vanished)


def _take_over_lags(tracker: Tracker, history: History, unless_moved: TargetRecord) -> None:
    lags = tracker.spec_lags or {}
    for subject, lag in lags.items():
        link = tracker.links.get(subject)
        label = tracker.label(link.workload) if link else None
        stuck_at, _ = unless_moved.spec_lags.get(workload_key(subject), (lag.generation, None))
        if stuck_at == lag.generation and history.says_lagging(label):
            tracker.changed |= not lag.clock.expired
            lags[subject] = SpecLag(stuck_at, lag.clock.run_out())


def _was_missing(tracker: Tracker, query: Query, history: History) -> bool:
    label, sole = query.label(tracker.target.namespace), len(tracker.unmatched()) == 1
    return history.about(label, only_suspect=sole).fault_reason is Reason.WORKLOAD_MISSING
