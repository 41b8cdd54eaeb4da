"""Lets the events of a busy watch gather in the kernel, so that many cost one waking.

Waking the process costs several times as much as taking in an event. A quiet watch is never held.
"""

import asyncio
import contextlib
import os
import re
import socket
import sys
import time
from collections import deque

import aiohttp

# A watch is busy once this many events have come within `LONGEST_HOLD` seconds.
BUSY, LONGEST_HOLD = 4, 0.05
# The kernel ends a hold by itself once this many bytes wait, so a flood is never slowed.
_ENOUGH = 2**18


def is_supported() -> bool:
    """Before Linux 4.18, lowering the mark does not report the data that has gathered."""
    if sys.platform != "linux":
        return False
    return tuple(map(int, re.findall(r"\d+", os.uname().release)[:2])) >= (4, 18)


class Batching:
    def __init__(self, connection: socket.socket | None) -> None:
        self._socket = connection if is_supported() else None
        self._arrivals: deque[float] = deque(maxlen=BUSY)
        self._hold: asyncio.TimerHandle | None = None

    @classmethod
    def of(cls, reply: aiohttp.ClientResponse) -> "Batching":
        transport = reply.connection and reply.connection.transport
        return cls(transport.get_extra_info("socket") if transport else None)

    def took(self, events: int, *, more_to_come: bool = False) -> None:
        """Call this after each read. It may have ended in the middle of an event."""
        if self._socket is None:
            return
        now = time.monotonic()
        self._arrivals.extend([now] * events)
        is_busy = len(self._arrivals) == BUSY and now - self._arrivals[0] < LONGEST_HOLD
        # What has begun to arrive must not wait a second time.
        if not is_busy or more_to_come or self._has_unread():
            self.release()
        elif self._hold is None:
            self._wake_at(_ENOUGH)
            self._hold = asyncio.get_running_loop().call_later(LONGEST_HOLD, self.release)

    def release(self) -> None:
        if self._hold:
            self._hold.cancel()
            self._hold = None
            self._wake_at(1)

    def _wake_at(self, size: int) -> None:
        # The socket may have been closed, which the next read reports.
        with contextlib.suppress(OSError):
            if self._socket:
                self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVLOWAT, size)

    def _has_unread(self) -> bool:
        # Windows has neither module.
        import fcntl
        import termios

        try:
            return not self._socket or any(fcntl.ioctl(self._socket, termios.FIONREAD, bytes(4)))
        except (OSError, ValueError):
            return True
