import asyncio

import click
from msgspec.structs import replace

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
from condctl.core.judge.tracker import Tracker
from condctl.core.kinds.table import KINDS, workload_kind
from condctl.core.model.errors import CondctlError, InputError
from condctl.core.model.resources import PODS, KindRef, guess_resource
from condctl.core.model.text import format_time
from condctl.core.select.scopes import Scope
from condctl.inspect import explanation
from condctl.inspect.dossier import by_subject, timeline
from condctl.inspect.inquiry import Inquiry
from condctl.inspect.manifests import read_manifests
from condctl.inspect.reports import Explanation
from condctl.inspect.rule_choice import RuleChooser, reader_for
from condctl.inspect.snapshot import Snapshot
from condctl.inspect.survey import Survey, uncovered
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
        reports = _from_files(filename, kind, name, chooser, connection.namespace or "default")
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
    return RuleChooser(selection.rules() if selection.config else None, selection.entries())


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
        if _is_pod(ref):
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


def _is_pod(ref: KindRef | None) -> bool:
    return ref is not None and ref.name in ("po", "pod", "pods") and not ref.group


def _from_files(
    paths: tuple[str, ...], only: KindRef | None, name: str, chooser: RuleChooser, namespace: str
) -> list[Explanation]:
    saved = read_manifests(
        [("<stdin>" if p == "-" else p, read_input(p)) for p in paths], namespace
    )
    caveat = (
        f"One snapshot, judged at its newest timestamp ({format_time(saved.taken)}). It cannot "
        "show what changed before it, or how long a fault has lasted since."
    )
    live = [workload for workload in saved.workloads if workload.has_status]
    look, dossiers, first_pod = Snapshot(saved.taken), saved.dossiers(), ""
    own_events = by_subject(saved.events)
    reports: list[Explanation] = []
    explained: set[str] = set()

    def add(kind: str, tracker: Tracker, notes: list[str], published: bool) -> None:
        own = {uid: dossiers[uid] for uid in tracker.links}
        report = explanation.explain(
            kind, tracker, look, own, published=published, first_pod=first_pod
        )
        report.uncovered = uncovered(tracker, live) if published else []
        events = own_events.get(tracker.target.uid, []) * published
        report.timeline = timeline(tracker.target, events, own.values())
        reports.append(replace(report, notes=[*report.notes, *filter(None, notes), caveat]))
        explained.update(tracker.links)

    if _is_pod(only):
        first_pod = name
        for workload in live:
            if any(
                pod.metadata.name == name for pod in (dossiers[workload.uid].pods or {}).values()
            ):
                add(workload.kind, look.track_alone(workload), [], published=False)
    for ref, target in saved.targets:
        if (
            not target.is_companion
            and name in ("", target.name)
            and (only is None or _names(only, ref))
        ):
            nearby = [w for w in live if w.namespace == (target.namespace or namespace)]
            for choice in chooser.choose(guess_resource(ref), target, namespace, nearby):
                tracker = look.track(
                    choice.rule, target, [*live, *saved.related_to(choice.rule, target, namespace)]
                )
                # A resource with no workload in the file is just another kind mixed in.
                if tracker.links or only or choice.rule.reads_spec:
                    absent = "A workload that is not in the file counts as missing."
                    add(ref.name, tracker, [choice.note, absent], published=True)
    for workload in saved.workloads:
        wanted = name in ("", workload.name) and (
            only is None or workload_kind(only) == workload.kind
        )
        if wanted and not workload.has_status:
            note = "It has no status, so nothing can be judged. Save it with kubectl get -o yaml."
            reports.append(
                Explanation(workload.kind, workload.namespace, workload.name, [], [], notes=[note])
            )
        elif wanted and workload.uid not in explained:
            add(workload.kind, look.track_alone(workload), [], published=False)
    if not reports:
        *others, last = KINDS
        sought = f"{only}/{name}".rstrip("/") if only else f"{', '.join(others)} or {last}"
        raise InputError(f"{', '.join(paths)}: found no {sought}")
    return reports


def _names(given: KindRef, kind: KindRef) -> bool:
    """Offline there is no discovery, so a plural is recognised by its ending."""
    spellings = (kind.name.lower(), guess_resource(kind).plural)
    same = given.name in spellings or rule_for(given).kind.key == kind.key
    return same and given.group in (None, kind.group)
