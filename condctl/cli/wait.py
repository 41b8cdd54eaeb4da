"""`condctl wait`, which shows a live table on a terminal, and else a line a change."""

import asyncio
import contextlib
import time
from collections.abc import Sequence
from typing import Self

import click
from rich.console import Console, Group
from rich.live import Live

from condctl.cache.cache import WatchedCache
from condctl.cli import display
from condctl.cli.display import Table, plain
from condctl.cli.explain import aim_commands, print_reports, rule_chooser
from condctl.cli.options import (
    Connection,
    Duration,
    LeaseFlags,
    Selection,
    config_option,
    connection_options,
    file_options,
    flag,
    parse_references,
    read_inputs,
    workload_kinds_option,
)
from condctl.inspect.explain import explain_live
from condctl.inspect.gate import Limits, Outcome
from condctl.inspect.instances import Instances
from condctl.inspect.manifests import Manifest
from condctl.inspect.outcome import Report
from condctl.inspect.releases import add_release, is_release
from condctl.inspect.reports import Explanation
from condctl.inspect.subjects import HELM, Wanted
from condctl.inspect.waiter import Gates, Rows, Waiter
from condctl.kube.client import Client
from condctl.kube.errors import ApiError, NotFound
from condctl.model.meta import KindRef
from condctl.model.selectors import Selector, parse_selector
from condctl.model.text import CondctlError, InputError, format_duration, printable
from condctl.selection.scopes import Scope
from condctl.workloads.table import KINDS

_STYLES = {Outcome.FAILED: "bold red", Outcome.WAITING: "cyan", Outcome.DONE: "green"}
_DRAW_EVERY = 0.2


class WaitDisplay:
    def __init__(self, out: Console) -> None:
        self._out, self._started = out, time.monotonic()
        is_live = out.is_terminal and not out.is_dumb_terminal
        self._live = Live(console=out, auto_refresh=False) if is_live else None
        self._shown: Rows = {}
        self._problem, self._drawn_at = "", 0.0

    def __enter__(self) -> Self:
        if self._live:
            self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._live:
            self._draw(self._live)
            self._live.stop()

    def show(self, changed: Rows, problem: str) -> None:
        lines = [f"waiting  {problem}"] if problem and not self._problem else []
        for key, rows in changed.items():
            before = set(self._shown.get(key, ()))
            lines += [f"{r.outcome:<7}  {r.label} {r.text}" for r in rows if r not in before]
            self._shown[key] = rows
        self._problem = problem
        if not self._live:
            for line in lines:
                self._line(line)
        elif time.monotonic() - self._drawn_at >= _DRAW_EVERY:
            self._draw(self._live)

    def _line(self, text: str) -> None:
        self._out.print(plain(f"{self._elapsed():>6}  {text}"), soft_wrap=True)

    def _elapsed(self) -> str:
        return format_duration(int(time.monotonic() - self._started))

    def _draw(self, live: Live) -> None:
        # What is unfinished comes first, in case the terminal is too short for all.
        everything = [row for rows in self._shown.values() for row in rows]
        ordered = [row for outcome in Outcome for row in everything if row.outcome is outcome]
        self._drawn_at = time.monotonic()
        rows = [
            [plain(one.outcome, _STYLES.get(one.outcome, "dim")), plain(one.label), plain(one.text)]
            for one in ordered[: max(1, self._out.height - 3)]
        ]
        done = sum(one.outcome not in (Outcome.WAITING, Outcome.FAILED) for one in ordered)
        summary = plain(f"{done} of {len(ordered)} done after {self._elapsed()}", "dim")
        lines = [*(Table(self._out).lines(rows) if rows else ()), summary]
        lines += [plain(self._problem, "yellow")] if self._problem else []
        live.update(Group(*lines), refresh=True)


_EXPLAIN_WITHIN = 5.0
_MOST_EXPLAINED = 3


@click.command()
@click.argument("reference", nargs=-1, metavar="[RESOURCE/NAME]...")
@file_options("Manifests, a directory of them, or - for stdin.")
@click.option("-l", "--selector", default="", metavar="LABELS", help="Objects with these labels.")
@click.option("--timeout", type=Duration(), default="10m", show_default=True)
@click.option(
    "--fail-after",
    type=Duration(),
    default="30s",
    show_default=True,
    help="How long new pods may be crashing, unpullable or misconfigured.",
)
@click.option(
    "--stable-for",
    type=Duration(),
    default="10s",
    show_default=True,
    help="How long each pod must have been ready.",
)
@click.option("-o", "--output", type=click.Choice(["json", "yaml"]), help="Print only the outcome.")
@config_option
@workload_kinds_option
@connection_options
def wait(
    reference: tuple[str, ...],
    filename: tuple[str, ...],
    recursive: bool,
    output: str | None,
    selector: str,
    timeout: float,
    fail_after: float,
    stable_for: float,
    config: str,
    workload_kinds: tuple[str, ...],
    connection: Connection,
) -> None:
    """Wait until a deploy is rolled out and available, or say why it is not.

    It needs nothing in the cluster. Exits 1 on a fault, at the timeout, or if it finds nothing.

    \b
    Examples:
      condctl wait deploy/web widget/main --timeout 5m
      condctl wait -l app.kubernetes.io/instance=shop
      condctl wait -f manifests/ job/migrate -o json
      condctl wait helm/shop
    """
    deadline = time.monotonic() + timeout
    with flag("--selector"):
        labels = parse_selector(selector)
    if not (reference or filename or labels):
        raise InputError("expected RESOURCE/NAME, such as deployment/web, or -l LABELS, or -f FILE")
    chooser = rule_chooser(Selection(config, workload_kinds=workload_kinds))
    access = connection.access()
    namespace = connection.scope(access.namespace)
    manifest, files = Manifest(), read_inputs(filename, recursive=recursive)
    manifest.add(files, connection.namespace or access.namespace)
    asked = _from_arguments(reference, namespace, labels) if reference or labels else []
    manifest.wanted += [wanted for wanted in asked if not is_release(wanted.kind)]
    report = Report(not_judged=manifest.not_judged)

    # Where no heartbeat says, this is the checkpoint of a `condctl run` with the same config.
    rules = connection.place(chooser.configured or (), access)
    leases = LeaseFlags().leases(rules, connection.home(access)) if rules else None

    async def follow(client: Client) -> tuple[Gates, Waiter]:
        for scope in (wanted.scope for wanted in asked if is_release(wanted.kind)):
            async with asyncio.timeout_at(deadline + _EXPLAIN_WITHIN):
                await add_release(client, manifest, scope.namespace, scope.name)
        async with WatchedCache.for_command(client) as cache:
            limits = Limits(fail_after, stable_for)
            gates = Gates(cache, Instances(client, leases), chooser, namespace, limits)
            waiter = Waiter(client, gates, manifest, deadline)
            try:
                with WaitDisplay(out) as shown:
                    while waiter.outcome is None:
                        shown.show(await waiter.step(), waiter.problem)
            finally:
                report.take(gates, waiter)
        for one in waiter.skipped:
            click.echo(f"warning: {printable(one.why)}", err=True)
        return gates, waiter

    async def explain(client: Client, asked: Sequence[Wanted]) -> list[Explanation]:
        # The cause is already known, so more detail is worth only a short try.
        with contextlib.suppress(CondctlError, TimeoutError):
            async with asyncio.timeout(_EXPLAIN_WITHIN):
                return await explain_live(
                    client, Instances(client, leases), chooser, namespace, asked
                )
        return []

    async def run() -> None:
        async with Client(access) as client:
            # The progress display would draw over a credential plugin's prompt.
            await client.log_in()
            gates, waiter = await follow(client)
            if waiter.outcome is Outcome.DONE:
                return
            left = [
                (k, r)
                for k, rows in gates.rows.items()
                for r in rows
                if r.outcome is waiter.outcome
            ]
            # A release that has failed is only the sum of what failed in it.
            left.sort(key=lambda pair: gates.about.get(pair[0], ("",))[0] == HELM)
            subjects = filter(None, (gates.controller.targets.get(key) for key, _ in left))
            told = list(dict.fromkeys(subject.reference for subject in subjects))[:_MOST_EXPLAINED]
            told = [wanted for wanted in told if not is_release(wanted.kind)] or told
            if told and not waiter.problem and (reports := await explain(client, told)):
                out.line()
                print_reports(out, aim_commands(reports, connection))
                report.explanations = reports
        causes = [f"{row.label} {row.text}" for _, row in left[:_MOST_EXPLAINED]]
        causes += [f"and {len(left) - _MOST_EXPLAINED} more"] if len(left) > _MOST_EXPLAINED else []
        is_late = waiter.outcome is Outcome.WAITING
        report.outcome = (
            "Unreadable" if is_late and waiter.problem else "TimedOut" if is_late else "Failed"
        )
        start = f"timed out after {format_duration(timeout)}: " if is_late else ""
        raise CondctlError(start + "; ".join(filter(None, [waiter.problem, *causes])))

    def finish() -> None:
        if output:
            display.print_data(report, output)
        elif report.items or report.not_judged:
            for line in report.summary():
                out.print(plain(line), soft_wrap=True)

    out = display.console()
    out.quiet = bool(output)
    try:
        asyncio.run(run())
    except InputError:
        raise
    except (CondctlError, TimeoutError) as error:
        report.message = printable(str(error) or "the API server does not answer")
        if report.outcome == "Done":
            is_unseen = isinstance(error, ApiError | TimeoutError) and not isinstance(
                error, NotFound
            )
            report.outcome = "Unreadable" if is_unseen else "Failed"
        finish()
        raise CondctlError(report.message) from None
    finish()


def _from_arguments(words: Sequence[str], namespace: str, labels: Selector) -> list[Wanted]:
    if not words or list(words) == ["all"]:
        return [Wanted(KindRef(kind), Scope(namespace, selector=labels)) for kind in KINDS]
    named = parse_references(words)
    if any(is_release(kind) and not name for kind, name in named):
        raise InputError("expected a release's name, as in helm/shop")
    return [Wanted(kind, Scope(namespace, name, labels)) for kind, name in named]
