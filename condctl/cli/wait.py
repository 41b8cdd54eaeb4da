import asyncio
import contextlib
from collections.abc import Sequence

import click

from condctl.cli import display
from condctl.cli.explain import aim_commands, rule_chooser
from condctl.cli.explain_tree import print_reports
from condctl.cli.options import (
    Connection,
    Duration,
    Selection,
    config_option,
    connection_options,
    flag,
    read_input,
    workload_kinds_option,
)
from condctl.cli.wait_display import WaitDisplay
from condctl.core.config.reader import parse_reference
from condctl.core.kinds.table import KINDS
from condctl.core.model.durations import format_duration
from condctl.core.model.errors import CondctlError, InputError
from condctl.core.model.resources import KindRef
from condctl.core.model.selectors import Selector, parse_selector
from condctl.core.model.workloads import Workload
from condctl.core.select.scopes import Scope
from condctl.inspect.awaited import Awaited
from condctl.inspect.gate import Gate, outcome_of
from condctl.inspect.inquiry import Inquiry
from condctl.inspect.manifests import read_manifests
from condctl.inspect.reach import Wanted
from condctl.inspect.reports import Explanation
from condctl.inspect.waiter import Look, Waiter
from condctl.kube.client import Client
from condctl.telemetry import logs

_EXPLAIN_WITHIN = 10.0
_MOST_EXPLAINED = 3


@click.command()
@click.argument("reference", nargs=-1, metavar="[RESOURCE/NAME]...")
@click.option(
    "-f", "--filename", multiple=True, type=click.Path(), help="Manifests, or - for stdin."
)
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
@config_option
@workload_kinds_option
@connection_options
def wait(
    reference: tuple[str, ...],
    filename: tuple[str, ...],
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
      helm get manifest shop | condctl wait -f -
    """
    with flag("--selector"):
        labels = parse_selector(selector)
    if not (reference or filename or labels):
        raise InputError("expected RESOURCE/NAME, such as deployment/web, or -l LABELS, or -f FILE")
    chooser = rule_chooser(Selection(config, workload_kinds=workload_kinds))
    access = connection.access()
    namespace = connection.scope(access.namespace)
    wanted = _from_files(filename, connection.namespace or access.namespace)
    if reference or labels:
        wanted += _from_arguments(reference, namespace, labels)
    logs.configure("error", "console")

    async def run() -> None:
        async with Client(access) as client:
            gate, out = Gate(fail_after, stable_for), display.console()
            # The progress display would draw over a credential plugin's prompt.
            await client.log_in()
            with WaitDisplay(out) as shown:
                waiter = Waiter(client, Awaited(client, wanted, chooser), gate, shown)
                look = await waiter.wait(timeout)
            if look and outcome_of([one for one, _ in look]) == "done":
                return
            failed = [pair for pair in look if pair[0].outcome == "failed"]
            unfinished = failed or [pair for pair in look if pair[0].outcome == "waiting"]
            reports = await _explain(Inquiry(client, chooser), unfinished, namespace)
            if reports:
                out.line()
                print_reports(out, aim_commands(reports, connection))
            causes = [f"{one.label} {one.text}" for one, _ in unfinished[:_MOST_EXPLAINED]]
            start = "" if failed else f"timed out after {format_duration(timeout)}: "
            raise CondctlError(start + "; ".join(filter(None, [waiter.problem, *causes])))

    asyncio.run(run())


def _from_arguments(words: Sequence[str], namespace: str, labels: Selector) -> list[Wanted]:
    """They are as kubectl takes them: KIND/NAME ..., KIND NAME ..., or KIND alone."""
    if not words or list(words) == ["all"]:
        return [Wanted(KindRef(kind), Scope(namespace, selector=labels)) for kind in KINDS]
    if len(words) > 1 and not any("/" in word for word in words):
        words = [f"{words[0]}/{name}" for name in words[1:]]
    return [
        Wanted(kind, Scope(namespace, name, labels)) for kind, name in map(parse_reference, words)
    ]


def _from_files(paths: Sequence[str], namespace: str) -> list[Wanted]:
    files = [("<stdin>" if path == "-" else path, read_input(path)) for path in paths]
    saved = read_manifests(files, namespace)
    wanted = [Wanted(KindRef(w.kind), Scope(w.namespace, w.name)) for w in saved.workloads]
    for kind, target in saved.targets:
        wanted.append(
            Wanted(kind, Scope(target.namespace or namespace, target.name), tentative=True)
        )
    return wanted


async def _explain(inquiry: Inquiry, unfinished: Look, namespace: str) -> list[Explanation]:
    subjects = {
        (subject if isinstance(subject, Workload) else subject[1]).uid: subject
        for _, subject in unfinished
        if subject
    }
    reports = []
    # The cause is already known, so more detail is worth only a short try.
    with contextlib.suppress(CondctlError, TimeoutError):
        async with asyncio.timeout(_EXPLAIN_WITHIN):
            for subject in [*subjects.values()][:_MOST_EXPLAINED]:
                if isinstance(subject, Workload):
                    reports.append(await inquiry.of_workload(subject))
                else:
                    reports += await inquiry.of_target(*subject, namespace)
    return reports
