"""An explanation as a tree: the target, its workloads, their failing pods."""

from collections.abc import Sequence

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text
from rich.tree import Tree

from condctl.cli.display import colour, plain
from condctl.core.kinds.table import KINDS
from condctl.core.model.conditions import Reason
from condctl.core.model.durations import format_age, format_duration
from condctl.inspect.explanation import (
    ExplainedCondition,
    ExplainedWorkload,
    Explanation,
    RunningClock,
)


def tree(report: Explanation, *, wide: bool) -> RenderableType:
    path = f"{report.namespace}/{report.name}" if report.namespace else report.name
    title = plain(f"{report.kind} {path}", "bold")
    if report.kind in KINDS and report.workloads:
        root = _workload(report.workloads[0], title, wide)
    else:
        root = Tree(Group(title, *_target_lines(report, wide)), guide_style="dim")
        for workload in report.workloads:
            name = plain(workload.name + " (optional)" * workload.optional, "bold")
            root.children.append(_workload(workload, name, wide))
    return Group(root, *(plain(note, "dim") for note in report.notes))


def _target_lines(report: Explanation, wide: bool) -> list[RenderableType]:
    lines: list[RenderableType] = (
        [_conditions(report.conditions, wide)] if report.conditions else []
    )
    if report.conditions and all(c.published == "nothing" for c in report.conditions):
        lines.append(plain("! None of these is published. Is condctl running for it?", "yellow"))
    else:
        lines += [
            plain(f"! {c.type} is published as {c.published}, which disagrees", "yellow")
            for c in report.conditions
            if c.published
        ]
    if report.stale:
        lines.append(plain(f"! What is published is stale: {report.reporter}", "bold yellow"))
    elif report.reporter:
        doubt = "Kept by" if report.stale is False else "Cannot tell whether it is stale:"
        lines.append(plain(f"{doubt} {report.reporter}", "dim"))
    lines += map(_clock, report.clocks)
    if report.other_writers:
        lines.append(plain(f"! Also written by: {', '.join(report.other_writers)}", "yellow"))
    if report.conditions and not report.workloads and not wide:
        lines.append(plain(report.conditions[0].message))
    return lines


def _workload(report: ExplainedWorkload, title: Text, wide: bool) -> Tree:
    facts = Table.grid(padding=(0, 2))
    facts.add_column(style="dim", min_width=len("Progressing"))
    facts.add_column(overflow="fold")
    rows = [("evidence", plain(report.evidence))] * bool(report.evidence)
    settings = ", ".join(f"{key}: {value}" for key, value in report.policy.items())
    rows += [("policy", plain(settings))] * bool(settings)
    rows += [("clock", _clock(clock)) for clock in report.clocks]
    rows += [("note", plain(note)) for note in report.notes]
    rows += [("try", plain(report.next_command, "cyan"))] * bool(report.next_command)
    for row in rows:
        facts.add_row(*row)
    node = Tree(Group(title, _conditions(report.conditions, wide), facts), guide_style="dim")
    for pod in report.pods:
        cause = plain(", ".join(pod.causes) or "not ready", "red" if pod.causes else "yellow")
        age = plain(f"unready for {format_age(pod.unready_seconds)}", "dim")
        node.add(Text("  ").join([plain(f"Pod {pod.name}"), cause, age]))
    if report.more_pods:
        node.add(plain(f"and {report.more_pods} more", "dim"))
    return node


def _conditions(findings: Sequence[ExplainedCondition], wide: bool) -> Table:
    grid = Table.grid(padding=(0, 2))
    grid.add_column(no_wrap=True)
    grid.add_column(no_wrap=True, min_width=5)
    grid.add_column(overflow="fold")
    for finding in findings:
        why = plain(finding.reason)
        for detail in filter(None, [finding.rule, finding.message * wide]):
            why += plain(f": {detail}", "dim")
        grid.add_row(
            plain(finding.type), plain(finding.status, colour(finding.type, finding.status)), why
        )
    return grid


def _clock(clock: RunningClock) -> Text:
    turns = "Unavailable" if clock.reason == Reason.NO_PODS_AVAILABLE else "Degraded"
    if clock.seconds_left is None:
        return plain(f"{turns} with {clock.reason} if this lasts; its start is unknown", "yellow")
    return plain(f"{turns} with {clock.reason} in {format_duration(clock.seconds_left)}", "yellow")
