"""A rule that is in force, with its targets and everything that serving them takes."""

import math
import time
from collections.abc import Callable

from condctl.controller.tracked import Tracked
from condctl.controller.watches import SourceState, TargetWatch, WorkloadWatch
from condctl.controller.workload_watches import Sources, WorkloadWatches
from condctl.core.config.rules import Destination, Rule
from condctl.core.kinds.related import Purpose, Source
from condctl.core.model.clocks import Moment
from condctl.core.model.names import ALL_NAMESPACES
from condctl.core.model.resources import OPERATOR_STATUSES, Resource
from condctl.core.model.workloads import Workload
from condctl.core.publish.shape import Shape
from condctl.core.select.queries import Query
from condctl.core.select.related import related_scope
from condctl.core.select.scopes import Scope

# After an outage every watch is back within this time, so one that is not has a fault of its own.
_ALL_BACK_WITHIN = 15.0


class ServedRule:
    def __init__(
        self,
        rule: Rule,
        resource: Resource,
        target_watch: TargetWatch,
        sources: Sources,
        workloads: WorkloadWatches,
        doubt_schema: Callable[[], None],
    ) -> None:
        self.rule, self.name = rule, rule.selection
        self.resource, self.target_watch, self.sources = resource, target_watch, sources
        self.doubt_schema = doubt_schema
        self.shape = Shape()
        # Why the schema does not let this rule write.
        self.obstacle = ""
        # The server has been seen to prune status.versions.
        self.drops_versions = False
        # The other rules that would own one of this rule's conditions on the same object.
        self.neighbours: list[Rule] = []
        self.targets: dict[str, Tracked] = {}
        # How often in a row each target that is set aside has caused an unexpected error.
        self.set_aside: dict[str, int] = {}
        self._workloads = workloads

    @property
    def bearer(self) -> Resource:
        """The kind that its conditions are written to."""
        return OPERATOR_STATUSES if self.rule.to is Destination.COMPANION else self.resource

    def source(self, query: Query) -> WorkloadWatch:
        if related := query.entry.source:
            return self._workloads.get(related, related_scope(self.rule, query))
        scope = self.sources[self._source_key(query.kind, query.namespace)]
        return self._workloads.get(query.kind, scope)

    def unsynced(self, tracked: Tracked) -> list[tuple[Query, WorkloadWatch]]:
        """Whatever a target's verdict rests on that is not known to be current."""
        sources = ((query, self.source(query)) for query in tracked.all_queries)
        return [pair for pair in sources if pair[1].state is not SourceState.SYNCED]

    def watches(self) -> list[WorkloadWatch]:
        """Those that serve this rule, for its workloads or for anything else."""
        wanted = {(kind, scope) for (kind, _), scope in self.sources.items()}
        return [
            watch
            for watch in self._workloads
            if (watch.kind, watch.scope) in wanted
            or (
                isinstance(watch.kind, Source)
                and any(key.rule == self.name for key in watch.routes)
            )
        ]

    def reads(self, workload: Workload, scope: Scope) -> bool:
        """Two watches can overlap after a reload, and a rule takes each workload from just one."""
        key = self._source_key(workload.kind, workload.namespace)
        return workload.source is not None or self.sources.get(key) == scope

    def _source_key(self, kind: str, namespace: str) -> tuple[str, str]:
        everywhere = (kind, ALL_NAMESPACES)
        return everywhere if everywhere in self.sources else (kind, namespace)

    def seconds_until_judgeable(self, tracked: Tracked) -> float:
        """A target waits for each watch that is down, unless it has been forbidden for too long.

        Infinity: it waits for a watch to come back, which then queues it.
        """
        wait = 0.0 if self.target_watch.freshness.current else math.inf
        for query, source in self.unsynced(tracked):
            purpose = query.entry.source and query.entry.source.purpose
            if purpose not in (None, Purpose.OWNER, Purpose.COMPANION) and source.informer.failures:
                # What has no say in Available must not hold it up for long.
                down_for = min(source.freshness.down_for(), self.target_watch.freshness.up_for())
                wait = max(wait, _ALL_BACK_WITHIN - down_for)
                continue
            if source.forbidden_since is None:
                return math.inf
            if not tracked.history().is_unreadable:
                due = source.forbidden_since + query.entry.policy.degraded_after
                wait = max(wait, due - time.monotonic())
        return wait

    def clashing_rule(self, tracked: Tracked) -> Rule | None:
        """Another rule that selects this target for the same conditions."""
        return next((rule for rule in self.neighbours if rule.selects(tracked.target)), None)

    def moment(self, query: Query | None) -> Moment:
        freshness = (self.source(query) if query else self.target_watch).freshness
        return Moment(freshness.now(), time.time(), freshness.lag())

    def unroute(self, tracked: Tracked, queries: tuple[Query, ...]) -> None:
        """Stop routing what these queries find to this target."""
        for query in queries:
            routes = self.source(query).routes
            routes.remove(query, tracked.key)
            if not routes:
                self._workloads.prune_soon()
