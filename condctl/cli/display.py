"""Output for people. Whatever came from a cluster or a file passes through `plain`."""

import asyncio
import errno
import json
import os
import stat
import time
from collections.abc import Coroutine, Iterator, Sequence
from typing import Any, TypeVar

import click
import msgspec
import yaml
from rich.console import Console, RenderableType
from rich.text import Text

from condctl.core.model.conditions import (
    AVAILABLE,
    FALSE,
    PROGRESSING,
    READY,
    RECONCILING,
    TRUE,
    UNKNOWN,
)
from condctl.core.model.text import printable

T = TypeVar("T")
_GAP = 2


class _Console(Console):
    def on_broken_pipe(self) -> None:
        """Leave it to `main`. rich would exit from inside a task, which prints a traceback."""
        raise _broken_pipe()


def _broken_pipe() -> OSError:
    return BrokenPipeError(errno.EPIPE, os.strerror(errno.EPIPE))


def console() -> Console:
    terminal = _Console(markup=False, emoji=False, highlight=False)
    if terminal.no_color:
        terminal = _Console(markup=False, emoji=False, highlight=False, color_system=None)
    if not terminal.is_terminal:
        terminal.width = 10_000  # In a pipe, a line stays one line.
    return terminal


def plain(text: str, style: str = "") -> Text:
    return Text(printable(text), style)


def colour(condition: str, status: str) -> str:
    if status not in (TRUE, FALSE):
        return "yellow" if status == UNKNOWN else "dim"
    if condition.endswith((AVAILABLE, READY)):
        return "green" if status == TRUE else "bold red"
    if status == FALSE:
        return "dim"
    return "cyan" if condition.endswith((PROGRESSING, RECONCILING)) else "bold red"


def print_trimmed(out: Console, renderable: RenderableType) -> None:
    """Print without the spaces that rich pads each line with."""
    for segments in out.render_lines(renderable, pad=False):
        line = Text.assemble(*((segment.text, segment.style or "") for segment in segments))
        line.rstrip()
        out.print(line, soft_wrap=True)


class Table:
    """Columns as kubectl prints them. They stay put when rows are added later."""

    def __init__(self, out: Console, *, fit: bool = True) -> None:
        """To `fit` a terminal, the last column wraps and the widest others lose their middles."""
        self._out, self._fit = out, fit and out.is_terminal
        self._widths: dict[int, int] = {}

    def print(self, rows: Sequence[Sequence[Text]]) -> None:
        for line in self.lines(rows):
            self._out.print(line, soft_wrap=True)

    def lines(self, rows: Sequence[Sequence[Text]]) -> Iterator[Text]:
        for row in rows:
            for column, cell in enumerate(row):
                self._widths[column] = max(self._widths.get(column, 0), cell.cell_len)
        *widths, room = self._fitted() if self._fit else self._widths.values()
        indent = Text(" " * (sum(widths) + _GAP * len(widths)))
        for *cells, last in rows:
            cut = map(_without_middle, cells, widths)
            start = Text.assemble(
                *(c + " " * (w + _GAP - c.cell_len) for c, w in zip(cut, widths, strict=True))
            )
            for part in (
                last.wrap(self._out, room, overflow="fold") if last.cell_len > room else [last]
            ):
                line, start = start + part, indent
                line.rstrip()
                yield line

    def _fitted(self) -> list[int]:
        *widths, last = self._widths.values()
        space = self._out.width - _GAP * len(widths)
        while widths and sum(widths) + min(last, space // 3) > space and max(widths) > 3:
            widths[widths.index(max(widths))] -= 1
        return [*widths, max(1, space - sum(widths))]


def _without_middle(cell: Text, width: int) -> Text:
    """Names that differ do so at either end."""
    if len(cell) <= width:
        return cell
    tail = (width - 1) // 2
    return Text(f"{cell.plain[: width - 1 - tail]}~{cell.plain[len(cell) - tail :]}", cell.style)


async def while_read(work: Coroutine[Any, Any, T]) -> T:
    """End the work when standard output's reader leaves, which no write may come to show."""
    loop, task = asyncio.get_running_loop(), asyncio.create_task(work)
    if os.name != "posix" or not stat.S_ISFIFO(os.fstat(1).st_mode):
        return await task
    # The writing end of a pipe is reported as readable only once its reader has left.
    has_left = loop.create_future()
    loop.add_reader(1, has_left.cancel)
    try:
        await asyncio.wait([task, has_left], return_when=asyncio.FIRST_COMPLETED)
    finally:
        loop.remove_reader(1)
        # Its requests must end before the caller closes the client.
        task.cancel()
        await asyncio.wait([task])
    if task.cancelled():
        raise _broken_pipe()
    return task.result()


def time_of_day() -> str:
    return time.strftime("%H:%M:%S")


def print_data(value: Any, output: str, *, stream: bool = False) -> None:
    data = msgspec.to_builtins(value)
    if output == "json":
        click.echo(json.dumps(data, indent=None if stream else 2))
    else:
        # By way of JSON, so that equal values do not become YAML anchors.
        plain_data = json.loads(json.dumps(data))
        click.echo(yaml.safe_dump(plain_data, sort_keys=False, explicit_start=stream), nl=False)
