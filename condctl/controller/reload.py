"""Follows the config file, and puts each version that can be read into force."""

import asyncio
from collections.abc import Callable, Sequence
from pathlib import Path

from condctl.core.config.rules import Rule
from condctl.core.model.errors import CondctlError
from condctl.telemetry.health import Pulse
from condctl.telemetry.logs import log
from condctl.telemetry.metrics import Metrics

# A change must be the same at two looks in a row, so that a file is not read half written. It
# therefore takes effect within twice this.
LOOK_EVERY = 2.0


class ConfigFile:
    def __init__(self, path: Path, read: Callable[[], Sequence[Rule]]) -> None:
        """Make this before the first `read`, so that no change falls between the two."""
        self.path, self.read = path, read
        self.stamp_at_start = self.stamp()

    def stamp(self) -> tuple[int, ...]:
        """It follows links, so it changes when the kubelet swaps a ConfigMap's folder."""
        try:
            found = self.path.stat()
        except (OSError, ValueError):
            return ()
        return found.st_dev, found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns


class Reloader:
    def __init__(
        self, file: ConfigFile, metrics: Metrics, apply: Callable[[Sequence[Rule]], None]
    ) -> None:
        self._file, self._metrics, self._apply = file, metrics, apply

    async def run(self, pulse: Pulse) -> None:
        handled = seen = self._file.stamp_at_start
        while True:
            await asyncio.sleep(LOOK_EVERY)
            before, seen = seen, self._file.stamp()
            if seen == before != handled:
                handled = seen
                await self._reload()

    async def _reload(self) -> None:
        try:
            rules = await asyncio.to_thread(self._file.read)
        except CondctlError as error:
            self._count("failure")
            log.error("cannot reload the config; the old one stays in force", error=str(error))
        except Exception:  # Whatever a file holds, the next version must still be read.
            self._count("failure")
            log.exception("cannot reload the config; the old one stays in force")
        else:
            self._apply(rules)
            self._count("success")
            log.info("config reloaded", file=str(self._file.path), rules=len(rules))

    def _count(self, result: str) -> None:
        self._metrics.config_reloads.labels(result).inc()
        self._metrics.config_is_current.set(result == "success")
