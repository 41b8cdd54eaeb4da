"""Which rules judge a target, for a command that may have been given no config."""

import re
from collections.abc import Iterable, Sequence

from msgspec import Struct
from msgspec.structs import replace

from condctl.core.config.reader import rule_for
from condctl.core.config.rules import Entry, Rule
from condctl.core.judge.clauses import read_clauses
from condctl.core.kinds.table import KINDS
from condctl.core.model.conditions import AVAILABLE
from condctl.core.model.resources import Resource
from condctl.core.model.selectors import EVERYTHING, Requirement, Selector
from condctl.core.model.targets import Target, TargetReader, read_whole_target
from condctl.core.model.text import printable
from condctl.core.model.workloads import Workload
from condctl.core.publish.heartbeat import Beat, Coverage
from condctl.inspect.catalogue import Catalogue

_GUESSED = "No --config was given, so this assumes the default policy"
_MORE = re.compile(r"; and ([0-9]{1,6}) more$")


class Choice(Struct, frozen=True):
    rule: Rule
    note: str = ""
    # Its entries are inferred from the conditions and the owner references.
    is_inferred: bool = False
    # Even those give no sign that this object has workloads.
    is_baseless: bool = False


class RuleChooser:
    def __init__(self, configured: Sequence[Rule] | None, entries: tuple[Entry, ...]) -> None:
        """`entries` are those of the flags."""
        self.configured, self._entries = configured, entries

    def choose(
        self,
        resource: Resource,
        target: Target,
        namespace: str,
        nearby: Iterable[Workload],
        beats: Sequence[Beat] = (),
    ) -> list[Choice]:
        """`nearby` are the workloads to guess from. With a config, there may be no choice."""
        home = target.namespace or namespace
        rule = rule_for(resource.ref, namespace=home)
        if rule.reads_spec:
            return [] if target.is_companion else [Choice(rule)]
        if self.configured is not None:
            rules = [replace(rule, namespace=rule.namespace or home) for rule in self.configured]
            return [Choice(r) for r in rules if r.kind.key == rule.kind.key and r.selects(target)]
        rule = replace(rule, prefix=_published_prefix(target))
        if self._entries:
            return [Choice(replace(rule, workloads=self._entries), f"{_GUESSED}.")]
        reported = {
            found.prefix: Choice(found, f"This goes by the config of condctl on {_host(beat)}.")
            for beat, coverage in keepers(beats, resource, target)
            if (found := coverage.rule(resource))
        }
        if reported:
            return list(reported.values())
        return [
            _guess(rule, target, nearby if isinstance(nearby, Catalogue) else Catalogue(nearby))
        ]


def reader_for(resource: Resource) -> TargetReader:
    """It keeps all that any rule could ask of a target."""
    rule = rule_for(resource.ref)
    return rule.reader if rule.reads_spec else read_whole_target


def keepers(
    beats: Sequence[Beat], resource: Resource, target: Target
) -> list[tuple[Beat, Coverage]]:
    """The instances that select a target. The one that is most likely to write comes last."""
    found = [(b, c) for b in beats for c in b.covers if c.selects(resource, target, c.types)]
    latest = max((beat.renewed for beat, _ in found), default=0.0)
    # The rules of an instance that others have long outlived are no longer in force.
    current = [(beat, coverage) for beat, coverage in found if beat.expiry > latest]
    return sorted(
        current,
        key=lambda pair: (not (pair[0].standby or pair[0].stopped), pair[0].standing.since),
    )


def _host(beat: Beat) -> str:
    return printable(f"{beat.standing.host[:100]} in {beat.home}")


def _published_prefix(target: Target) -> str:
    prefixes = [
        name.removesuffix(AVAILABLE)
        for name, condition in sorted(target.published().items())
        if name.endswith(AVAILABLE) and read_clauses(condition.message)
    ]
    return "" if "" in prefixes else next(iter(prefixes), "")


def _guess(rule: Rule, target: Target, nearby: Catalogue) -> Choice:
    """Go by the workloads that the conditions name, and those that the target owns."""
    published = target.published()
    messages = [published[name].message for name in rule.types if name in published]
    named = []
    for label in sorted({label for message in messages for label in read_clauses(message)}):
        kind, _, path = label.partition(" ")
        if kind in KINDS and path and " " not in path:
            namespace, _, name = path.rpartition("/")
            named.append(Entry(kind, name, namespace=namespace))
    owned = nearby.owned_by(target.uid)
    entries = [*named, *(Entry(kind) for kind in KINDS if any(w.kind == kind for w in owned))]
    note = f"{_GUESSED}, and the workloads that it names or owns."
    total = max(
        (len(read_clauses(m)) + int(more[1]) for m in messages if (more := _MORE.search(m))),
        default=0,
    )
    mentioned = (w for entry in named for w in nearby.named(entry.kind, entry.name))
    known = [*{workload.uid: workload for workload in (*mentioned, *owned)}.values()]
    if len(known) < total:
        selector = _likely_selector(known, nearby, total)
        kinds = {workload.kind for workload in nearby if selector.matches(workload.labels)}
        entries += [Entry(kind, selector=selector) for kind in sorted(kinds)]
        others = f"matches {selector}" if selector else "is in the namespace"
        note += f" Its messages leave some out, so it also takes every workload that {others}."
    return Choice(
        replace(rule, workloads=tuple(entries) or rule.workloads), note, True, not entries
    )


def _likely_selector(known: Sequence[Workload], nearby: Iterable[Workload], total: int) -> Selector:
    """The labels that the known workloads share, if those find enough."""
    shared = set.intersection(*(set(w.labels.items()) for w in known)) if known else set()
    selector = Selector.of(Requirement(key, "in", (value,)) for key, value in shared)
    return selector if sum(selector.matches(w.labels) for w in nearby) >= total else EVERYTHING
