"""`condctl status all`: every workload, judged with nothing installed."""

import time
from collections import Counter
from collections.abc import Sequence

import click
import msgspec
from msgspec.structs import replace
from rich.text import Text

from condctl.cli import display
from condctl.cli.display import plain
from condctl.core.model.errors import CondctlError
from condctl.core.model.names import ALL_NAMESPACES
from condctl.core.model.resources import PODS
from condctl.core.model.text import format_time, printable
from condctl.core.select.scopes import Scope
from condctl.inspect.census import Census, pod_feeds, workload_feed
from condctl.inspect.feeds import LiveFeeds, Reading, read_feeds
from condctl.inspect.overview import Row, State, overview
from condctl.inspect.owners import Owners
from condctl.kube.client import Client
from condctl.telemetry import logs

_STYLES = {
    State.UNAVAILABLE: "bold red",
    State.DEGRADED: "bold red",
    State.FAILING: "yellow",
    State.ROLLING_OUT: "cyan",
    State.HEALTHY: "green",
}
# A clock can run out with no event, so a watch judges again this often.
_LOOK_EVERY = 5.0
_DELETED = "<deleted>"


async def show_overview(
    client: Client, kinds: Sequence[str], scope: Scope, output: str | None, watch: bool
) -> bool:
    """Returns whether anything is unavailable, degraded or unseen."""
    feeds = [workload_feed(kind, scope) for kind in kinds]
    first, owners = (
        await read_feeds(client, feeds + pod_feeds(scope.namespace)),
        Owners(client, scope.namespace),
    )

    async def judge(reading: Reading) -> list[Row]:
        census = Census(reading, client.server_time())
        await owners.learn(census.lineages.values())
        return overview(census, owners)

    refusals = [found for feed in feeds if isinstance(found := first[feed], CondctlError)]
    if len(refusals) == len(feeds):
        raise refusals[0]
    rows = await judge(first)
    if scope.name and not (rows or watch):
        raise CondctlError(f"{kinds[0]} {scope.name} not found in {scope.namespace}")
    printer = _Printer(output, watch, show_namespace=scope.namespace == ALL_NAMESPACES)
    printer.print(rows)
    for refusal in refusals:
        click.echo(f"error: some workloads are not shown: {refusal}", err=True)
    if any(f.resource == PODS and isinstance(found, CondctlError) for f, found in first.items()):
        click.echo("warning: pods may not be read, so no cause is named", err=True)
    if watch:
        logs.configure("error", "console")
        async with LiveFeeds(client, first) as live:
            problem = ""
            while True:
                started = time.monotonic()
                if reading := live.reading():
                    printer.print(await judge(reading))
                elif live.problem and not problem:
                    click.echo(f"warning: trying again: {printable(live.problem)}", err=True)
                problem = live.problem
                # In a large cluster, judging takes a fifth of the time at most.
                await live.pause(max(0.2, 4 * (time.monotonic() - started)), _LOOK_EVERY)
    return bool(refusals) or any(row.unhealthy for row in rows)


class _Printer:
    def __init__(self, output: str | None, stream: bool, *, show_namespace: bool) -> None:
        self._output, self._stream, self._show_namespace = output, stream, show_namespace
        self._table = display.Table(display.console(), fit=output != "wide")
        self._shown: dict[tuple[str, str, str], Row] = {}
        self._has_header = False

    def print(self, rows: Sequence[Row]) -> None:
        before, self._shown = self._shown, {(r.namespace, r.kind, r.name): r for r in rows}
        news = [
            row
            for key, row in self._shown.items()
            if key not in before or _gist(before[key]) != _gist(row)
        ]
        news += [
            replace(before[key], reason=_DELETED) for key in before.keys() - self._shown.keys()
        ]
        if self._output in ("json", "yaml"):
            now = {"time": format_time(time.time())}
            stream = [msgspec.to_builtins(row) | now for row in news] if self._stream else None
            for value in [{"items": rows}] if stream is None else stream:
                display.print_data(value, self._output, stream=self._stream)
            return
        titles = ["TIME"] * self._stream + ["NAMESPACE"] * self._show_namespace + ["NAME", "STATE"]
        titles += ["REASON", "WORKLOADS"] * (self._output == "wide") + ["CAUSE"]
        if news:
            header = [[plain(title, "bold") for title in titles]] * (not self._has_header)
            self._table.print(header + [self._cells(row) for row in news])
            self._has_header = True
        if not self._stream:
            click.echo(_count(rows), err=not rows)

    def _cells(self, row: Row) -> list[Text]:
        gone = row.reason == _DELETED
        return [
            *[plain(display.time_of_day(), "dim")] * self._stream,
            *[plain(row.namespace or "<none>")] * self._show_namespace,
            plain(f"{row.kind.lower()}/{row.name}"),
            plain(_DELETED, "dim") if gone else plain(row.state, _STYLES.get(row.state, "")),
            *[plain(row.reason), plain(str(len(row.workloads)))] * (self._output == "wide"),
            plain("" if gone else row.cause),
        ]


def _gist(row: Row) -> tuple[str, ...]:
    """A count that moves in a rollout is no news, but a new cause of a fault is."""
    return row.state, row.reason, row.cause if row.unhealthy or row.state is State.FAILING else ""


def _count(rows: Sequence[Row]) -> str:
    if not rows:
        return "No resources found."
    states, workloads = Counter(row.state for row in rows), sum(len(r.workloads) for r in rows)
    counts = ", ".join(f"{count} {state}" for state, count in states.items())
    return f"{counts} ({workloads} workload{'s' * (workloads != 1)})"
