"""Logs: JSON off a terminal, readable on one, and never a flood."""

import json
import logging
import sys
import time
import traceback
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

from condctl.core.model.text import printable, shorten
from condctl.telemetry.log_pipe import LogPipe

# A line holds its constant message under "event", its "level", and the fields that it was given.
Line = dict[str, Any]
_LEVELS = {"debug": 10, "info": 20, "warning": 30, "error": 40}
_to_json = json.JSONEncoder(default=repr).encode


class Throttle:
    """Lets each distinct warning through once a minute, and ten of one sort at the most."""

    WINDOW, PER_SORT = 60.0, 10

    def __init__(self) -> None:
        # By message, which is constant text, so this cannot grow.
        self._windows: dict[str, tuple[float, set[str]]] = {}
        self._suppressed: dict[str, int] = {}

    def admits(self, line: Line) -> bool:
        """A line that passes is told how many of its sort did not."""
        if line["level"] in ("debug", "info"):
            return True
        sort, now, identity = line["event"], time.monotonic(), repr(line)
        if sort not in self._windows or now - self._windows[sort][0] >= self.WINDOW:
            self._windows[sort] = (now, set())
        seen = self._windows[sort][1]
        if identity in seen or len(seen) >= self.PER_SORT:
            self._suppressed[sort] = self._suppressed.get(sort, 0) + 1
            return False
        seen.add(identity)
        if count := self._suppressed.pop(sort, 0):
            line["suppressed"] = count
        return True


class Log:
    """Until `configure` is called it uses the logger "condctl", whose owner decides the rest."""

    def __init__(self) -> None:
        self.least, self.throttle = 0, Throttle()
        self.write: Callable[[Line], None] = _to_logging

    def info(self, event: str, /, **fields: Any) -> None:
        self._emit("info", event, fields)

    def warning(self, event: str, /, **fields: Any) -> None:
        self._emit("warning", event, fields)

    def error(self, event: str, /, **fields: Any) -> None:
        self._emit("error", event, fields)

    def exception(self, event: str, /, **fields: Any) -> None:
        self._emit("error", event, fields | {"exception": traceback.format_exc().rstrip()})

    def _emit(self, level: str, event: str, line: Line) -> None:
        line["event"], line["level"] = event, level
        if _LEVELS[level] >= self.least and self.throttle.admits(line):
            self.write(line)


def configure(level: str, style: str) -> None:
    """Take over the logging of the process, which only a command may do."""
    readable = style == "console" or (style == "auto" and sys.stderr.isatty())
    log.least, log.write = _LEVELS[level.lower()], _write_readable if readable else _write_json
    logging.basicConfig(handlers=[_LibraryHandler()], level=logging.WARNING, force=True)
    logging.captureWarnings(True)


def _write_json(line: Line) -> None:
    line["timestamp"] = datetime.now(UTC).isoformat().replace("+00:00", "Z")
    standard_error.write(_to_json(line))


def _write_readable(line: Line) -> None:
    standard_error.write(
        f"{time.strftime('%H:%M:%S')} {line.pop('level').upper():<7} {_text(line)}"
    )


def _to_logging(line: Line) -> None:
    logging.getLogger("condctl").log(_LEVELS[line.pop("level")], "%s", _text(line))


def _text(line: Line) -> str:
    event, trace = line.pop("event"), line.pop("exception", "")
    fields = [f'{k}="{v}"' if " " in str(v) else f"{k}={v}" for k, v in line.items()]
    return "\n".join(map(printable, ["  ".join([event, *fields]), *trace.splitlines()]))


class _LibraryHandler(logging.Handler):
    """Keeps what aiohttp and asyncio log in the same format, and under the same throttle."""

    def emit(self, record: logging.LogRecord) -> None:
        log.warning("library message", logger=record.name, text=shorten(record.getMessage(), 300))


log = Log()
standard_error = LogPipe(2)
