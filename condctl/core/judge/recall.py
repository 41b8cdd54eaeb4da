"""Gives a tracker its past: from the checkpoint where there is one, else from the conditions.

A published reason that no record accounts for stands while a workload could still explain it. If
only one could, that workload takes it over. Otherwise the target holds it, and none is blamed.
What is missing or needed has no pods to prove its past, so each that fits the reason takes it over.
"""

from enum import StrEnum

import msgspec
from msgspec.structs import replace

from condctl.core.judge.evidence import Evidence
from condctl.core.judge.history import History
from condctl.core.judge.link import Link
from condctl.core.judge.record import TargetRecord, decode_record, query_key, workload_key
from condctl.core.judge.roster import unnamed_member
from condctl.core.judge.target_clocks import lagging
from condctl.core.judge.tracker import SpecLag, Tracker, first_queries
from condctl.core.judge.whole import Roster
from condctl.core.model.clocks import ROUNDING, Clock
from condctl.core.model.conditions import AVAILABLE, DEGRADED, PROGRESSING, Reason
from condctl.core.model.prior import Prior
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
            _Recall(tracker, history, evidence, saved[0], decode_record(saved[1])).apply()
        except msgspec.DecodeError:
            flaw = Flaw.DAMAGED
        else:
            return None
    _Recall(tracker, history, evidence, 0.0, _NO_RECORD).apply()
    return flaw


def follow_leader(tracker: Tracker, history: History) -> None:
    """Hold a fault that another replica has published, whose clocks may be ahead of these."""
    tracker.held = history.fault_verdicts() or None


class _Recall:
    def __init__(
        self,
        tracker: Tracker,
        history: History,
        evidence: Evidence,
        saved_at: float,
        record: TargetRecord,
    ) -> None:
        self._tracker, self._history, self._evidence = tracker, history, evidence
        self._saved_at, self._record = saved_at, record
        self._progressing = self._unrecorded(PROGRESSING, history.reason(PROGRESSING))
        self._fault = self._unrecorded(DEGRADED, history.fault)

    def apply(self) -> None:
        self._recall_workloads()
        self._recall_missing()
        self._recall_target_clocks()
        self._recall_whole()
        # What cannot be read is not given its part of the record, and may be what was at fault.
        if self._fault or any(map(self._evidence.is_unreadable, self._tracker.all_queries)):
            self._tracker.held = self._history.fault_verdicts() or None
        self._tracker.begun = True

    def _unrecorded(self, name: str, published: Reason | None) -> Reason | None:
        """A record is made after the conditions are published, so it can be behind them."""
        if self._record is _NO_RECORD:
            return published
        if self._record.reasons is None:
            is_behind = self._saved_at < (self._history.since(name) or 0.0)
        else:
            is_behind = self._record.reasons.get(name, Reason.AS_EXPECTED) != published
        return published if is_behind else None

    def _when_saved(self, query: Query | None) -> float:
        """The time of the record, on the clock of this query's source."""
        at = self._evidence.moment(query)
        return min(at.now, at.reading_at(self._saved_at))

    def _recall_workloads(self) -> None:
        tracker, prior = self._tracker, self._history.prior()
        links = list(tracker.links.values())
        if len(links) + len(tracker.unmatched()) == 1:
            suspects, prior = links, replace(prior, available=self._history.reason(AVAILABLE))
        else:
            suspects = [link for link in links if not link.kind.is_settled(link.workload)]
        may_be_recovering = self._fault is Reason.REPLICAS_UNAVAILABLE
        for link in links:
            self._remember(link, replace(prior, may_be_recovering=may_be_recovering))

        fault = self._fault if len(suspects) == 1 else None
        shown = (link.kind.judge("", link.memory, link.policy).progressing for link in links)
        if len(suspects) == 1 or all(v.reason is not self._progressing for v in shown):
            for link in suspects if self._progressing or fault else ():
                self._remember(link, replace(prior, progressing=self._progressing, fault=fault))

    def _remember(self, link: Link, prior: Prior) -> None:
        at = self._evidence.moment(link.query)
        if link.query.entry.pool:
            # A member's first rollout is published as scaling, which must not end that rollout.
            progressing = None if prior.progressing is Reason.SCALING else prior.progressing
            prior = replace(prior, no_rollouts=False, progressing=progressing)
        if (saved := self._record.workloads.get(workload_key(link.workload.uid))) is None:
            link.memory = link.kind.first_sight(link.workload, prior, link.policy, at)
        else:
            gap = max(0.0, at.wall - self._saved_at)
            link.memory = link.kind.restore(saved, gap, link.workload, prior, link.policy, at)

    def _recall_missing(self) -> None:
        for query in self._tracker.unmatched():
            # It has no pods to ask. That it was missing then and is missing now is all the proof.
            at, since = self._evidence.moment(query), self._history.missing_since
            if (stopped := self._record.missing.get(query_key(query))) is not None:
                clock = stopped.resumed(self._when_saved(query))
            elif self._record is _NO_RECORD and since is not None:
                clock = (
                    Clock(at.now).with_gap(_LONG_AGO).proved_since(at.reading_at(since + ROUNDING))
                )
            else:
                clock = Clock(at.now).with_gap(_LONG_AGO)
            is_overdue = self._fault is Reason.WORKLOAD_MISSING
            self._tracker.missing[query] = clock.run_out() if is_overdue else clock

    def _recall_target_clocks(self) -> None:
        tracker, record = self._tracker, self._record
        tracker.was_available = self._history.is_available
        if record.gap:
            # A gap that was open then and is open now has not been shown to have closed.
            tracker.gap = record.gap.resumed(self._when_saved(None))
        lags = {}
        for subject, (generation, _, source) in lagging(tracker, tracker.links).items():
            now = self._evidence.moment(source).now
            stuck_at, stopped = record.spec_lags.get(workload_key(subject), (None, None))
            if stopped:
                clock = stopped.resumed(now) if stuck_at == generation else Clock(now)
            else:
                clock = Clock(now).with_gap(_LONG_AGO)
            lags[subject] = SpecLag(generation, clock)
        tracker.spec_lags = lags or None

    def _recall_whole(self) -> None:
        tracker, record = self._tracker, self._record
        if not tracker.needs_whole:
            return
        whole = tracker.more()
        # What was wrong then and is wrong now has not been shown to have been right in between.
        resumed_at = self._when_saved(None)
        whole.timers = {key: clock.resumed(resumed_at) for key, clock in record.timers.items()}
        whole.published_fault, whole.established = self._fault, frozenset(record.established_pools)
        if record is _NO_RECORD and not self._history.is_rolling_out:
            settled = {
                id(link.query.entry)
                for link in tracker.links.values()
                if not link.kind.tally(link.memory).installing
            }
            pools = (
                q for q in first_queries(tracker.queries) if q.entry.pool and id(q.entry) in settled
            )
            whole.established = frozenset(map(query_key, pools))
        whole.roster = (
            self._recorded_roster(record.roster) if record.roster else self._published_roster()
        )
        whole.leads_on |= bool(whole.roster and whole.roster.vanished)

    def _recorded_roster(self, roster: Roster) -> Roster:
        # Any upgrade since the record was made may be what removed a workload.
        tracker = self._tracker
        here = {tracker.label(link.workload) for link in tracker.links.values()}
        gone = dict.fromkeys(roster.present.keys() - here, self._saved_at)
        upgraded = any(
            roster.present.get(tracker.label(link.workload))
            != link.kind.tally(link.memory).template
            for link in tracker.links.values()
            if link.query.entry.helm_release and not (link.optional or link.query.entry.pool)
        )
        present = {label: template for label, template in roster.present.items() if label in here}
        return replace(
            roster, present=present, vanished=({} if upgraded else gone) | roster.vanished
        )

    def _published_roster(self) -> Roster | None:
        """If every entry finds something, what is published as missing can only be a release's."""
        tracker, since = self._tracker, self._history.missing_since
        label = unnamed_member(tracker)
        if since is None or not label or tracker.missing:
            return None
        return Roster(vanished={label: since})
