"""Follows the cluster until what is awaited is done, has failed, or has run out of time."""

import asyncio
import contextlib
import math
import time
from collections.abc import Sequence
from typing import Protocol

from condctl.inspect.awaited import Awaited, Subject
from condctl.inspect.feeds import LiveFeeds, Reading, read_feeds
from condctl.inspect.gate import Gate, Progress, outcome_of
from condctl.kube.client import Client
from condctl.kube.errors import ApiError, Forbidden, Unreachable
from condctl.kube.pacing import backoff

Look = list[tuple[Progress, Subject | None]]
# Past the timeout, the last look gets this long.
_LAST_LOOK = 5.0
_STARTING_FOR = 15.0


class Onlooker(Protocol):
    def show(self, progress: Sequence[Progress]) -> None: ...

    def problem(self, text: str) -> None: ...


class Waiter:
    def __init__(self, client: Client, awaited: Awaited, gate: Gate, shown: Onlooker) -> None:
        self.problem = ""
        self._client, self._awaited, self._gate, self._shown = client, awaited, gate, shown
        self._reading: Reading = {}
        self._look: Look = []

    async def wait(self, timeout: float) -> Look:
        """Returns the last look. It is all done only if a fresh list agrees."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                await self._start()
                return await self._follow()
        # A short timeout must not fail a deploy whose pods are ready and have never crashed.
        self._gate.stable_for = 0.0
        try:
            async with asyncio.timeout(_LAST_LOOK):
                self._reading = self._reading or await self._awaited.first_reading()
                return await self._confirm()
        except (ApiError, TimeoutError) as error:
            self.problem = str(error) or "the API server does not answer"
            return [pair for pair in self._look if pair[0].outcome == "waiting"]

    async def _start(self) -> None:
        failures, away_at = 0, -math.inf
        while not self._reading:
            try:
                self._reading = await self._awaited.first_reading()
            except ApiError as error:
                if isinstance(error, Unreachable) or error.status == 429 or error.status >= 500:
                    away_at = time.monotonic()
                # A server that is starting refuses for a moment what it will soon allow.
                if time.monotonic() - away_at > _STARTING_FOR:
                    raise
                failures += 1
                self._shown.problem(str(error))
                await asyncio.sleep(max(backoff(failures, cap=3), error.retry_after))

    async def _follow(self) -> Look:
        async with LiveFeeds(self._client, self._reading) as live:
            reading: Reading | None = self._reading
            while True:
                started = time.monotonic()
                if reading is None:
                    # What was not watched proves nothing, so each time starts again.
                    self._gate.begin_look(started)
                elif (outcome := self._judge(reading)) == "failed":
                    return self._look
                elif outcome == "done":
                    # One watch can be behind another, and so show the generation before.
                    with contextlib.suppress(ApiError):
                        look = await self._confirm()
                        if outcome_of([one for one, _ in look]) == "done":
                            return look
                await live.pause(max(0.1, 2 * (time.monotonic() - started)), 0.5)
                reading = await self._next_reading(live)

    async def _next_reading(self, live: LiveFeeds) -> Reading | None:
        if (reading := live.reading()) is None:
            self._shown.problem(live.problem)
            return None
        try:
            self._reading = await self._awaited.reach.widen(reading)
        except ApiError as error:
            self._shown.problem(str(error))
            await asyncio.sleep(error.retry_after)
            return None
        live.follow(self._reading)
        return self._reading

    async def _confirm(self) -> Look:
        allowed = [f for f, found in self._reading.items() if not isinstance(found, Forbidden)]
        fresh = await read_feeds(self._client, allowed)
        for found in fresh.values():
            if isinstance(found, Forbidden):
                raise found
        whole = await self._awaited.reach.widen(self._reading | fresh, afresh=True)
        self._judge(whole, final=True)
        return self._look

    def _judge(self, reading: Reading, *, final: bool = False) -> str:
        self._gate.begin_look(time.monotonic())
        self._look = self._awaited.progress(reading, self._gate)
        progress = [one for one, _ in self._look]
        outcome = outcome_of(progress)
        if final or outcome != "done":
            self._shown.show(progress)
        return outcome
