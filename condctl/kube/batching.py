"""Lets the events of a noisy watch gather in the kernel, so that many cost one waking.

Waking the process costs several times as much as taking in an event. A watch is noisy while it
brings many events that change nothing. One that is quiet, or brings news, is not held.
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

# This many idle events in a row, within `WINDOW` seconds, make a watch noisy.
NOISY, WINDOW = 4, 0.05
LONGEST_HOLD = 0.1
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
        self._arrivals: deque[float] = deque(maxlen=NOISY)
        self._hold: asyncio.TimerHandle | None = None

    @classmethod
    def of(cls, reply: aiohttp.ClientResponse) -> "Batching":
        transport = reply.connection and reply.connection.transport
        return cls(transport.get_extra_info("socket") if transport else None)

    def took(self, idle_events: int, *, more_to_come: bool = False) -> None:
        """Call this after a read with no news. It may have ended in the middle of an event."""
        if self._socket is None:
            return
        now = time.monotonic()
        self._arrivals.extend([now] * idle_events)
        is_noisy = len(self._arrivals) == NOISY and now - self._arrivals[0] < WINDOW
        # What has begun to arrive must not wait a second time.
        if not is_noisy or more_to_come or self._has_unread():
            self.release()
        elif self._hold is None:
            self._wake_at(_ENOUGH)
            self._hold = asyncio.get_running_loop().call_later(LONGEST_HOLD, self.release)

    def took_news(self) -> None:
        self._arrivals.clear()
        self.release()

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
