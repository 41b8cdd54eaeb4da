import asyncio
import math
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
from condctl.core.config.reader import parse_reference, rule_for
from condctl.core.config.rules import Rule
from condctl.core.judge.tracker import Tracker
from condctl.core.kinds.table import KINDS, workload_kind
from condctl.core.model.errors import CondctlError, InputError
from condctl.core.model.resources import KindRef, guess_resource
from condctl.core.model.targets import Target
from condctl.core.model.text import format_time
from condctl.core.publish.liveness import liveness
from condctl.core.select.scopes import Scope
from condctl.inspect import explanation
from condctl.inspect.explanation import Explanation
from condctl.inspect.manifests import read_manifests
from condctl.inspect.roll_call import call_roll
from condctl.inspect.snapshot import Snapshot, infer_rule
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

    Exits 1 if it is unavailable, degraded, or stale because no live condctl keeps it.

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
        home = target.namespace or namespace
        rule = rule_for(kind, namespace=home)
        if rule.reads_spec:
            return [rule]
        if self._configured is None:
            rule = replace(rule, workloads=self._selection.entries() or rule.workloads)
            return [infer_rule(rule, target)]
        rules = [replace(rule, namespace=rule.namespace or home) for rule in self._configured]
        return [r for r in rules if r.kind.key == kind.key and r.selects(target)]

    def notes(self, kind: KindRef) -> list[str]:
        if rule_for(kind).reads_spec or self._configured is not None:
            return []
        inferred = "" if self._selection.entries() else ", and the workloads that it names or owns"
        return [f"{_GUESSED}{inferred}."]


async def _from_cluster(
    connection: Connection, ref: KindRef, name: str, chooser: _RuleChooser
) -> list[Explanation]:
    access = connection.access()
    namespace, look = connection.scope(access.namespace), Snapshot(time.time())
    async with Client(access) as client:
        survey = Survey(client)
        notes, trackers = [], []
        if alone := workload_kind(ref):
            kind = alone
            for workload in await survey.all_of(kind, Scope(namespace, name)):
                trackers.append(look.track_alone(workload))
        else:
            resource = await resolve(client, ref)
            kind, notes = resource.kind, chooser.notes(resource.ref)
            for target in await survey.targets(resource, rule_for(resource.ref, name, namespace)):
                if not (rules := chooser.rules(resource.ref, target, namespace)):
                    raise InputError(f"no rule of the config selects {kind} {target.path}")
                for rule in rules:
                    workloads = await survey.workloads(Tracker(rule, target).queries)
                    trackers.append(
                        look.track(rule, target, workloads, has_subresource=resource.has_status)
                    )
        if not trackers:
            raise CondctlError(f"{kind} {name} not found in {namespace}")
        homes = {access.namespace, *(tracker.target.namespace for tracker in trackers)}
        roll = None if alone else await call_roll(client, homes)
        reports = []
        for tracker in trackers:
            for uid, link in tracker.links.items():
                if link.kind.pods_needed_at(link.memory, link.policy) < math.inf:
                    look.pods_by_workload[uid] = await survey.pods(link.workload)
            report = explanation.explain(kind, tracker, look, published=not alone)
            if roll:
                live = liveness(roll, resource, tracker.target, tracker.rule.prefix)
                report = replace(report, stale=live.stale, reporter=live.detail)
            reports.append(replace(report, notes=notes))
        return reports


def _from_files(
    paths: tuple[str, ...], only: KindRef | None, name: str, chooser: _RuleChooser, namespace: str
) -> list[Explanation]:
    saved = read_manifests(
        [("<stdin>" if p == "-" else p, read_input(p)) for p in paths], namespace
    )
    caveat = (
        f"One snapshot, judged at its newest timestamp ({format_time(saved.taken)}). It cannot "
        "show what changed before it, or how long a fault has lasted since."
    )
    live = [workload for workload in saved.workloads if workload.has_status]
    look = Snapshot(saved.taken)
    reports: list[Explanation] = []
    explained: set[str] = set()

    def add(kind: str, tracker: Tracker, notes: list[str], published: bool) -> None:
        for uid, link in tracker.links.items():
            look.pods_by_workload[uid] = saved.pods_of(link.workload)
        report = explanation.explain(kind, tracker, look, published=published)
        reports.append(replace(report, notes=[*notes, caveat]))
        explained.update(tracker.links)

    for ref, target in saved.targets:
        if name in ("", target.name) and (only is None or _names(only, ref)):
            for rule in chooser.rules(ref, target, namespace):
                tracker = look.track(rule, target, live)
                # A resource with no workload in the file is just another kind mixed in.
                if tracker.links or only or rule.reads_spec:
                    absent = ["A workload that is not in the file counts as missing."]
                    add(ref.name, tracker, chooser.notes(ref) + absent, published=True)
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
