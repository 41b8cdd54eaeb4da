"""Pod watches, each for one unhealthy workload and only while it is unhealthy."""

import time
from functools import partial

from condctl.controller.runtime import Runtime
from condctl.controller.state import TargetState
from condctl.core.kinds.pods import Pod, read_pod
from condctl.core.kinds.workloads import Workload
from condctl.core.model.resources import PODS
from condctl.core.select.scopes import Scope
from condctl.kube.errors import ApiError, Expired, Forbidden
from condctl.kube.informer import Informer
from condctl.telemetry.logs import log

# When a whole cluster is failing, condctl must not add a connection for every workload.
MOST_WATCHES = 50
_LIST_INTERVAL = 60.0
# Longer than the longest backoff, so that after an outage the pods get their say.
_PATIENCE = 15.0


class PodWatch:
    def __init__(
        self, owner: "PodWatches", runtime: Runtime, workload: Workload, live: bool
    ) -> None:
        self._owner, self._runtime = owner, runtime
        self.users: set[TargetState] = set()
        self.live = live
        self.loading = True
        self._forbidden = False
        self._wanted_since: float | None = None
        scope = Scope(workload.namespace, selector=workload.pod_selector())
        self.informer: Informer[Pod] = Informer(
            runtime.client, runtime.metrics, PODS, scope, read_pod, self
        )
        work = partial(self.informer.run_without_watch, interval=_LIST_INTERVAL)
        self.task = runtime.supervisor.start(
            f"watch of {self.informer}", self.informer.run if live else work
        )

    def pods(self) -> list[Pod] | None:
        return list(self.informer.items.values()) if self.informer.freshness.current else None

    def worth_waiting_for(self) -> bool:
        if self.informer.freshness.current or self._forbidden:
            return False
        self._wanted_since = self._wanted_since or time.monotonic()
        return time.monotonic() - self._wanted_since < _PATIENCE

    def renew_patience(self) -> None:
        self._wanted_since = None

    def changed(self, old: Pod | None, new: Pod | None) -> None:
        self._wake()

    def synced(self) -> None:
        self.loading = self._forbidden = False
        self.renew_patience()
        self._wake()

    def interrupted(self, error: ApiError | None) -> None:
        if error is None or isinstance(error, Expired):
            return
        self.loading, self._forbidden = False, isinstance(error, Forbidden)
        if not (self._forbidden and self._owner.told_forbidden):
            log.warning("cannot read pods; judging by workload status alone", error=str(error))
        self._owner.told_forbidden |= self._forbidden
        self._wake()

    def _wake(self) -> None:
        for state in self.users:
            self._runtime.queue.add(state)


class PodWatches:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._by_workload: dict[str, PodWatch] = {}
        self._by_target: dict[TargetState, dict[str, PodWatch]] = {}
        self._live = 0
        self.told_forbidden = False

    def of(self, state: TargetState) -> dict[str, PodWatch]:
        return self._by_target.get(state, {})

    def follow(self, state: TargetState, workloads: list[Workload]) -> dict[str, PodWatch]:
        """Make these the workloads whose pods this target follows."""
        before = self._by_target.pop(state, {})
        watches = {workload.uid: self._watch(workload) for workload in workloads}
        for watch in watches.values():
            watch.users.add(state)
        for uid in before.keys() - watches.keys():
            before[uid].users.remove(state)
            if not before[uid].users:
                self._live -= before[uid].live
                self._by_workload.pop(uid).task.cancel()
        if watches:
            self._by_target[state] = watches
        return watches

    def _watch(self, workload: Workload) -> PodWatch:
        if workload.uid not in self._by_workload:
            live = self._live < MOST_WATCHES
            self._by_workload[workload.uid] = PodWatch(self, self._runtime, workload, live)
            self._live += live
        return self._by_workload[workload.uid]
