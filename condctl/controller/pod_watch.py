"""One watch of pods, with the pods filed by their controller."""

import asyncio
import math
import time
from collections.abc import Callable

from condctl.controller.runtime import Runtime
from condctl.core.judge.evidence import PodList
from condctl.core.model.pods import Pod, read_pod
from condctl.core.model.resources import PODS
from condctl.core.select.scopes import Scope
from condctl.kube.errors import ApiError, Expired, Forbidden
from condctl.kube.informer import Informer

# This is longer than the longest backoff, so that pods are read again after an outage before a
# clock runs out without them.
_PATIENCE = 15.0

# A namespace, and the controller of some pods in it.
Owner = tuple[str, str]


def _owner_of(pod: Pod) -> list[Owner]:
    return [(pod.namespace, pod.controller)]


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
        self._failing_since: float | None = None
        self._task: asyncio.Task[None] | None = None

    def start(self) -> None:
        self._task = self._runtime.supervisor.start(f"watch of {self.informer}", self.informer.run)

    def stop(self) -> None:
        if self._task:
            self._task.cancel()

    def read(self, owner: Owner) -> PodList:
        if self.freshness.current:
            return PodList(self.informer.store.by_index(_owner_of, owner), self.freshness.lag())
        # A first list that is merely slow is waited for, because judging without it raises alarms.
        if self.informer.failures and self._failing_since is None:
            self._failing_since = time.monotonic()
        left = math.inf
        if self._failing_since is not None:
            left = self._failing_since + _PATIENCE - time.monotonic()
        return PodList(pending=left > 0 and not self.forbidden, patience=left)

    def renew_patience(self) -> None:
        self._failing_since = None

    def changed(self, old: Pod | None, new: Pod | None) -> None:
        for pod in filter(None, (old, new)):
            self._on_change(*_owner_of(pod))

    def synced(self) -> None:
        self.forbidden, self._failing_since = False, None
        self._on_state(self, None)

    def interrupted(self, error: ApiError | None) -> None:
        if error and not isinstance(error, Expired):
            self.forbidden = isinstance(error, Forbidden)
            self._on_state(self, error)
