"""Logs: JSON off a terminal, readable on one, and never a flood."""

import logging
import sys
import time
from typing import Any

import structlog
from structlog.typing import EventDict, FilteringBoundLogger

from condctl.core.model.text import printable, shorten
from condctl.telemetry.log_pipe import LogPipe

log: FilteringBoundLogger = structlog.get_logger()
standard_error = LogPipe(2)


class Throttle:
    """Lets each distinct warning through once a minute, and ten of one sort at the most."""

    WINDOW, PER_SORT = 60.0, 10

    def __init__(self) -> None:
        # By message, which is constant text, so this cannot grow.
        self._windows: dict[str, tuple[float, set[str]]] = {}
        self._suppressed: dict[str, int] = {}

    def __call__(self, _logger: Any, level: str, line: EventDict) -> EventDict:
        if level in ("debug", "info"):
            return line
        sort, now, identity = line["event"], time.monotonic(), repr(line)
        if sort not in self._windows or now - self._windows[sort][0] >= self.WINDOW:
            self._windows[sort] = (now, set())
        seen = self._windows[sort][1]
        if identity in seen or len(seen) >= self.PER_SORT:
            self._suppressed[sort] = self._suppressed.get(sort, 0) + 1
            raise structlog.DropEvent
        seen.add(identity)
        if count := self._suppressed.pop(sort, 0):
            line["suppressed"] = count
        return line


def configure(level: str, style: str) -> None:
    readable = style == "console" or (style == "auto" and sys.stderr.isatty())
    structlog.configure(
        processors=[
            Throttle(),
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper("%H:%M:%S" if readable else "iso", utc=not readable),
            structlog.processors.format_exc_info,
            _readable if readable else structlog.processors.JSONRenderer(),
        ],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=lambda *_: standard_error,
        cache_logger_on_first_use=True,
    )
    logging.basicConfig(handlers=[_LibraryHandler()], level=logging.WARNING, force=True)
    logging.captureWarnings(True)


def _readable(_logger: Any, _level: str, line: EventDict) -> str:
    head = f"{line.pop('timestamp')} {line.pop('level').upper():<7} {line.pop('event')}"
    trace = line.pop("exception", "")
    fields = [f'{k}="{v}"' if " " in str(v) else f"{k}={v}" for k, v in line.items()]
    return "\n".join(map(printable, ["  ".join([head, *fields]), *trace.splitlines()]))


class _LibraryHandler(logging.Handler):
    """Keeps what aiohttp and asyncio log in the same format, and under the same throttle."""

    def emit(self, record: logging.LogRecord) -> None:
        log.warning("library message", logger=record.name, text=shorten(record.getMessage(), 300))
