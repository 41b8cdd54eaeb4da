"""The judge's evidence from one look, and the trackers that it fills."""

from collections.abc import Iterable, Sequence

from condctl.core.config.rules import Entry, Rule
from condctl.core.judge import recall
from condctl.core.judge.evidence import PodList
from condctl.core.judge.history import History
from condctl.core.judge.record import record_name
from condctl.core.judge.tracker import Tracker
from condctl.core.kinds.related import Source
from condctl.core.model.clocks import Moment
from condctl.core.model.pods import Pod
from condctl.core.model.resources import KindRef
from condctl.core.model.targets import Target
from condctl.core.model.workloads import Workload
from condctl.core.publish.ledger import Ledger
from condctl.core.select.queries import Query
from condctl.inspect.catalogue import Catalogue


class Snapshot:
    def __init__(self, taken: float) -> None:
        self.at = Moment(taken, taken)
        # By workload uid. None: they may not be read.
        self.pods_by_workload: dict[str, Sequence[Pod] | None] = {}
        self.unreadable: set[Source] = set()

    def moment(self, query: Query | None) -> Moment:
        return self.at

    def is_unreadable(self, query: Query) -> bool:
        return query.entry.source in self.unreadable

    def pods(self, workload: Workload, *, needed: bool) -> PodList:
        return PodList(self.pods_by_workload.get(workload.uid))

    def track(
        self,
        rule: Rule,
        target: Target,
        workloads: Iterable[Workload],
        *,
        has_subresource: bool = True,
        checkpoint: Ledger | None = None,
        inherits_deadline: bool = True,
    ) -> Tracker:
        """A published deadline may have been missed before a fix, so a gate does not inherit it."""
        tracker = Tracker(rule, target)
        things = workloads if isinstance(workloads, Catalogue) else list(workloads)
        tracker.has_subresource = has_subresource

        def past() -> History:
            return History.found_on(tracker.bearer, rule.prefix)

        is_new = True
        while is_new:
            for thing in (
                things.candidates(tracker.all_queries) if isinstance(things, Catalogue) else things
            ):
                if tracker.whole or not thing.source:
                    tracker.see(thing, self.at, past)
            is_new = tracker.requery()
        history = past() if inherits_deadline else past().without_deadline()
        recall.begin(
            tracker, history, self, checkpoint.claim(record_name(tracker)) if checkpoint else None
        )
        return tracker

    def track_alone(self, workload: Workload) -> Tracker:
        """A workload as its own target, under the default policy."""
        entry = Entry(workload.kind, workload.name)
        rule = Rule(KindRef(workload.kind), workload.namespace, workloads=(entry,))
        target = Target(workload.namespace, workload.name, workload.uid, "", 0, {})
        return self.track(rule, target, [workload])
