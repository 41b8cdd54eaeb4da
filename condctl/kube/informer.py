"""A cache of one resource in one scope, kept current by list and watch.

list --> watch --+-- ended or timed out --> watch from the same version
  ^              +-- failed --> back off --> watch
  +--------------+-- version expired, or failed again and again
"""

import asyncio
import contextlib
import random
import time
from collections.abc import AsyncIterator, Callable
from typing import Generic, Protocol, TypeVar

import aiohttp
import msgspec
from msgspec import Raw

from condctl.core.model.metadata import Wire
from condctl.core.model.names import ALL_NAMESPACES
from condctl.core.model.resources import Resource
from condctl.core.select.scopes import Scope
from condctl.kube.client import Client, readable_reply
from condctl.kube.errors import ApiError, Expired, Unreachable, error_for
from condctl.kube.freshness import Freshness
from condctl.kube.listing import pages, scope_query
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


class Identified(Protocol):
    @property
    def uid(self) -> str: ...


T = TypeVar("T", bound=Identified)
T_contra = TypeVar("T_contra", contravariant=True)


class Handler(Protocol[T_contra]):
    def changed(self, old: T_contra | None, new: T_contra | None) -> None: ...

    def synced(self) -> None:
        """The cache is current, for the first time or again."""

    def interrupted(self, error: ApiError | None) -> None:
        """The watch failed or, with no error, the server ended it early."""


class _Meta(Wire):
    uid: str = ""
    name: str = ""
    resource_version: str = ""


class _Head(Wire):
    metadata: _Meta


class _Event(Wire):
    type: str
    object: Raw


_decode_event = msgspec.json.Decoder(_Event).decode
_decode_head = msgspec.json.Decoder(_Head).decode


class Informer(Generic[T]):
    def __init__(
        self,
        client: Client,
        metrics: Metrics,
        resource: Resource,
        scope: Scope,
        read: Callable[[Raw], T],
        handler: Handler[T],
        *,
        exempt: bool = False,
    ) -> None:
        """The lists of an `exempt` informer do not count against the request limits."""
        self._exempt = exempt
        self.resource, self.scope = resource, scope
        self.items: dict[str, T] = {}
        self.freshness = Freshness()
        self.failures = 0
        self._client, self._metrics, self._read, self._handler = client, metrics, read, handler
        self._version = ""
        self._opened_at = self._last_data_at = 0.0
        self._limit: asyncio.Timeout | None = None
        self._settling: asyncio.TimerHandle | None = None
        self._confirming = False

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
                if not self._version:
                    await self._list(pulse)
                    # After a failure it takes a working watch too, or a right to list but not to
                    # watch would look healthy by turns.
                    if not self.failures:
                        self._heard()
                pulse.expect_within(LONGEST_STEP)
                self._count_restart(await self._watch())
            except ApiError as error:
                await self._back_off(error)

    async def _back_off(self, error: ApiError) -> None:
        self.failures += 1
        expired = isinstance(error, Expired)
        self._count_restart("expired" if expired else "error")
        if expired or self.failures % _RELIST_AFTER_FAILURES == 0:
            self._version = ""
        self.freshness.lose(str(error))
        self._handler.interrupted(error)
        await asyncio.sleep(max(backoff(self.failures), error.retry_after))

    def _count_restart(self, reason: str) -> None:
        self._metrics.watch_restarts.labels(str(self.resource), reason).inc()

    async def _list(self, pulse: Pulse) -> None:
        listed: dict[str, T] = {}
        pulse.expect_within(LONGEST_STEP)
        async for page in pages(self._client, self.resource, self.scope, exempt=self._exempt):
            pulse.expect_within(LONGEST_STEP)
            for raw in page.items or ():
                if record := self._record(raw):
                    known = self.items.get(record.uid)
                    # Sharing what has not changed keeps a relist from doubling the memory.
                    listed[record.uid] = known if known and known == record else record
        before, self.items = self.items, listed
        self._version = page.metadata.resource_version
        for uid in before.keys() - listed.keys():
            self._handler.changed(before[uid], None)
        for uid, record in listed.items():
            if before.get(uid) is not record:
                self._handler.changed(before.get(uid), record)

    def forget_all(self) -> None:
        before, self.items, self._version = self.items, {}, ""
        for record in before.values():
            self._handler.changed(record, None)

    async def _watch(self) -> str:
        """Returns why it ended."""
        seconds = random.randint(*_WATCH_SECONDS)
        query = scope_query(self.scope) | {
            "watch": "true",
            "resourceVersion": self._version,
            "allowWatchBookmarks": "true",
            "timeoutSeconds": str(seconds),
        }
        async with self._client.stream(self.resource.path(self.scope.namespace), query) as stream:
            try:
                async with self._time_limit(seconds + _SILENT_AFTER):
                    self._settling = asyncio.get_running_loop().call_later(_QUIET, self._settle)
                    await self._follow(stream)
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
                self._apply(line)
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

    def _apply(self, line: bytes) -> None:
        with readable_reply():
            event = _decode_event(line)
            if event.type == "ERROR":
                raise error_for(0, bytes(event.object))
            meta = _decode_head(event.object).metadata
        if event.type == "DELETED":
            if old := self.items.pop(meta.uid, None):
                self._handler.changed(old, None)
        elif event.type != "BOOKMARK" and (new := self._record(event.object)):
            old = self.items.get(new.uid)
            if new != old:
                self.items[new.uid] = new
                self._handler.changed(old, new)
        self._version = meta.resource_version or self._version

    def _record(self, raw: Raw) -> T | None:
        try:
            return self._read(raw)
        except (ValueError, RecursionError) as error:
            with readable_reply():
                meta = _decode_head(raw).metadata
            log.warning("cannot read an object", watch=str(self), name=meta.name, error=str(error))
            # Unreadable is not the same as missing.
            return self.items.get(meta.uid)
