"""A few shared pod watches, which widen as faults spread and close when they are over."""

import asyncio
import time
from collections import Counter
from collections.abc import Callable, Collection

from msgspec.structs import replace

from condctl.controller.event_watches import EventWatches
from condctl.controller.runtime import Runtime, TargetKey
from condctl.core.judge.evidence import PodList
from condctl.core.model.names import ALL_NAMESPACES
from condctl.core.model.pod_events import needs_events
from condctl.core.model.pods import Pod, read_pod
from condctl.core.model.resources import PODS
from condctl.core.model.workloads import Workload
from condctl.core.select.scopes import Scope
from condctl.kube.errors import ApiError, Expired, Forbidden
from condctl.kube.informer import Informer
from condctl.telemetry.health import Pulse
from condctl.telemetry.logs import log

# With more workloads at fault in a namespace, one watch takes the whole namespace. With more such
# namespaces, one takes the whole cluster, if condctl has that right.
MOST_PER_NAMESPACE, MOST_NAMESPACES = 3, 8
# A workload counts as at fault for this much longer, so that a drain, which moves from one to the
# next, is served by one wide watch and not by a new list for each.
LINGER = 20.0
# This is longer than the longest backoff, so that pods are read again after an outage before a
# clock runs out without them.
_PATIENCE = 15.0

# A namespace, and the controller of some pods in it.
Owner = tuple[str, str]
_EVERYWHERE = Scope(ALL_NAMESPACES)


class PodWatch:
    def __init__(
        self,
        runtime: Runtime,
        scope: Scope,
        on_change: Callable[[Owner], None],
        on_state: Callable[["PodWatch", ApiError | None], None],
    ) -> None:
        self.scope, self.forbidden = scope, False
        self.informer: Informer[Pod] = Informer(
            runtime.client, runtime.metrics, PODS, scope, read_pod, self, exempt=True
        )
        self.freshness = self.informer.freshness
        self._runtime, self._on_change, self._on_state = runtime, on_change, on_state
        self._by_owner: dict[Owner, dict[str, Pod]] = {}
        self._failing_since: float | None = None
        self._task: asyncio.Task[None] | None = None

    def start(self) -> None:
        self._task = self._runtime.supervisor.start(f"watch of {self.informer}", self.informer.run)

    def stop(self) -> None:
        if self._task:
            self._task.cancel()

    def read(self, owner: Owner) -> PodList:
        if self.freshness.current:
            return PodList(list(self._by_owner.get(owner, {}).values()), self.freshness.lag())
        # A first list that is merely slow is waited for, because judging without it raises alarms.
        if self.informer.failures and self._failing_since is None:
            self._failing_since = time.monotonic()
        patient = time.monotonic() - (self._failing_since or time.monotonic()) < _PATIENCE
        return PodList(pending=patient and not self.forbidden)

    def renew_patience(self) -> None:
        self._failing_since = None

    def changed(self, old: Pod | None, new: Pod | None) -> None:
        if old:
            owner = (old.namespace, old.controller)
            pods = self._by_owner.get(owner, {})
            pods.pop(old.uid, None)
            if not pods:
                self._by_owner.pop(owner, None)
            self._on_change(owner)
        if new:
            owner = (new.namespace, new.controller)
            self._by_owner.setdefault(owner, {})[new.uid] = new
            self._on_change(owner)

    def synced(self) -> None:
        self.forbidden, self._failing_since = False, None
        self._on_state(self, None)

    def interrupted(self, error: ApiError | None) -> None:
        if error and not isinstance(error, Expired):
            self.forbidden = isinstance(error, Forbidden)
            self._on_state(self, error)


class _Followed:
    def __init__(self, workload: Workload) -> None:
        self.scope = Scope(workload.namespace, selector=workload.pod_selector())
        self.targets: set[TargetKey] = set()
        self.idle_since = 0.0
        self.needs_events = False


class PodWatches:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._watches: dict[Scope, PodWatch] = {}
        self._followed: dict[Owner, _Followed] = {}
        self._per_namespace: Counter[str] = Counter()
        self._by_target: dict[TargetKey, dict[str, Owner]] = {}
        self._may_span_namespaces = True
        self._told_forbidden = False
        self._in_use = asyncio.Event()
        self._events = EventWatches(runtime, self._event_seen)

    def follow(self, key: TargetKey, workload: Workload) -> PodList:
        owner = (workload.namespace, workload.pod_controller)
        if owner not in self._followed:
            self._per_namespace[workload.namespace] += 1
            self._followed[owner] = _Followed(workload)
            self._in_use.set()
        elif workload.uid not in self._by_target.get(key, ()):
            # A workload that was made again under the same name may have another selector.
            self._followed[owner].scope = _Followed(workload).scope
        self._followed[owner].targets.add(key)
        self._by_target.setdefault(key, {})[workload.uid] = owner
        listed = self._watch_for(owner).read(owner)
        if not (listed.pods and needs_events(listed.pods)):
            return listed
        self._followed[owner].needs_events = True
        pods, pending = self._events.explain(workload.namespace, listed.pods)
        return replace(listed, pods=pods, pending=pending)

    def keep_only(self, key: TargetKey, uids: Collection[str]) -> None:
        """Stop following the pods of this target's other workloads."""
        if before := self._by_target.pop(key, None):
            kept = {uid: before[uid] for uid in uids if uid in before}
            for owner in set(before.values()) - set(kept.values()):
                self._followed[owner].targets.discard(key)
                self._followed[owner].idle_since = time.monotonic()
            if kept:
                self._by_target[key] = kept

    def confirm(self, key: TargetKey, uid: str, within: float) -> None:
        if owner := self._by_target.get(key, {}).get(uid):
            watch = self._watch_for(owner)
            if watch.freshness.lag() > within:
                watch.informer.confirm()

    def renew_patience(self, key: TargetKey) -> None:
        for owner in self._by_target.get(key, {}).values():
            self._watch_for(owner).renew_patience()

    async def run(self, pulse: Pulse) -> None:
        while True:
            await self._in_use.wait()
            await asyncio.sleep(LINGER / 4)
            self._tidy()
            if not self._watches:
                self._in_use.clear()

    def _tidy(self) -> None:
        """Forget the workloads that are well again, and fit the watches to those that are left."""
        now = time.monotonic()
        self._followed = {
            owner: followed
            for owner, followed in self._followed.items()
            if followed.targets or now - followed.idle_since < LINGER
        }
        self._per_namespace = Counter(namespace for namespace, _ in self._followed)
        self._events.keep_only(
            {o[0] for o, followed in self._followed.items() if followed.needs_events}
        )
        keep = set()
        for owner in self._followed:
            # The watch that is in use stays until the one that fits has its pods.
            fitting = self._open(self._fitting_scope(owner))
            keep.add(fitting.scope)
            if not fitting.freshness.current:
                keep.add(self._watch_for(owner).scope)
        for scope in self._watches.keys() - keep:
            self._watches.pop(scope).stop()

    def _fitting_scope(self, owner: Owner) -> Scope:
        if len(self._per_namespace) > MOST_NAMESPACES and self._may_span_namespaces:
            return _EVERYWHERE
        if self._per_namespace[owner[0]] > MOST_PER_NAMESPACE:
            return Scope(owner[0])
        return self._followed[owner].scope

    def _watch_for(self, owner: Owner) -> PodWatch:
        for scope in (_EVERYWHERE, Scope(owner[0]), self._followed[owner].scope):
            if (watch := self._watches.get(scope)) and watch.freshness.current:
                return watch
        return self._open(self._fitting_scope(owner))

    def _open(self, scope: Scope) -> PodWatch:
        if scope not in self._watches:
            self._watches[scope] = PodWatch(self._runtime, scope, self._wake, self._watch_changed)
            self._watches[scope].start()
        return self._watches[scope]

    def _wake(self, owner: Owner) -> None:
        for key in self._followed[owner].targets if owner in self._followed else ():
            self._runtime.queue.add(key)

    def _event_seen(self, uid: str) -> None:
        for watch in self._watches.values():
            if pod := watch.informer.items.get(uid):
                self._wake((pod.namespace, pod.controller))

    def _watch_changed(self, watch: PodWatch, error: ApiError | None) -> None:
        if watch.forbidden and watch.scope == _EVERYWHERE:
            self._may_span_namespaces = False
            self._watches.pop(watch.scope).stop()
        elif error and not (watch.forbidden and self._told_forbidden):
            self._told_forbidden |= watch.forbidden
            log.warning("cannot read pods; judging by workload status alone", error=str(error))
        for owner, followed in self._followed.items():
            if watch.scope.covers(followed.scope):
                self._wake(owner)
