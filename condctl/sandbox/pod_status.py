"""The status that a real kubelet reports for each thing that a pod can do.

`make test-nodes` holds these to what a real one reports.
"""

import math
import re
from dataclasses import dataclass
from typing import Any

from condctl.sandbox.nodes import timestamp

BEHAVIOURS = re.compile(
    r"ready|(slow|exits)-[0-9]+(\.[0-9]+)?|pending|unready|crash|oom|unstartable|unpullable"
)
_NOT_STARTED = {"pending": "ContainerCreating", "unpullable": "ImagePullBackOff"}
_CRASHES = {"crash": (1, "Error"), "oom": (137, "OOMKilled"), "unstartable": (128, "StartError")}
# A real pod takes about this long from its start time to being ready.
_START_UP = 2.0


@dataclass
class PodLife:
    """Times are seconds since the epoch."""

    behaviour: str = ""
    since: float = 0.0
    taken_on: float | None = None
    ready: bool = False
    ready_changed: float = 0.0
    restarts: int = 0
    # When the running container started, and how the one before it ended.
    started: float | None = None
    ended: dict[str, Any] | None = None
    _ended_at: float = 0.0
    _before: dict[str, Any] | None = None

    def report(self, behaviour: str, now: float) -> tuple[dict[str, Any], float]:
        """The status of the pod's one container, and in how many seconds it changes."""
        if behaviour != self.behaviour:
            self.behaviour, self.since = behaviour, now
        if self.taken_on is None:
            self.taken_on = self.ready_changed = now - _START_UP * (behaviour == "ready")
        name, _, number = behaviour.partition("-")
        wait = math.inf
        if name == "slow":
            left = self.since + float(number) - now
            name, wait = ("pending", left) if left > 0 else ("ready", wait)
        if name == "exits":
            state, wait = self._cycle(float(number), now)
        elif name in _CRASHES:
            if self.started is not None or self.ended is None:
                # It is shown some way into its loop.
                self._end(*_CRASHES[name], now, now)
                self.restarts += 2
            state = {"waiting": {"reason": "CrashLoopBackOff"}}
        elif name in _NOT_STARTED:
            state = {"waiting": {"reason": _NOT_STARTED[name]}}
        else:
            state = self._run(now)
        ready = "running" in state and name != "unready"
        if ready != self.ready:
            self.ready, self.ready_changed = ready, now
        last = self._before if "terminated" in state else self.ended
        return {
            "ready": ready,
            "restartCount": self.restarts,
            "state": state,
            "lastState": {"terminated": last} if last else {},
        }, wait

    def _run(self, now: float) -> dict[str, Any]:
        if self.started is None:
            self.started, self.restarts = now, self.restarts + (self.ended is not None)
        return {"running": {"startedAt": timestamp(self.started)}}

    def _end(self, code: int, reason: str, started: float, now: float) -> None:
        # A container that could not be started is given the start time 1970.
        began = timestamp(0 if reason == "StartError" else started)
        ended = {"exitCode": code, "reason": reason, "startedAt": began}
        self._before, self.ended = self.ended, ended | {"finishedAt": timestamp(now)}
        self.started, self._ended_at = None, now

    def _cycle(self, seconds: float, now: float) -> tuple[dict[str, Any], float]:
        if self.started is not None and now >= max(self.started, self.since) + seconds:
            self._end(0, "Completed", max(self.started, self.since), now)
        if self.started is None and self.ended:
            # The first restart comes at once. Then the waits double from 10 s to 5 minutes.
            back_off = min(300, 10 * 2 ** (self.restarts - 1)) if self.restarts else 1
            if now < self._ended_at + back_off:
                return {"terminated": self.ended}, self._ended_at + back_off - now
        state = self._run(now)
        return state, max(self.started or now, self.since) + seconds - now
