"""Writes log lines without ever waiting for their reader."""

import asyncio
import os
import select
import time

# About 4,000 lines wait for a reader that has fallen behind. Later ones are dropped.
_MOST_WAITING = 2**20
_RETRY_AFTER = 0.05
# A pipe that polls as writable takes this much without blocking. O_NONBLOCK is no option, because
# it would also change the descriptor for every other process that shares it.
_SAFE_WRITE = getattr(select, "PIPE_BUF", 512)


class LogPipe:
    def __init__(self, descriptor: int) -> None:
        self.dropped = 0
        self._descriptor, self._waiting = descriptor, bytearray()
        self._retry_due = False

    def write(self, line: str) -> None:
        data = line.encode(errors="backslashreplace") + b"\n"
        if len(self._waiting) + len(data) > _MOST_WAITING:
            self.dropped += 1
        else:
            self._waiting += data
        self._send()

    def drain(self, seconds: float) -> None:
        """Give the reader this long for the last lines."""
        deadline = time.monotonic() + seconds
        while self._waiting and self._is_writable(max(0.0, deadline - time.monotonic())):
            self._write_some()

    def _send(self) -> None:
        self.drain(0)
        if self._waiting and not self._retry_due:
            try:
                asyncio.get_running_loop().call_later(_RETRY_AFTER, self._retry)
            except RuntimeError:
                return  # With no loop, the next line or the exit sends them.
            self._retry_due = True

    def _retry(self) -> None:
        self._retry_due = False
        self._send()

    def _is_writable(self, seconds: float) -> bool:
        try:
            return bool(select.select([], [self._descriptor], [], seconds)[1])
        except OSError:  # Windows can poll only sockets, and a closed descriptor fails below.
            return True

    def _write_some(self) -> None:
        try:
            del self._waiting[: os.write(self._descriptor, self._waiting[:_SAFE_WRITE])]
        except OSError:  # The reader is gone, or the disk is full.
            self.dropped += self._waiting.count(b"\n")
            self._waiting.clear()
