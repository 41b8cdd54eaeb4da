import asyncio
import time
from collections import Counter
from collections.abc import Sequence

import click
import msgspec
from msgspec.structs import replace
from rich.text import Text

from condctl.cli import display
from condctl.cli.display import plain
from condctl.cli.file_status import show_files
from condctl.cli.options import (
    Connection,
    config_option,
    connection_options,
    flag,
    output_option,
    read_input,
)
from condctl.cli.overview import show_overview
from condctl.core.config.reader import OPERATOR_STATUS, parse_reference, read_config
from condctl.core.config.rules import Rule
from condctl.core.kinds.table import KINDS, workload_kind
from condctl.core.model.conditions import MAIN_TYPES, Reason
from condctl.core.model.durations import format_age
from condctl.core.model.errors import CondctlError, InputError
from condctl.core.model.resources import Resource
from condctl.core.model.selectors import Selector, parse_selector
from condctl.core.model.targets import Target, read_target
from condctl.core.model.text import format_time, parse_time, printable
from condctl.core.publish.liveness import Roll
from condctl.core.select.scopes import Scope
from condctl.inspect.roll_call import call_roll
from condctl.inspect.summary import NONE, Summary, summarise
from condctl.inspect.survey import Survey
from condctl.kube.client import Client
from condctl.kube.discovery import resolve
from condctl.kube.errors import ApiError, Expired, NotFound
from condctl.kube.informer import Informer
from condctl.telemetry import logs
from condctl.telemetry.health import Pulse
from condctl.telemetry.metrics import Metrics

# A heartbeat holds for 45 s, so with this a watcher learns of a death within a minute.
_ROLL_CALL_EVERY = 10.0


@click.command()
@click.argument("reference", nargs=-1, metavar="[RESOURCE[/NAME]]")
@connection_options
@config_option
@click.option(
    "-l", "--selector", default="", metavar="LABELS", help="Only objects with these labels."
)
@click.option(
    "-f", "--filename", multiple=True, type=click.Path(), help="Saved objects, or - for stdin."
)
@click.option("-w", "--watch", is_flag=True, help="Then print a row for each transition.")
@output_option
def status(
    reference: tuple[str, ...],
    connection: Connection,
    config: str,
    selector: str,
    filename: tuple[str, ...],
    watch: bool,
    output: str | None,
) -> None:
    """Show the published conditions, or judge workloads directly. The worst come first.

    Exits 1 if any object is unavailable, degraded, or stale because no live condctl keeps it.

    \b
    Examples:
      condctl status all -A             # every workload; needs nothing installed
      condctl status deploy             # or sts, or ds
      condctl status                    # every OperatorStatus here
      condctl status widgets -A -o wide
      condctl status widget/main --watch
      condctl status -f saved.yaml      # each object's state as a need
    """
    if filename:
        if reference or selector or watch:
            raise InputError("-f takes no resource, no --selector and no --watch")
        raise click.exceptions.Exit(int(show_files(filename, output)))
    kinds: list[str] = []
    if reference or not config:
        kind, name = parse_reference("/".join(reference)) if reference else (OPERATOR_STATUS, "")
        kinds = [*KINDS] if reference == ("all",) else [*filter(None, [workload_kind(kind)])]
        rules = [Rule(kind, name=name)]
    else:
        rules = read_config(read_input(config), config)
    with flag("--selector"):
        labels = parse_selector(selector).requirements
    access = connection.access()
    namespace = connection.scope(access.namespace)
    rules = [
        replace(
            r,
            namespace=r.namespace or namespace,
            selector=Selector.of(r.selector.requirements + labels),
        )
        for r in rules
    ]

    async def show(client: Client) -> bool:
        scope = Scope(namespace, rules[0].name, rules[0].selector)
        if kinds:
            return await show_overview(client, kinds, scope, output, watch)
        try:
            sources = [(await resolve(client, rule.kind), rule) for rule in rules]
        except NotFound:
            if reference or config:
                raise
            click.echo("OperatorStatus is not installed, so this is `status all`.", err=True)
            return await show_overview(client, [*KINDS], scope, output, watch)
        return await _show(client, sources, output, watch)

    async def connect() -> bool:
        async with Client(access) as client:
            return await (display.while_read(show(client)) if watch else show(client))

    if asyncio.run(connect()):
        raise click.exceptions.Exit(1)


async def _show(
    client: Client, sources: Sequence[tuple[Resource, Rule]], output: str | None, watch: bool
) -> bool:
    found: list[tuple[Resource, Target]] = []
    for resource, rule in sources:
        targets = await Survey(client).targets(resource, rule)
        if rule.name and not targets and not watch and len(sources) == 1:
            where = f" in {rule.namespace}" if resource.namespaced else ""
            raise CondctlError(f"{resource}/{rule.name} not found{where}")
        found += [(resource, target) for target in targets]
    homes = {client.access.namespace, *(rule.namespace.strip("*") for _, rule in sources)}
    roll = await call_roll(client, homes | {target.namespace for _, target in found})
    rows = {row for resource, target in found for row in summarise(resource, target, roll)}
    namespaces = {rule.namespace for resource, rule in sources if resource.namespaced}
    printer = _Printer(
        output,
        watch,
        show_namespace=len(namespaces) > 1 or "*" in namespaces,
        show_kind=len({resource for resource, _ in sources}) > 1,
    )
    printer.print(sorted(rows, key=Summary.urgency))
    if watch:
        await _follow(client, sources, printer, roll, homes)
    return any(row.unhealthy for row in rows)


async def _follow(
    client: Client,
    sources: Sequence[tuple[Resource, Rule]],
    printer: "_Printer",
    roll: Roll,
    homes: set[str],
) -> None:
    logs.configure("warning", "console")
    metrics = Metrics()
    followers = [_Follower(resource, printer, roll) for resource, _ in sources]
    informers: list[Informer[Target]] = [
        Informer(
            client, metrics, res, Scope(r.namespace, r.name, r.selector), read_target, follower
        )
        for (res, r), follower in zip(sources, followers, strict=True)
    ]

    async def call_roll_again() -> None:
        while True:
            await asyncio.sleep(_ROLL_CALL_EVERY)
            in_use = {t.namespace for informer in informers for t in informer.items.values()}
            fresh = await call_roll(client, homes | in_use)
            for follower, informer in zip(followers, informers, strict=True):
                follower.roll = fresh
                for target in informer.items.values() if informer.freshness.current else ():
                    follower.changed(None, target)

    await asyncio.gather(call_roll_again(), *(informer.run(Pulse()) for informer in informers))


class _Printer:
    def __init__(
        self, output: str | None, stream: bool, *, show_namespace: bool, show_kind: bool
    ) -> None:
        self._output, self._stream = output, stream
        self._show_namespace, self._show_kind = show_namespace, show_kind
        self._table = display.Table(display.console(), fit=output != "wide")
        self._has_header = False
        self._shown: dict[tuple[str, ...], tuple[object, ...]] = {}
        self._notes: set[str] = set()

    def print(self, rows: Sequence[Summary]) -> None:
        rows = [row for row in rows if self._is_news(row)]
        if self._output in ("json", "yaml"):
            now = {"time": format_time(time.time())}
            timed = (msgspec.to_builtins(row) | now for row in rows)
            for value in timed if self._stream else [{"items": rows}]:
                display.print_data(value, self._output, stream=self._stream)
        elif rows:
            titles = ["NAMESPACE"] * self._show_namespace + ["NAME", *map(str.upper, MAIN_TYPES)]
            titles += (
                ["REASON", "AGE"] + ["TIME"] * self._stream + ["MESSAGE"] * (self._output == "wide")
            )
            header = [] if self._has_header else [[plain(title, "bold") for title in titles]]
            self._table.print(header + [self._cells(row) for row in rows])
            self._has_header = True
        elif not self._stream:
            click.echo("No resources found.", err=True)
        self._print_notes(rows)

    def _print_notes(self, rows: Sequence[Summary]) -> None:
        doubts = Counter((r.stale, r.reporter) for r in rows if r.reporter and r.stale is not False)
        for (stale, detail), count in doubts.items():
            note = f"{'Stale' if stale else 'Cannot tell whether it is stale'}: {detail}"
            if stale or note not in self._notes:
                self._notes.add(note)
                click.echo(printable(note) + f" ({count} rows)" * (count > 1), err=True)

    def _is_news(self, row: Summary) -> bool:
        key = (row.kind, row.namespace, row.name, row.prefix)
        state = (row.available, row.progressing, row.degraded, row.reason, bool(row.stale))
        before, self._shown[key] = self._shown.get(key), state
        return before != state

    def _cells(self, row: Summary) -> list[Text]:
        name = f"{row.kind.lower()}/{row.name}" if self._show_kind else row.name
        statuses = zip(MAIN_TYPES, (row.available, row.progressing, row.degraded), strict=True)
        since = parse_time(row.since)
        # Unreadable already says that nothing is known, and says why.
        stale = row.stale and row.reason != Reason.UNREADABLE
        return [
            *[plain(row.namespace or NONE)] * self._show_namespace,
            plain(f"{name}:{row.prefix}" if row.prefix else name),
            *(plain(v, "dim" if row.stale else display.colour(kind, v)) for kind, v in statuses),
            plain("Stale", "bold yellow") if stale else plain(row.reason or NONE),
            plain(NONE if since is None else format_age(time.time() - since)),
            *[plain(display.time_of_day(), "dim")] * self._stream,
            *[plain(row.message)] * (self._output == "wide"),
        ]


class _Follower:
    def __init__(self, resource: Resource, printer: _Printer, roll: Roll) -> None:
        self._resource, self._printer, self.roll = resource, printer, roll

    def changed(self, old: Target | None, new: Target | None) -> None:
        if new:
            self._printer.print(summarise(self._resource, new, self.roll))
        elif old:
            empty = summarise(self._resource, replace(old, conditions_json=None), Roll(0.0))[0]
            self._printer.print([replace(empty, reason="<deleted>")])

    def synced(self) -> None:
        pass

    def interrupted(self, error: ApiError | None) -> None:
        if error and not isinstance(error, Expired):
            logs.log.warning("watch failed; trying again", error=str(error))
