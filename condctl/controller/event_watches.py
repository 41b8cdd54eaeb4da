"""Watches of pod Events, open only while some pod has a fault that only an Event can name."""

import asyncio
import time
from collections.abc import Callable, Collection, Sequence

from condctl.controller.runtime import Runtime
from condctl.core.model.names import ALL_NAMESPACES
from condctl.core.model.pod_events import SELECTOR, PodEvent, read_pod_event, with_events
from condctl.core.model.pods import Pod
from condctl.core.model.resources import EVENTS
from condctl.core.select.scopes import Scope
from condctl.kube.errors import ApiError, Forbidden
from condctl.kube.informer import Informer
from condctl.telemetry.logs import log

# With more namespaces than this, one watch takes the whole cluster, if condctl has that right.
MOST_NAMESPACES = 8
# A first list is waited for this long, so that a message is not written twice.
_PATIENCE, _LOOK_AGAIN = 2.0, 1.0
_FORBIDDEN_FOR = 300.0


def _pod_of(event: PodEvent) -> list[str]:
    return [event.pod] if event.words else []


class _EventWatch:
    def __init__(self, runtime: Runtime, namespace: str, on_change: Callable[[str], None]) -> None:
        scope = Scope(namespace, fields=SELECTOR)
        self.informer: Informer[PodEvent] = Informer(
            runtime.client, runtime.metrics, EVENTS, scope, read_pod_event, self, exempt=True
        )
        self.opened_at, self.refusal = time.monotonic(), ""
        self.task: asyncio.Task[None] | None = None
        self._on_change = on_change

    def changed(self, old: PodEvent | None, new: PodEvent | None) -> None:
        if new and new.words and (old is None or old.words != new.words):
            self._on_change(new.pod)

    def synced(self) -> None:
        pass

    def interrupted(self, error: ApiError | None) -> None:
        if isinstance(error, Forbidden) and self.task:
            self.refusal = str(error)
            self.task.cancel()


class EventWatches:
    def __init__(self, runtime: Runtime, on_change: Callable[[str], None]) -> None:
        """`on_change` is given the uid of a pod."""
        self._runtime, self._on_change = runtime, on_change
        self._watches: dict[str, _EventWatch] = {}
        self._told_forbidden = False

    def explain(self, namespace: str, pods: Sequence[Pod]) -> tuple[list[Pod], float]:
        """The pods with what their Events add, and in how many seconds to look for those again."""
        wide = self._watches.get(ALL_NAMESPACES)
        crowded = wide or len(self._watches) >= MOST_NAMESPACES
        if namespace not in self._watches and crowded and not (wide and wide.refusal):
            namespace = ALL_NAMESPACES
        watch = self._open(namespace)
        if watch.refusal and not self._told_forbidden and namespace != ALL_NAMESPACES:
            self._told_forbidden = True
            log.info("cannot read Events; some causes will say less", error=watch.refusal)
        young = time.monotonic() - watch.opened_at < _PATIENCE
        pending = young and not (watch.informer.freshness.current or watch.informer.failures)
        explained = [with_events(p, watch.informer.store.by_index(_pod_of, p.uid)) for p in pods]
        return explained, _LOOK_AGAIN if pending else 0.0

    def keep_only(self, namespaces: Collection[str]) -> None:
        needs_wide = not self._watches.keys() >= set(namespaces)
        for namespace, watch in list(self._watches.items()):
            if watch.refusal:
                # It is kept as a note, so that the server is not asked at each fault.
                keep = time.monotonic() - watch.opened_at < _FORBIDDEN_FOR
            else:
                keep = needs_wide if namespace == ALL_NAMESPACES else namespace in namespaces
            if not keep and (task := self._watches.pop(namespace).task):
                task.cancel()

    def _open(self, namespace: str) -> _EventWatch:
        if namespace not in self._watches:
            watch = self._watches[namespace] = _EventWatch(
                self._runtime, namespace, self._on_change
            )
            watch.task = self._runtime.supervisor.start(
                f"watch of {watch.informer}", watch.informer.run
            )
        return self._watches[namespace]
