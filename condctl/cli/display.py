"""Output for people. Whatever came from a cluster or a file passes through `plain`."""

import json
from collections.abc import Sequence
from typing import Any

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


def console() -> Console:
    terminal = Console(markup=False, emoji=False, highlight=False)
    if terminal.no_color:
        terminal = Console(markup=False, emoji=False, highlight=False, color_system=None)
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

    def __init__(self, out: Console) -> None:
        self._out = out
        self._widths: dict[int, int] = {}

    def print(self, rows: Sequence[Sequence[Text]]) -> None:
        for row in rows:
            for column, cell in enumerate(row):
                self._widths[column] = max(self._widths.get(column, 0), cell.cell_len)
        for *cells, last in rows:
            padded = [c + " " * (self._widths[i] + 2 - c.cell_len) for i, c in enumerate(cells)]
            self._out.print(Text.assemble(*padded, last), soft_wrap=True)


def print_data(value: Any, output: str, *, stream: bool = False) -> None:
    data = msgspec.to_builtins(value)
    if output == "json":
        click.echo(json.dumps(data, indent=None if stream else 2))
    else:
        # By way of JSON, so that equal values do not become YAML anchors.
        plain_data = json.loads(json.dumps(data))
        click.echo(yaml.safe_dump(plain_data, sort_keys=False, explicit_start=stream), nl=False)
