"""Clocks of the target's own, for whatever is neither a workload nor an entry that finds none."""

import zlib

from condctl.core.judge.evidence import Evidence
from condctl.core.judge.result import THE_TARGET, Assessment
from condctl.core.judge.tracker import Tracker
from condctl.core.model import messages
from condctl.core.model.clocks import Clock
from condctl.core.model.conditions import Reason


class Timers:
    """A clock that one assessment does not ask for is stopped and forgotten."""

    def __init__(self, tracker: Tracker, evidence: Evidence, result: Assessment) -> None:
        self._whole, self._at, self._result = tracker.more(), evidence.moment(None), result

    def has_lasted(self, label: str, reason: Reason, seconds: float) -> bool:
        key = _key(label, reason)
        clock = self._whole.timers.get(key) or Clock(self._at.now)
        deadline = clock.deadline(seconds, reason)
        if clock.expired or deadline.at <= self._at.known or reason is self._whole.published_fault:
            clock = clock.run_out()
        else:
            self._result.add_deadline(THE_TARGET, deadline, self._at, None)
        self._result.timers[key] = clock
        return clock.expired

    def had_lasted(self, label: str, reason: Reason) -> bool:
        """For what cannot be seen just now. Its clock is kept, and neither starts nor runs out."""
        if clock := self._whole.timers.get(key := _key(label, reason)):
            self._result.timers[key] = clock
        return clock is not None and clock.expired


def _key(label: str, reason: Reason) -> int:
    """Checkpoints store this."""
    return zlib.crc32(messages.clause(label, messages.PHRASES[reason]).encode())
