"""How far a cache can be trusted, and a clock that stops while it cannot."""

import time
from collections.abc import Callable
from typing import Any


class Freshness:
    def __init__(self) -> None:
        self.problem = "not listed yet"
        self._heard_at = self._stopped_at = time.monotonic()
        self._back_at, self._lost = self._heard_at, 0.0
        self._waiting: dict[Any, Callable[[Any], None]] = {}

    @property
    def current(self) -> bool:
        return not self.problem

    def now(self) -> float:
        """Seconds, less the time spent cut off.

        The controllers are usually cut off with condctl, so that time is no workload's fault.
        """
        return (self._stopped_at if self.problem else time.monotonic()) - self._lost

    def lag(self) -> float:
        """How long ago the cache was last known to match the cluster."""
        return time.monotonic() - self._heard_at

    def down_for(self) -> float:
        return time.monotonic() - self._stopped_at if self.problem else 0.0

    def up_for(self) -> float:
        return 0.0 if self.problem else time.monotonic() - self._back_at

    def when_heard(self, key: Any, tell: Callable[[Any], None]) -> None:
        """Call `tell` with the key, once, when the cache is next known to be current."""
        self._waiting[key] = tell

    def heard(self) -> None:
        self._heard_at = time.monotonic()
        if self.problem:
            self._lost += self._heard_at - self._stopped_at
            self.problem, self._back_at = "", self._heard_at
        if self._waiting:
            waiting, self._waiting = self._waiting, {}
            for key, tell in waiting.items():
                tell(key)

    def lose(self, problem: str) -> None:
        if not self.problem:
            self._stopped_at = time.monotonic()
        self.problem = problem
