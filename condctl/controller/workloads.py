"""The workload watches, and the routing of their events to the targets that use them."""

import time
from collections.abc import Iterator, Sequence

from condctl.controller.runtime import Runtime
from condctl.controller.state import TargetState
from condctl.core.config.rules import Rule
from condctl.core.kinds.readers import READERS
from condctl.core.kinds.workloads import Workload
from condctl.core.model.names import ALL_NAMESPACES
from condctl.core.model.resources import WORKLOADS
from condctl.core.select.index import Index
from condctl.core.select.queries import Query
from condctl.core.select.scopes import Scope, workload_scopes
from condctl.kube.errors import ApiError, Expired
from condctl.kube.informer import Informer
from condctl.telemetry.logs import log


class WorkloadWatch:
    """One kind in one scope, shared by all targets."""

    def __init__(self, runtime: Runtime, kind: str, scope: Scope) -> None:
        self._runtime = runtime
        self.index: Index[TargetState] = Index()
        self.informer: Informer[Workload] = Informer(
            runtime.client, runtime.metrics, WORKLOADS[kind], scope, READERS[kind], self
        )
        self.task = runtime.supervisor.start(f"watch of {self.informer}", self.informer.run)
        self._ever_synced = False

    def show(self, state: TargetState, workload: Workload) -> bool:
        return state.see(workload, self.informer.freshness.now(), time.time(), state.published)

    def changed(self, old: Workload | None, new: Workload | None) -> None:
        for state in self.index.update(old, new):
            link = state.links.get(old.uid) if old else None
            rollout = link and link.memory.rollout
            matters = self.show(state, new) if new else old and state.links.pop(old.uid, None)
            if link and rollout and rollout.started is not None and not link.memory.rollout:
                elapsed = self.informer.freshness.now() - rollout.started
                self._runtime.metrics.rollout_duration.observe(elapsed)
            if matters:
                self._runtime.queue.add(state, backlog=not self._ever_synced)

    def synced(self) -> None:
        self._ever_synced = True
        for state in self.index.watchers():
            self._runtime.queue.add(state, backlog=True)

    def interrupted(self, error: ApiError | None) -> None:
        report_interruption(str(self.informer), error)


def report_interruption(watch: str, error: ApiError | None) -> None:
    if error and not isinstance(error, Expired):
        log.warning(
            "watch failed; its targets keep their conditions", watch=watch, error=str(error)
        )


class WorkloadWatches:
    def __init__(self, runtime: Runtime, rules: Sequence[Rule]) -> None:
        self._runtime = runtime
        self._scopes = {
            (kind, scope.namespace): scope
            for kind in WORKLOADS
            for scope in workload_scopes(rules, kind)
        }
        self._running: dict[tuple[str, str], WorkloadWatch] = {}
        # What the config names is watched from the start. An OperatorStatus brings its own kinds.
        self._permanent = {
            self._key(kind, scope.namespace)
            for kind in WORKLOADS
            for scope in workload_scopes([r for r in rules if not r.kind.is_operator_status], kind)
        }
        for key in sorted(self._permanent):
            self._watch(key)

    def __iter__(self) -> Iterator[WorkloadWatch]:
        return iter(self._running.values())

    def of(self, query: Query) -> WorkloadWatch:
        return self._watch(self._key(query.entry.kind, query.namespace))

    def attach(self, state: TargetState) -> None:
        """Show a target what its queries find. Workloads that it already has keep their memory."""
        found: dict[str, WorkloadWatch] = {}
        for query in state.queries:
            watch = self.of(query)
            cached = watch.informer.items
            found |= dict.fromkeys(watch.index.watch(query, state, cached.values()), watch)
        for uid in state.links.keys() - found.keys():
            del state.links[uid]
        for uid, watch in found.items():
            watch.show(state, watch.informer.items[uid])

    def detach(self, state: TargetState, queries: Sequence[Query]) -> None:
        for query in queries:
            key = self._key(query.entry.kind, query.namespace)
            watch = self._running[key]
            watch.index.unwatch(query, state)
            if not watch.index and key not in self._permanent:
                self._running.pop(key).task.cancel()

    def _key(self, kind: str, namespace: str) -> tuple[str, str]:
        return (
            (kind, ALL_NAMESPACES) if (kind, ALL_NAMESPACES) in self._scopes else (kind, namespace)
        )

    def _watch(self, key: tuple[str, str]) -> WorkloadWatch:
        if key not in self._running:
            self._running[key] = WorkloadWatch(self._runtime, key[0], self._scopes[key])
        return self._running[key]
