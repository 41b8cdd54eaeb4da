"""A cache of one resource in one scope, kept current by list and watch.

list --> watch --+-- ended --> is storage still at this version? --> watch from it
  ^              +-- failed --> back off --> the same
  +--------------+-- version expired or went back, the server was away, or failed again and again
"""

import asyncio
import contextlib
import random
import time
from collections.abc import AsyncIterator, Callable
from typing import Generic, Protocol, TypeVar

import aiohttp
from msgspec import Raw

from condctl.core.model.metadata import is_earlier
from condctl.core.model.names import ALL_NAMESPACES
from condctl.core.model.resources import Resource
from condctl.core.select.scopes import Scope
from condctl.core.select.store import Identified
from condctl.kube.cache import Cache
from condctl.kube.client import Client, Lane
from condctl.kube.errors import ApiError, Expired, Unreachable
from condctl.kube.freshness import Freshness
from condctl.kube.listing import accepted, cached_version, pages, scope_query, stored_version
from condctl.kube.pacing import backoff
from condctl.telemetry.health import LONGEST_STEP, Pulse
from condctl.telemetry.logs import log
from condctl.telemetry.metrics import Metrics

# The server ends each watch on time, so one that stays open for longer has gone silent.
_WATCH_SECONDS, _SILENT_AFTER = (40, 50), 5
# A new watch first replays what was missed, and nothing marks the end of that but a pause.
_QUIET, _LONGEST_REPLAY = 0.15, 2.0
_SHORTEST_WATCH = 0.5
_RELIST_AFTER_FAILURES = 4
# etcd stores 1.5 MiB an object by default, and JSON escapes can make that six times as long.
_LONGEST_LINE = 64 * 2**20


T = TypeVar("T", bound=Identified)
T_contra = TypeVar("T_contra", contravariant=True)


class Handler(Protocol[T_contra]):
    def changed(self, old: T_contra | None, new: T_contra | None) -> None: ...

    def synced(self) -> None:
        """The cache is current, for the first time or again."""

    def interrupted(self, error: ApiError | None) -> None:
        """The watch failed or, with no error, the server ended it early."""


class Informer(Generic[T]):
    def __init__(
        self,
        client: Client,
        metrics: Metrics,
        resource: Resource,
        scope: Scope,
        read: Callable[[bytes | Raw], T],
        handler: Handler[T],
        *,
        exempt: bool = False,
    ) -> None:
        """An `exempt` informer is outside the request limits, and so makes no routine list."""
        self._exempt = exempt
        self.resource, self.scope = resource, scope
        self._cache = Cache(read, handler.changed, self._skipped)
        self.store, self.freshness = self._cache.store, Freshness()
        self.failures = 0
        self._client, self._metrics, self._handler = client, metrics, handler
        self._opened_at = self._last_data_at = 0.0
        self._limit: asyncio.Timeout | None = None
        self._settling: asyncio.TimerHandle | None = None
        self._confirming = False
        # etcd was found to be behind the watch, and the server's own cache may be ahead of it too.
        self._went_back = False

    @property
    def items(self) -> dict[str, T]:
        return self.store.items

    def __str__(self) -> str:
        everywhere = self.scope.namespace == ALL_NAMESPACES
        return str(self.resource) + ("" if everywhere else f" in {self.scope.namespace}")

    def confirm(self) -> None:
        """Prove soon that the cache is current.

        A quiet watch and a dead one look the same. A new connection from the same version tells
        them apart, for all objects at once and with no right beyond `watch`.
        """
        if self._limit and not (self._settling or self._confirming or self._limit.expired()):
            self._confirming = True
            wait = max(0.0, self._opened_at + _SHORTEST_WATCH - time.monotonic())
            self._limit.reschedule(asyncio.get_running_loop().time() + wait)

    async def run(self, pulse: Pulse) -> None:
        while True:
            try:
                if not self._cache.version:
                    await self._list(pulse)
                    # After a failure it takes a working watch too, or a right to list but not to
                    # watch would look healthy by turns.
                    if not self.failures:
                        self._heard()
                elif not self._confirming:
                    await self._check_version()
                pulse.expect_within(LONGEST_STEP)
                self._count_restart(await self._watch())
            except ApiError as error:
                await self._back_off(error)
            except Exception as error:
                # The supervisor starts this again, and until then the cache is not current.
                self._cache.version = ""
                self._fail(ApiError(f"unexpected {type(error).__name__} in the watch of {self}"))
                raise

    async def _back_off(self, error: ApiError) -> None:
        self._fail(error)
        # While the server was away, etcd may have been restored and have passed this version again.
        was_away = self.failures > 1 and (isinstance(error, Unreachable) or error.status >= 500)
        if was_away or isinstance(error, Expired) or self.failures % _RELIST_AFTER_FAILURES == 0:
            self._cache.version = ""
        await asyncio.sleep(max(backoff(self.failures), error.retry_after))

    def _fail(self, error: ApiError) -> None:
        self.failures, self._confirming = self.failures + 1, False
        self._count_restart("expired" if isinstance(error, Expired) else "error")
        self.freshness.lose(str(error))
        self._handler.interrupted(error)

    async def _check_version(self) -> None:
        """A watch from a version that a restore of etcd has undone would stay silent for ever."""
        if self._exempt and not self.failures:
            return
        stored = await stored_version(self._client, self.resource, self.scope)
        if is_earlier(stored, self._cache.version):
            self._went_back = True
            log.warning("the cluster has gone back in time; listing again", watch=str(self))
            raise Expired(f"the watch of {self} is ahead of etcd, as after a restore", 410)

    async def _check_servers_cache(self) -> None:
        """An API server that was not restarted with etcd serves every watch from the lost past."""
        cached = await cached_version(self._client, self.resource, self.scope)
        if is_earlier(await stored_version(self._client, self.resource, self.scope), cached):
            raise ApiError("the API server's cache is ahead of etcd; restart it after a restore")
        self._went_back = False

    def _count_restart(self, reason: str) -> None:
        log.debug("watch ended", watch=str(self), reason=reason)
        self._metrics.watch_restarts.labels(str(self.resource), reason).inc()

    async def _list(self, pulse: Pulse) -> None:
        listed: dict[str, T] = {}
        pulse.expect_within(LONGEST_STEP)
        if self._went_back:
            await self._check_servers_cache()
        lane = Lane.ASIDE if self._exempt else Lane.LIMITED
        async for page in pages(self._client, self.resource, self.scope, lane):
            pulse.expect_within(LONGEST_STEP)
            listed |= self._cache.records(page.items or ())
        self._cache.version = page.metadata.resource_version
        self._cache.replace(listed)
        log.debug("listed", watch=str(self), objects=len(listed), version=self._cache.version)

    def forget_all(self) -> None:
        self._cache.version = ""
        self._cache.replace({})

    async def _watch(self) -> str:
        """Returns why it ended."""
        seconds = random.randint(*_WATCH_SECONDS)
        query = scope_query(self.scope) | {
            "watch": "true",
            "resourceVersion": self._cache.version,
            "allowWatchBookmarks": "true",
            "timeoutSeconds": str(seconds),
        }
        path, accept = self.resource.path(self.scope.namespace), accepted(self.resource, watch=True)
        async with self._client.stream(path, query, accept) as reply:
            try:
                async with self._time_limit(seconds + _SILENT_AFTER):
                    self._settling = asyncio.get_running_loop().call_later(_QUIET, self._settle)
                    await self._follow(reply.content)
            except TimeoutError:
                if self._confirming:
                    return "confirm"
                self._client.drop_connections()
                raise Unreachable(f"the watch of {self} went silent") from None
            finally:
                if settling := self._settling:
                    settling.cancel()
                self._settling = None
        if settling:
            raise ApiError(f"the watch of {self} ended as soon as it began")
        if time.monotonic() - self._opened_at < seconds - 1:
            self._handler.interrupted(None)
            return "closed"
        return "timeout"

    @contextlib.asynccontextmanager
    async def _time_limit(self, seconds: float) -> AsyncIterator[None]:
        self._opened_at, self._confirming = time.monotonic(), False
        try:
            async with asyncio.timeout(seconds) as self._limit:
                yield
        finally:
            self._limit = None

    async def _follow(self, stream: aiohttp.StreamReader) -> None:
        partial = bytearray()
        while chunk := await stream.readany():
            *lines, rest = chunk.split(b"\n")
            if lines and partial:
                lines[0] = bytes(partial) + lines[0]
                partial.clear()
            partial += rest
            if len(partial) > _LONGEST_LINE:
                raise ApiError(f"the watch of {self} sent a line without end")
            for line in filter(bytes.strip, lines):
                self._cache.apply(line)
            if self._settling:
                self._last_data_at = time.monotonic()
            elif not partial:
                self.freshness.heard()
        if partial:
            raise Unreachable(f"the watch of {self} ended in the middle of an event")

    def _settle(self) -> None:
        now = time.monotonic()
        if now - self._last_data_at < _QUIET and now - self._opened_at < _LONGEST_REPLAY:
            self._settling = asyncio.get_running_loop().call_later(_QUIET, self._settle)
            return
        if self.failures > 1:
            log.info("watch restored", watch=str(self))
        self._settling, self.failures = None, 0
        self._heard()

    def _heard(self) -> None:
        was_current = self.freshness.current
        self.freshness.heard()
        if not was_current:
            self._handler.synced()

    def _skipped(self, path: str, what: str) -> None:
        self._metrics.skipped_objects.labels(str(self.resource)).inc()
        log.warning("cannot read an object", watch=str(self), name=path, skipped=what)
