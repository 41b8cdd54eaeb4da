"""A queue of keys: no duplicates, one worker a key at a time, and the most pressing first."""

import asyncio
import heapq
import itertools
from collections import OrderedDict, deque
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

from condctl.kube.flowcontrol import backoff

K = TypeVar("K", bound=Hashable)

# All keys together are retried this often, so that a refusal costs the same for any number.
_RETRY_INTERVAL = 0.25
# Each retry that works lets this many more through, so that all soon follow once the cause is gone.
_RETRIES_PER_SUCCESS = 4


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
        self._retries: _Retries[K] = _Retries(self.add)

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

    async def wait(self) -> None:
        """Wait until there is a key to get."""
        while not any(self._lines):
            self._idle.append(asyncio.get_running_loop().create_future())
            await self._idle[-1]

    async def get(self) -> K:
        await self.wait()
        self._taken += 1
        # One turn in eight goes to the backlog and one to the plain news, so that neither starves.
        favoured = {0: self._lines[2], 4: self._lines[1]}.get(self._taken % 8)
        key, _ = (favoured or next(filter(None, self._lines))).popitem(last=False)
        self._active[key] = None
        self._cancel_timer(key)
        return key

    def add_rate_limited(self, key: K) -> None:
        """Add a key that has failed, after its own backoff and in its turn among the others."""
        self._retries.add(key)

    def is_backing_off(self, key: K) -> bool:
        """It has failed, and its retry is still to come. News may bring it out before that."""
        return key in self._retries

    def forget(self, key: K) -> None:
        """The key no longer fails."""
        if self._retries.forget(key):
            self._retries.release(_RETRIES_PER_SUCCESS)

    def done(self, key: K, again_in: float | None = None, *, urgent: bool = False) -> None:
        if (was_urgent := self._active.pop(key)) is not None:
            self.add(key, urgent=urgent or was_urgent)
        elif again_in is not None:
            loop = asyncio.get_running_loop()
            self._timers[key] = loop.call_later(again_in, self._come_due, key, urgent)

    def discard(self, key: K) -> None:
        self._cancel_timer(key)
        self._retries.forget(key)
        for line in self._lines:
            line.pop(key, None)

    def _come_due(self, key: K, urgent: bool) -> None:
        self.add(key, urgent=urgent)

    def _cancel_timer(self, key: K) -> None:
        if timer := self._timers.pop(key, None):
            timer.cancel()


class _Retries(Generic[K]):
    """Those that have failed least go first, so that a new failure never waits behind old ones."""

    def __init__(self, add: Callable[[K], None]) -> None:
        self._add = add
        self._failures: dict[K, int] = {}
        self._backing_off: dict[K, asyncio.TimerHandle] = {}
        # A heap of failures, ticket and key. An entry counts only while its key holds that ticket.
        self._due: list[tuple[int, int, K]] = []
        self._tickets: dict[K, int] = {}
        self._next_ticket = itertools.count()
        self._is_pausing = False

    def __contains__(self, key: K) -> bool:
        return key in self._tickets or key in self._backing_off

    def add(self, key: K) -> None:
        self._cancel(key)
        failures = self._failures[key] = self._failures.get(key, 0) + 1
        loop = asyncio.get_running_loop()
        self._backing_off[key] = loop.call_later(backoff(failures), self._come_due, key)

    def _cancel(self, key: K) -> None:
        self._tickets.pop(key, None)
        if timer := self._backing_off.pop(key, None):
            timer.cancel()

    def forget(self, key: K) -> bool:
        self._cancel(key)
        return self._failures.pop(key, None) is not None

    def release(self, count: int) -> None:
        while count and self._due:
            _, ticket, key = heapq.heappop(self._due)
            if self._tickets.get(key) == ticket:
                del self._tickets[key]
                self._add(key)
                count -= 1

    def _come_due(self, key: K) -> None:
        del self._backing_off[key]
        self._tickets[key] = next(self._next_ticket)
        heapq.heappush(self._due, (self._failures[key], self._tickets[key], key))
        if len(self._due) > 2 * len(self._tickets):
            self._due = sorted(e for e in self._due if self._tickets.get(e[2]) == e[1])
        if not self._is_pausing:
            self._take_turn()

    def _take_turn(self) -> None:
        self._is_pausing = bool(self._tickets)
        if self._is_pausing:
            self.release(1)
            asyncio.get_running_loop().call_later(_RETRY_INTERVAL, self._take_turn)
