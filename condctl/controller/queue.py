"""A queue of keys: no duplicates, one worker a key at a time, and news before backlog."""

import asyncio
from collections import OrderedDict, deque
from collections.abc import Hashable
from typing import Generic, TypeVar

K = TypeVar("K", bound=Hashable)


class WorkQueue(Generic[K]):
    def __init__(self) -> None:
        self._news: OrderedDict[K, None] = OrderedDict()
        self._backlog: OrderedDict[K, None] = OrderedDict()
        # Whether the key was added again while a worker had it.
        self._active: dict[K, bool] = {}
        self._timers: dict[K, asyncio.TimerHandle] = {}
        self._idle: deque[asyncio.Future[None]] = deque()
        self._taken = 0

    def __len__(self) -> int:
        return len(self._news) + len(self._backlog)

    def add(self, key: K, *, backlog: bool = False) -> None:
        if key in self._active:
            self._active[key] = True
            return
        if key in self._news or (backlog and key in self._backlog):
            return
        self._backlog.pop(key, None)
        (self._backlog if backlog else self._news)[key] = None
        while self._idle:
            if not (worker := self._idle.popleft()).done():
                worker.set_result(None)
                break

    async def get(self) -> K:
        while not self:
            self._idle.append(asyncio.get_running_loop().create_future())
            await self._idle[-1]
        self._taken += 1
        # One turn in eight goes to the backlog, so that a busy cluster cannot starve it.
        take_news = self._news and (self._taken % 8 or not self._backlog)
        key, _ = (self._news if take_news else self._backlog).popitem(last=False)
        self._active[key] = False
        self._cancel_timer(key)
        return key

    def done(self, key: K, again_in: float | None = None) -> None:
        if self._active.pop(key):
            self.add(key)
        elif again_in is not None:
            self._timers[key] = asyncio.get_running_loop().call_later(again_in, self.add, key)

    def discard(self, key: K) -> None:
        self._cancel_timer(key)
        self._news.pop(key, None)
        self._backlog.pop(key, None)

    def _cancel_timer(self, key: K) -> None:
        if timer := self._timers.pop(key, None):
            timer.cancel()
