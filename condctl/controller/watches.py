"""The long-lived watches, of targets and of workloads. Each is shared by the rules that need it."""

import asyncio
import time
from collections.abc import Callable
from enum import Enum, auto
from typing import Generic, Protocol, TypeVar

from msgspec import Raw

from condctl.controller.runtime import Runtime, TargetKey
from condctl.core.kinds.related import Purpose, Source
from condctl.core.kinds.table import KINDS
from condctl.core.model.resources import Resource, guess_resource
from condctl.core.model.targets import Target, TargetReader
from condctl.core.model.workloads import Workload
from condctl.core.select.index import Routes
from condctl.core.select.scopes import Scope
from condctl.core.select.store import Identified
from condctl.kube.discovery import resolve_source
from condctl.kube.errors import ApiError, Expired, Forbidden, NotFound
from condctl.kube.informer import Informer
from condctl.kube.pacing import backoff
from condctl.telemetry.health import Pulse
from condctl.telemetry.logs import log

T = TypeVar("T", bound=Identified)
# An API server that is starting can deny a kind for a moment.
ABSENCES_TO_BELIEVE = 5
# A right that condctl can do without is asked for again only this often.
_RETRY_OPTIONAL_AFTER = 60.0


class SourceState(Enum):
    SYNCED = auto()
    # It has not been listed yet, or its watch is down.
    STALE = auto()
    FORBIDDEN = auto()


class Listener(Protocol):
    def target_changed(
        self, watch: "TargetWatch", old: Target | None, new: Target | None
    ) -> None: ...

    def targets_synced(self, watch: "TargetWatch") -> None: ...

    def workload_changed(
        self, watch: "WorkloadWatch", old: Workload | None, new: Workload | None
    ) -> None: ...


class Watch(Generic[T]):
    def __init__(
        self,
        runtime: Runtime,
        resource: Resource,
        scope: Scope,
        read: Callable[[bytes | Raw], T],
        on_forbidden: Callable[[], None],
    ) -> None:
        self.scope, self.read = scope, read
        # Since when every attempt has been forbidden.
        self.forbidden_since: float | None = None
        self.informer: Informer[T] = Informer(
            runtime.client, runtime.metrics, resource, scope, read, self
        )
        self.freshness = self.informer.freshness
        self._runtime, self._on_forbidden = runtime, on_forbidden
        self._task: asyncio.Task[None] | None = None

    @property
    def forbidden(self) -> bool:
        return self.forbidden_since is not None

    @property
    def is_excused(self) -> bool:
        """Nothing that a verdict needs is unseen, even if it is not current."""
        return False

    @property
    def state(self) -> SourceState:
        if self.freshness.current or self.is_excused:
            return SourceState.SYNCED
        return SourceState.FORBIDDEN if self.forbidden else SourceState.STALE

    def start(self) -> None:
        self._task = self._runtime.supervisor.start(f"watch of {self.informer}", self._run)

    async def _run(self, pulse: Pulse) -> None:
        await self.informer.run(pulse)

    def stop(self) -> None:
        if self._task:
            self._task.cancel()

    def changed(self, old: T | None, new: T | None) -> None:
        raise NotImplementedError

    def synced(self) -> None:
        self.forbidden_since = None

    def interrupted(self, error: ApiError | None) -> None:
        if error and not isinstance(error, Expired) and not self._excuses(error):
            log.warning(
                "watch failed; its targets keep their conditions",
                watch=str(self.informer),
                error=str(error),
            )
        if not isinstance(error, Forbidden):
            self.forbidden_since = None
        elif self.forbidden_since is None:
            self.forbidden_since = time.monotonic()
            asyncio.get_running_loop().call_soon(self._on_forbidden)

    def _excuses(self, error: ApiError) -> bool:
        return False


class TargetWatch(Watch[Target]):
    def __init__(
        self,
        runtime: Runtime,
        resource: Resource,
        scope: Scope,
        read: TargetReader,
        listener: Listener,
        on_forbidden: Callable[[], None],
        doubt_schema: Callable[[], None],
    ) -> None:
        super().__init__(runtime, resource, scope, read, on_forbidden)
        self._listener, self._doubt_schema = listener, doubt_schema
        self._absences = 0

    def changed(self, old: Target | None, new: Target | None) -> None:
        self._listener.target_changed(self, old, new)

    def synced(self) -> None:
        super().synced()
        self._absences = 0
        self._listener.targets_synced(self)

    def interrupted(self, error: ApiError | None) -> None:
        super().interrupted(error)
        # The server ends a kind's watches when its CRD changes.
        self._doubt_schema()
        self._absences += isinstance(error, NotFound)
        if self._absences == ABSENCES_TO_BELIEVE:
            self.informer.forget_all()


class WorkloadWatch(Watch[Workload]):
    def __init__(
        self,
        runtime: Runtime,
        kind: str | Source,
        scope: Scope,
        listener: Listener,
        on_forbidden: Callable[[], None],
    ) -> None:
        if isinstance(kind, Source):
            resource = kind.known_resource or guess_resource(kind.ref)
            super().__init__(runtime, resource, scope, kind.read, on_forbidden)
        else:
            super().__init__(runtime, KINDS[kind].resource, scope, KINDS[kind].read, on_forbidden)
        self.kind = kind
        # Helm's records only add precision, so condctl need not have the right to them.
        self._is_optional = isinstance(kind, Source) and kind.purpose is Purpose.RELEASE
        self._absences = 0
        self.routes: Routes[TargetKey] = Routes(self.informer.store)
        self.ever_synced = False
        self._listener = listener

    @property
    def is_absent(self) -> bool:
        """Its CRD is not installed, so there is nothing of its kind."""
        return self._absences >= (ABSENCES_TO_BELIEVE if self.ever_synced else 1)

    @property
    def is_excused(self) -> bool:
        return self.is_absent or (self._is_optional and self.forbidden)

    async def _run(self, pulse: Pulse) -> None:
        # Nothing is read before the cluster has said what the kind is, or a Secret could be.
        while isinstance(self.kind, Source):
            try:
                self.informer.resource = await resolve_source(self._runtime.client, self.kind)
                break
            except ApiError as error:
                self.informer.failures += 1
                self.freshness.lose(str(error))
                self.interrupted(error)
                await asyncio.sleep(backoff(self.informer.failures))
        await self.informer.run(pulse)

    def changed(self, old: Workload | None, new: Workload | None) -> None:
        self._listener.workload_changed(self, old, new)

    def synced(self) -> None:
        super().synced()
        self.ever_synced, self._absences = True, 0
        self._wake_all()

    def interrupted(self, error: ApiError | None) -> None:
        before = self.forbidden, self.is_absent
        self._absences += isinstance(error, NotFound) and isinstance(self.kind, Source)
        super().interrupted(error)
        if self.is_absent and not before[1]:
            self.informer.forget_all()
        is_first = self.informer.failures == 1 and isinstance(self.kind, Source)
        if is_first or (self.forbidden, self.is_absent) != before:
            self._wake_all()

    def _excuses(self, error: ApiError) -> bool:
        if not isinstance(error, Forbidden) or not self._is_optional:
            return self.is_absent
        if not self.forbidden:
            log.info("doing without an optional right", watch=str(self.informer))
        error.retry_after = _RETRY_OPTIONAL_AFTER
        return True

    def _wake_all(self) -> None:
        for key in self.routes:
            self._runtime.queue.add(key, backlog=True)
