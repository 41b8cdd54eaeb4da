import asyncio

import click

from condctl.cli import display
from condctl.cli.explain_tree import print_reports
from condctl.cli.leases import LeaseFlags, lease_options
from condctl.cli.options import (
    Connection,
    Selection,
    connection_options,
    output_option,
    read_input,
    workload_options,
)
from condctl.core.config.reader import parse_reference, rule_for
from condctl.core.config.rules import placed
from condctl.core.kinds.table import workload_kind
from condctl.core.model.errors import CondctlError, InputError
from condctl.core.model.resources import PODS, KindRef
from condctl.core.select.scopes import Scope
from condctl.inspect.file_inquiry import explain_files, is_pod
from condctl.inspect.inquiry import Inquiry
from condctl.inspect.reports import Explanation
from condctl.inspect.rule_choice import RuleChooser, reader_for
from condctl.inspect.survey import Survey
from condctl.kube.client import Client
from condctl.kube.discovery import resolve
from condctl.kube.listing import list_all


@click.command()
@click.argument("reference", nargs=-1, metavar="[RESOURCE/NAME]")
@click.option(
    "-f", "--filename", multiple=True, type=click.Path(), help="Saved manifests, or - for stdin."
)
@workload_options
@connection_options
@lease_options
@output_option
def explain(
    reference: tuple[str, ...],
    filename: tuple[str, ...],
    selection: Selection,
    connection: Connection,
    lease_flags: LeaseFlags,
    output: str | None,
) -> None:
    """Show why a target, a workload or a pod's workload has its conditions.

    Exits 1 if it is unavailable, degraded, or stale because no live condctl keeps it.

    \b
    Examples:
      condctl explain widget/main --config condctl.yaml
      condctl explain deployment/web     # needs nothing in the cluster
      condctl explain pod/web-5d9c-x2
      kubectl get deploy,pods -o yaml | condctl explain -f -
    """
    kind, name = parse_reference("/".join(reference)) if reference else (None, "")
    chooser = rule_chooser(selection)
    if filename:
        files = [("<stdin>" if path == "-" else path, read_input(path)) for path in filename]
        reports = explain_files(files, kind, name, chooser, connection.namespace or "default")
    elif kind and name:
        reports = asyncio.run(_from_cluster(connection, lease_flags, kind, name, chooser))
    else:
        raise InputError("expected RESOURCE/NAME, such as deployment/web, or -f FILE")
    if output in ("json", "yaml"):
        display.print_data({"items": reports}, output)
    else:
        print_reports(display.console(), reports, wide=output == "wide")
    if any(report.unhealthy for report in reports):
        raise click.exceptions.Exit(1)


def rule_chooser(selection: Selection) -> RuleChooser:
    configured = selection.rules() if selection.config else None
    return RuleChooser(configured, selection.entries(), selection.default_kinds())


def aim_commands(reports: list[Explanation], connection: Connection) -> list[Explanation]:
    for workload in (w for report in reports for w in report.workloads if w.next_command):
        workload.next_command += connection.kubectl_flags()
    return reports


async def _from_cluster(
    connection: Connection, lease_flags: LeaseFlags, ref: KindRef, name: str, chooser: RuleChooser
) -> list[Explanation]:
    access = connection.access()
    namespace = connection.scope(access.namespace)
    # With no config, this is the rule of a `condctl run` that was given no flag but the target.
    rules = placed([*(chooser.configured or [rule_for(ref)])], namespace)
    async with Client(access) as client:
        inquiry = Inquiry(client, chooser, lease_flags.leases(rules, connection.home(access)))
        survey, reports = Survey(client), []
        if is_pod(ref):
            kind, reports = PODS.kind, await inquiry.of_pod(namespace, name)
        elif kind := workload_kind(ref) or "":
            for workload in await survey.all_of(kind, Scope(namespace, name)):
                reports.append(await inquiry.of_workload(workload))
        else:
            resource = await resolve(client, ref)
            kind = resource.kind
            scope = Scope(namespace, name)
            for target in await list_all(client, resource, scope, reader_for(resource)):
                reports += await inquiry.of_target(resource, target, namespace)
    if not reports:
        raise CondctlError(f"{kind} {name} not found in {namespace}")
    return aim_commands(reports, connection)
