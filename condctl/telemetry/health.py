"""Runs condctl's long-lived tasks, and knows whether each is alive."""

import asyncio
import time
from collections.abc import Callable, Coroutine
from typing import Any

from condctl.telemetry.logs import log

# Well above any one request with its retries, so that a slow server never looks like a hang.
LONGEST_STEP = 300.0


class Pulse:
    """A task says, before each step, how long that step may take."""

    __slots__ = ("deadline",)

    def __init__(self) -> None:
        self.deadline = float("inf")

    def expect_within(self, seconds: float) -> None:
        self.deadline = time.monotonic() + seconds

    def rest(self) -> None:
        """Waiting for work is not hanging."""
        self.deadline = float("inf")


class Supervisor:
    def __init__(self) -> None:
        self._running: dict[asyncio.Task[None], Pulse] = {}
        self._dead: set[str] = set()

    def start(
        self, name: str, work: Callable[[Pulse], Coroutine[Any, Any, None]]
    ) -> asyncio.Task[None]:
        pulse = Pulse()
        task = asyncio.create_task(work(pulse), name=name)
        self._running[task] = pulse
        task.add_done_callback(self._ended)
        return task

    def faults(self) -> list[str]:
        now = time.monotonic()
        hung = [task.get_name() for task, pulse in self._running.items() if pulse.deadline < now]
        return [f"{name} has died" for name in sorted(self._dead)] + [
            f"{name} hangs" for name in hung
        ]

    async def stop(self) -> None:
        tasks = list(self._running)
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    def _ended(self, task: asyncio.Task[None]) -> None:
        del self._running[task]
        if not task.cancelled():
            # The process stays up: as a sidecar, its exit would unready the operator's pod.
            self._dead.add(task.get_name())
            log.error("a task has died", task=task.get_name(), exc_info=task.exception())
