"""Collections that a command reads once, or follows."""

import asyncio
from collections.abc import Callable, Iterable
from typing import Any

from msgspec import Raw, Struct

from condctl.core.model.resources import Resource
from condctl.core.select.scopes import Scope
from condctl.kube.client import Client
from condctl.kube.errors import ApiError, Forbidden
from condctl.kube.informer import Informer
from condctl.kube.listing import list_all
from condctl.kube.pacing import pause_until
from condctl.telemetry.health import Supervisor
from condctl.telemetry.metrics import Metrics


class Feed(Struct, frozen=True):
    resource: Resource
    scope: Scope
    read: Callable[[bytes | Raw], Any]


# The records of each feed, or the refusal to give them.
Reading = dict[Feed, list[Any] | Forbidden]


async def read_feeds(client: Client, feeds: Iterable[Feed]) -> Reading:
    async def read(feed: Feed) -> list[Any] | Forbidden:
        try:
            return await list_all(client, feed.resource, feed.scope, feed.read)
        except Forbidden as refusal:
            return refusal

    distinct = list(dict.fromkeys(feeds))
    return dict(zip(distinct, await asyncio.gather(*map(read, distinct)), strict=True))


class LiveFeeds:
    """Follows the feeds that a reading was given."""

    def __init__(self, client: Client, first: Reading) -> None:
        self._client, self._listed, self._metrics = client, first, Metrics()
        self._informers: dict[Feed, Informer[Any]] = {}
        self._changed, self._supervisor = asyncio.Event(), Supervisor()

    async def __aenter__(self) -> "LiveFeeds":
        self.follow(self._listed)
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._supervisor.stop()

    def follow(self, reading: Reading) -> None:
        """Also follow those of its feeds that are new."""
        self._listed = self._listed | reading
        for feed, records in reading.items():
            if feed not in self._informers and not isinstance(records, Forbidden):
                informer = self._informers[feed] = Informer(
                    self._client, self._metrics, feed.resource, feed.scope, feed.read, self
                )
                self._supervisor.start(f"watch of {informer}", informer.run)

    @property
    def problem(self) -> str:
        """Why there is no reading just now. Empty while the watches start."""
        failing = (i.freshness.problem for i in self._informers.values() if i.failures)
        return next(filter(None, failing), "")

    def reading(self) -> Reading | None:
        if not all(informer.freshness.current for informer in self._informers.values()):
            return None
        return self._listed | {f: list(i.items.values()) for f, i in self._informers.items()}

    async def pause(self, shortest: float, longest: float) -> None:
        """Wait for a change, but for no less and no more than these times."""
        await asyncio.sleep(shortest)
        await pause_until(self._changed, max(0.0, longest - shortest))
        self._changed.clear()

    def changed(self, old: Any, new: Any) -> None:
        self._changed.set()

    def synced(self) -> None:
        self._changed.set()

    def interrupted(self, error: ApiError | None) -> None:
        self._changed.set()
