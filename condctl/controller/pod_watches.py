"""Pod watches, each for one unhealthy workload and only while it is unhealthy."""

import asyncio
import time
from collections.abc import Callable, Collection
from functools import partial

from condctl.controller.runtime import Runtime, TargetKey
from condctl.core.judge.evidence import PodList
from condctl.core.model.pods import Pod, read_pod
from condctl.core.model.resources import PODS
from condctl.core.model.workloads import Workload
from condctl.core.select.scopes import Scope
from condctl.kube.errors import ApiError, Expired, Forbidden
from condctl.kube.informer import Informer
from condctl.telemetry.logs import log

# When a whole cluster is failing, condctl must not add a connection for every workload.
MOST_WATCHES = 50
_LIST_INTERVAL = 60.0
# This is longer than the longest backoff, so that pods are read again after an outage before a
# clock runs out without them.
_PATIENCE = 15.0


class PodWatch:
    def __init__(
        self, runtime: Runtime, workload: Workload, live: bool, report: Callable[[ApiError], None]
    ) -> None:
        self.users: set[TargetKey] = set()
        self.live = live
        self._runtime, self._report = runtime, report
        self._forbidden = False
        self._wanted_since: float | None = None
        self._task: asyncio.Task[None] | None = None
        scope = Scope(workload.namespace, selector=workload.pod_selector())
        self._informer: Informer[Pod] = Informer(
            runtime.client, runtime.metrics, PODS, scope, read_pod, self
        )

    def start(self) -> None:
        informer = self._informer
        polling = partial(informer.run_without_watch, interval=_LIST_INTERVAL)
        self._task = self._runtime.supervisor.start(
            f"watch of {informer}", informer.run if self.live else polling
        )

    def stop(self) -> None:
        if self._task:
            self._task.cancel()

    def read(self) -> PodList:
        freshness = self._informer.freshness
        if freshness.current:
            return PodList(list(self._informer.items.values()), freshness.lag())
        self._wanted_since = self._wanted_since or time.monotonic()
        patient = time.monotonic() - self._wanted_since < _PATIENCE
        return PodList(pending=patient and not self._forbidden)

    def confirm(self, within: float) -> None:
        if self._informer.freshness.lag() > within:
            self._informer.confirm()

    def renew_patience(self) -> None:
        self._wanted_since = None

    def changed(self, old: Pod | None, new: Pod | None) -> None:
        self._wake()

    def synced(self) -> None:
        self._forbidden = False
        self.renew_patience()
        self._wake()

    def interrupted(self, error: ApiError | None) -> None:
        if error and not isinstance(error, Expired):
            self._forbidden = isinstance(error, Forbidden)
            self._report(error)
            self._wake()

    def _wake(self) -> None:
        for key in self.users:
            self._runtime.queue.add(key)


class PodWatches:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._by_workload: dict[str, PodWatch] = {}
        self._by_target: dict[TargetKey, set[str]] = {}
        self._live = 0
        self._told_forbidden = False

    def follow(self, key: TargetKey, workload: Workload) -> PodWatch:
        if (watch := self._by_workload.get(workload.uid)) is None:
            watch = PodWatch(self._runtime, workload, self._live < MOST_WATCHES, self._report)
            self._by_workload[workload.uid] = watch
            self._live += watch.live
            watch.start()
        watch.users.add(key)
        self._by_target.setdefault(key, set()).add(workload.uid)
        return watch

    def keep_only(self, key: TargetKey, uids: Collection[str]) -> None:
        """Stop following the pods of this target's other workloads."""
        followed = self._by_target.pop(key, None)
        if not followed:
            return
        for uid in followed.difference(uids):
            watch = self._by_workload[uid]
            watch.users.remove(key)
            if not watch.users:
                self._live -= watch.live
                self._by_workload.pop(uid).stop()
        if kept := followed.intersection(uids):
            self._by_target[key] = kept

    def confirm(self, workload: Workload, within: float) -> None:
        if watch := self._by_workload.get(workload.uid):
            watch.confirm(within)

    def renew_patience(self, key: TargetKey) -> None:
        for uid in self._by_target.get(key, ()):
            self._by_workload[uid].renew_patience()

    def _report(self, error: ApiError) -> None:
        forbidden = isinstance(error, Forbidden)
        if not (forbidden and self._told_forbidden):
            log.warning("cannot read pods; judging by workload status alone", error=str(error))
        self._told_forbidden |= forbidden
