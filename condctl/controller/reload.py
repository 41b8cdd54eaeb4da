"""Follows the config file, and gives each version of it that can be read."""

import asyncio
from collections.abc import Callable, Sequence
from pathlib import Path

from condctl.config.rules import Rule
from condctl.model.text import CondctlError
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
    def __init__(self, file: ConfigFile, metrics: Metrics) -> None:
        self._file, self._metrics = file, metrics
        self._handled = self._seen = file.stamp_at_start

    async def next_rules(self) -> Sequence[Rule]:
        """Wait for a new version of the file that can be read."""
        while True:
            await asyncio.sleep(LOOK_EVERY)
            before, self._seen = self._seen, self._file.stamp()
            if self._seen == before != self._handled:
                self._handled = self._seen
                if (rules := await self._reload()) is not None:
                    return rules

    async def _reload(self) -> Sequence[Rule] | None:
        try:
            rules = await asyncio.to_thread(self._file.read)
        except CondctlError as error:
            self._count("failure")
            log.error("cannot reload the config; the old one stays in force", error=str(error))
        except Exception:  # Whatever a file holds, the next version must still be read.
            self._count("failure")
            log.exception("cannot reload the config; the old one stays in force")
        else:
            self._count("success")
            log.info("config reloaded", file=str(self._file.path), rules=len(rules))
            return rules
        return None

    def _count(self, result: str) -> None:
        self._metrics.config_reloads.labels(result).inc()
        self._metrics.config_is_current.set(result == "success")
