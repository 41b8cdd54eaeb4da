"""A few shared pod watches, which widen as faults spread and close when they are over."""

import asyncio
import math
import time
from collections import Counter
from collections.abc import Collection

from msgspec.structs import replace

from condctl.controller.event_watches import EventWatches
from condctl.controller.pod_watch import Owner, PodWatch
from condctl.controller.runtime import Runtime, TargetKey
from condctl.core.judge.evidence import PodList
from condctl.core.model.names import ALL_NAMESPACES
from condctl.core.model.pod_events import needs_events
from condctl.core.model.pods import Pod
from condctl.core.model.workloads import Workload
from condctl.core.select.scopes import MOST_NAMESPACES, MOST_PER_NAMESPACE, Scope
from condctl.kube.errors import ApiError
from condctl.kube.informer import Informer
from condctl.telemetry.health import Pulse
from condctl.telemetry.logs import log

# A workload counts as at fault for this much longer, so that a drain, which moves from one to the
# next, is served by one wide watch and not by a new list for each.
LINGER = 20.0

# An API server that is starting can refuse what it will soon allow.
_ASK_AGAIN_AFTER = 60.0

_EVERYWHERE = Scope(ALL_NAMESPACES)


class _Followed:
    __slots__ = ("_scope", "idle_since", "needs_events", "targets", "workload")

    def __init__(self, workload: Workload) -> None:
        self.workload = workload
        self._scope: Scope | None = None
        # Each target that follows it, with the uid of the workload as that target knows it.
        self.targets: dict[TargetKey, str] = {}
        self.idle_since = 0.0
        self.needs_events = False

    def renew(self, workload: Workload) -> None:
        """A workload that was made again under the same name may have another selector."""
        if workload.selector_json != self.workload.selector_json:
            self._scope = None
        self.workload = workload

    @property
    def scope(self) -> Scope:
        """It is made on demand, because the workloads under a wide watch never need it."""
        if self._scope is None:
            self._scope = Scope(self.workload.namespace, selector=self.workload.pod_selector())
        return self._scope


class PodWatches:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._watches: dict[Scope, PodWatch] = {}
        self._followed: dict[Owner, _Followed] = {}
        # Those that have had a watch to themselves.
        self._narrow: set[Owner] = set()
        self._per_namespace: Counter[str] = Counter()
        self._by_target: dict[TargetKey, dict[str, Owner]] = {}
        self._spanning_refused_at = -math.inf
        self._told_forbidden = False
        self._in_use = asyncio.Event()
        self._events = EventWatches(runtime, self._event_seen)

    def follow(self, key: TargetKey, workload: Workload) -> PodList:
        owner = (workload.namespace, workload.pod_controller)
        if owner not in self._followed:
            self._per_namespace[workload.namespace] += 1
            self._followed[owner] = _Followed(workload)
            self._in_use.set()
        self._followed[owner].renew(workload)
        self._followed[owner].targets[key] = workload.uid
        self._by_target.setdefault(key, {})[workload.uid] = owner
        listed = self._watch_for(owner).read(owner)
        if not (listed.pods and needs_events(listed.pods)):
            return listed
        self._followed[owner].needs_events = True
        pods, patience = self._events.explain(workload.namespace, listed.pods)
        return replace(listed, pods=pods, pending=patience > 0, patience=patience)

    def keep_only(self, key: TargetKey, uids: Collection[str]) -> None:
        """Stop following the pods of the target's other workloads."""
        if not (own := self._by_target.get(key)):
            return
        for uid in own.keys() - uids:
            followed = self._followed.get(own.pop(uid))
            if followed and followed.targets.get(key) == uid:
                del followed.targets[key]
                followed.idle_since = time.monotonic()
        if not own:
            del self._by_target[key]

    def informers(self, key: TargetKey, uid: str) -> list[Informer[Pod]]:
        """The one that has this workload's pods, if they are followed."""
        owner = self._by_target.get(key, {}).get(uid)
        return [self._watch_for(owner).informer] if owner else []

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
        self._narrow &= self._followed.keys()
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
            closed = self._watches.pop(scope)
            closed.stop()
            # Whoever was waiting for its first list must turn to the watch that has taken over.
            if not closed.freshness.current:
                self._watch_changed(closed, None)

    def _fitting_scope(self, owner: Owner) -> Scope:
        may_span = time.monotonic() - self._spanning_refused_at > _ASK_AGAIN_AFTER
        if len(self._per_namespace) > MOST_NAMESPACES and may_span:
            return _EVERYWHERE
        if self._per_namespace[owner[0]] > MOST_PER_NAMESPACE:
            return Scope(owner[0])
        self._narrow.add(owner)
        return self._followed[owner].scope

    def _watch_for(self, owner: Owner) -> PodWatch:
        for scope in (_EVERYWHERE, Scope(owner[0])):
            if (watch := self._watches.get(scope)) and watch.freshness.current:
                return watch
        if owner in self._narrow:
            watch = self._watches.get(self._followed[owner].scope)
            if watch and watch.freshness.current:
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
        if error and watch.forbidden and watch.scope == _EVERYWHERE:
            self._spanning_refused_at = time.monotonic()
            self._watches.pop(watch.scope).stop()
        elif error and not (watch.forbidden and self._told_forbidden):
            self._told_forbidden |= watch.forbidden
            log.warning("cannot read pods; judging by workload status alone", error=str(error))
        for owner, followed in self._followed.items():
            is_near = watch.scope.namespace in (ALL_NAMESPACES, owner[0])
            if is_near and (
                not watch.scope.selector
                or (owner in self._narrow and watch.scope == followed.scope)
            ):
                self._wake(owner)
