import asyncio
import time

import click
from msgspec.structs import replace

from condctl.cli import display
from condctl.cli.explain_tree import tree
from condctl.cli.options import (
    Connection,
    Selection,
    connection_options,
    output_option,
    read_input,
    workload_options,
)
from condctl.core.config.reader import operator_status_rule, parse_reference
from condctl.core.config.rules import Entry, KindRef, Policy, Rule
from condctl.core.judge.tracker import Tracker
from condctl.core.model.errors import CondctlError, InputError
from condctl.core.model.resources import guess_resource
from condctl.core.model.targets import Target
from condctl.core.model.text import format_time
from condctl.core.select.scopes import Scope
from condctl.inspect import explanation, snapshot
from condctl.inspect.explanation import Explanation
from condctl.inspect.survey import Survey
from condctl.kube.client import Client
from condctl.kube.discovery import resolve

_GUESSED = "No --config was given, so this assumes the default policy"


@click.command()
@click.argument("reference", nargs=-1, metavar="[RESOURCE/NAME]")
@click.option(
    "-f", "--filename", multiple=True, type=click.Path(), help="Saved manifests, or - for stdin."
)
@workload_options
@connection_options
@output_option
def explain(
    reference: tuple[str, ...],
    filename: tuple[str, ...],
    selection: Selection,
    connection: Connection,
    output: str | None,
) -> None:
    """Show why a target or a workload has its conditions.

    Exits 1 if it is unavailable or degraded.

    \b
    Examples:
      condctl explain widget/main --config condctl.yaml
      condctl explain deployment/web     # needs nothing in the cluster
      kubectl get deploy,pods -o yaml | condctl explain -f -
    """
    kind, name = parse_reference("/".join(reference)) if reference else (None, "")
    chooser = _RuleChooser(selection)
    if filename:
        reports = _from_files(filename, kind, name, chooser, connection.namespace or "default")
    elif kind and name:
        reports = asyncio.run(_from_cluster(connection, kind, name, chooser))
    else:
        raise InputError("expected RESOURCE/NAME, such as deployment/web, or -f FILE")
    if output in ("json", "yaml"):
        display.print_data({"items": reports}, output)
    else:
        out = display.console()
        for index, report in enumerate(reports):
            if index:
                out.line()
            # A note that holds for several is given once, after the last of them.
            later = {note for other in reports[index + 1 : index + 2] for note in other.notes}
            own = replace(report, notes=[note for note in report.notes if note not in later])
            display.print_trimmed(out, tree(own, wide=output == "wide"))
    if any(report.unhealthy for report in reports):
        raise click.exceptions.Exit(1)


class _RuleChooser:
    def __init__(self, selection: Selection) -> None:
        self._selection = selection
        self._configured = selection.rules() if selection.config else None

    def rules(self, kind: KindRef, target: Target, namespace: str) -> list[Rule]:
        if kind.is_operator_status:
            return [operator_status_rule(Rule(kind, target.namespace))]
        home = target.namespace or namespace
        if self._configured is None:
            rule = Rule(kind, home, workloads=self._selection.entries() or (Entry(),))
            return [snapshot.infer_rule(rule, target)]
        rules = [replace(rule, namespace=rule.namespace or home) for rule in self._configured]
        return [r for r in rules if r.kind.key == kind.key and r.selects(target)]

    def notes(self, kind: KindRef) -> list[str]:
        if kind.is_operator_status or self._configured is not None:
            return []
        inferred = "" if self._selection.entries() else ", and the workloads that it names or owns"
        return [f"{_GUESSED}{inferred}."]


async def _from_cluster(
    connection: Connection, ref: KindRef, name: str, chooser: _RuleChooser
) -> list[Explanation]:
    access = connection.access()
    namespace, now = connection.scope(access.namespace), time.time()
    async with Client(access) as client:
        survey = Survey(client)
        notes, trackers = [], []
        if alone := snapshot.workload_kind(ref):
            kind = alone
            for workload in await survey.all_of(kind, Scope(namespace, name)):
                trackers.append(snapshot.track_alone(workload, Policy(), now))
        else:
            resource = await resolve(client, ref)
            kind, notes = resource.kind, chooser.notes(resource.ref)
            for target in await survey.targets(resource, Rule(ref, namespace, name)):
                if not (rules := chooser.rules(resource.ref, target, namespace)):
                    raise InputError(f"no rule of the config selects {kind} {target.path}")
                for rule in rules:
                    workloads = await survey.workloads(Tracker(rule, target).queries)
                    trackers.append(snapshot.track(rule, target, workloads, now))
        if not trackers:
            raise CondctlError(f"{kind} {name} not found in {namespace}")
        reports = []
        for tracker in trackers:
            pods = {
                uid: await survey.pods(link.memory.workload)
                for uid, link in tracker.links.items()
                if not link.memory.at_rest
            }
            report = explanation.explain(kind, tracker, pods, now, published=not alone)
            reports.append(replace(report, notes=notes))
        return reports


def _from_files(
    paths: tuple[str, ...], only: KindRef | None, name: str, chooser: _RuleChooser, namespace: str
) -> list[Explanation]:
    saved = snapshot.read_saved(
        [("<stdin>" if p == "-" else p, read_input(p)) for p in paths], namespace
    )
    caveat = (
        f"One snapshot, judged at its newest timestamp ({format_time(saved.taken)}). It cannot "
        "show what changed before it, or how long a fault has lasted since."
    )
    live = [workload for workload in saved.workloads if workload.observed_generation]
    reports: list[Explanation] = []
    explained: set[str] = set()

    def add(kind: str, tracker: Tracker, notes: list[str], published: bool) -> None:
        pods = {uid: saved.pods_of(link.memory.workload) for uid, link in tracker.links.items()}
        report = explanation.explain(kind, tracker, pods, saved.taken, published=published)
        reports.append(replace(report, notes=[*notes, caveat]))
        explained.update(tracker.links)

    for ref, target in saved.targets:
        if name in ("", target.name) and (only is None or _names(only, ref)):
            for rule in chooser.rules(ref, target, namespace):
                tracker = snapshot.track(rule, target, live, saved.taken)
                # A resource with no workload in the file is just another kind mixed in.
                if tracker.links or only or ref.is_operator_status:
                    absent = ["A workload that is not in the file counts as missing."]
                    add(ref.name, tracker, chooser.notes(ref) + absent, published=True)
    for workload in saved.workloads:
        wanted = name in ("", workload.name) and (
            only is None or snapshot.workload_kind(only) == workload.kind
        )
        if wanted and not workload.observed_generation:
            note = "It has no status, so nothing can be judged. Save it with kubectl get -o yaml."
            reports.append(
                Explanation(workload.kind, workload.namespace, workload.name, [], [], notes=[note])
            )
        elif wanted and workload.uid not in explained:
            add(
                workload.kind,
                snapshot.track_alone(workload, Policy(), saved.taken),
                [],
                published=False,
            )
    if not reports:
        sought = f"{only}/{name}".rstrip("/") if only else "Deployment, StatefulSet or DaemonSet"
        raise InputError(f"{', '.join(paths)}: found no {sought}")
    return reports


def _names(given: KindRef, kind: KindRef) -> bool:
    """Offline there is no discovery, so a plural is recognised by its ending."""
    spellings = (kind.name.lower(), guess_resource(kind).plural)
    same = given.name in spellings or (given.is_operator_status and kind.is_operator_status)
    return same and given.group in (None, kind.group)
