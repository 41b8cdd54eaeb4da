"""How `wait` shows its progress: a live table on a terminal, and else a line a change."""

import time
from collections.abc import Sequence
from typing import Self

from rich.console import Console, Group
from rich.live import Live

from condctl.cli.display import Table, plain
from condctl.core.model.durations import format_duration
from condctl.inspect.gate import Progress

_STYLES = {"failed": "bold red", "waiting": "cyan", "done": "green"}


class WaitDisplay:
    def __init__(self, out: Console) -> None:
        self._out, self._started = out, time.monotonic()
        is_live = out.is_terminal and not out.is_dumb_terminal
        self._live = Live(console=out, auto_refresh=False) if is_live else None
        self._shown: Sequence[Progress] = ()
        self._problem = ""

    def __enter__(self) -> Self:
        if self._live:
            self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._live:
            self._live.stop()

    def show(self, progress: Sequence[Progress]) -> None:
        before, self._shown, self._problem = set(self._shown), progress, ""
        if self._live:
            self._draw(self._live)
            return
        for one in progress:
            if one not in before:
                self._line(f"{one.outcome:<7}  {one.label} {one.text}")

    def problem(self, text: str) -> None:
        before, self._problem = self._problem, text
        if self._live:
            self._draw(self._live)
        elif text and not before:
            self._line(f"waiting  {text}")

    def _line(self, text: str) -> None:
        self._out.print(plain(f"{self._elapsed():>6}  {text}"), soft_wrap=True)

    def _elapsed(self) -> str:
        return format_duration(int(time.monotonic() - self._started))

    def _draw(self, live: Live) -> None:
        # What is unfinished comes first, in case the terminal is too short for all.
        ordered = sorted(self._shown, key=lambda one: [*_STYLES].index(one.outcome))
        rows = [
            [plain(one.outcome, _STYLES[one.outcome]), plain(one.label), plain(one.text)]
            for one in ordered[: max(1, self._out.height - 3)]
        ]
        done = sum(one.outcome == "done" for one in ordered)
        summary = plain(f"{done} of {len(ordered)} done after {self._elapsed()}", "dim")
        lines = [*(Table(self._out).lines(rows) if rows else ()), summary]
        live.update(
            Group(*lines, *[plain(self._problem, "yellow")] * bool(self._problem)), refresh=True
        )
