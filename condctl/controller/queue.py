"""A queue of keys: no duplicates, one worker a key at a time, and the most pressing first."""

import asyncio
from collections import OrderedDict, deque
from collections.abc import Hashable
from typing import Generic, TypeVar

K = TypeVar("K", bound=Hashable)


class WorkQueue(Generic[K]):
    """What is `urgent` may change Available. The `backlog` is what a list brought, not an event."""

    def __init__(self) -> None:
        self._lines: tuple[OrderedDict[K, None], ...] = (
            OrderedDict(),
            OrderedDict(),
            OrderedDict(),
        )
        # For a key that was added again while a worker had it, whether that was urgent.
        self._active: dict[K, bool | None] = {}
        self._timers: dict[K, asyncio.TimerHandle] = {}
        self._idle: deque[asyncio.Future[None]] = deque()
        self._taken = 0

    def __len__(self) -> int:
        return sum(map(len, self._lines))

    def add(self, key: K, *, backlog: bool = False, urgent: bool = False) -> None:
        if key in self._active:
            self._active[key] = self._active[key] or (urgent and not backlog)
            return
        rank = 2 if backlog else 0 if urgent else 1
        for index, line in enumerate(self._lines):
            if key in line:
                if index <= rank:
                    return
                del line[key]
        self._lines[rank][key] = None
        while self._idle:
            if not (worker := self._idle.popleft()).done():
                worker.set_result(None)
                break

    async def get(self) -> K:
        while not any(self._lines):
            self._idle.append(asyncio.get_running_loop().create_future())
            await self._idle[-1]
        self._taken += 1
        # One turn in eight goes to the backlog and one to the plain news, so that neither starves.
        favoured = {0: self._lines[2], 4: self._lines[1]}.get(self._taken % 8)
        key, _ = (favoured or next(filter(None, self._lines))).popitem(last=False)
        self._active[key] = None
        self._cancel_timer(key)
        return key

    def done(self, key: K, again_in: float | None = None, *, urgent: bool = False) -> None:
        if (was_urgent := self._active.pop(key)) is not None:
            self.add(key, urgent=urgent or was_urgent)
        elif again_in is not None:
            loop = asyncio.get_running_loop()
            self._timers[key] = loop.call_later(again_in, self._come_due, key, urgent)

    def discard(self, key: K) -> None:
        self._cancel_timer(key)
        for line in self._lines:
            line.pop(key, None)

    def _come_due(self, key: K, urgent: bool) -> None:
        self.add(key, urgent=urgent)

    def _cancel_timer(self, key: K) -> None:
        if timer := self._timers.pop(key, None):
            timer.cancel()
