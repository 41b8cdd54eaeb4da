"""Which rules judge a target, for a command that may have been given no config."""

from collections.abc import Iterable, Sequence

from msgspec import Struct
from msgspec.structs import replace

from condctl.core.config.reader import rule_for
from condctl.core.config.rules import Entry, Rule
from condctl.core.judge.authorship import is_ours
from condctl.core.kinds.table import KINDS
from condctl.core.model.conditions import AVAILABLE, PROGRESSING, TRUE, Condition, Reason
from condctl.core.model.resources import Resource
from condctl.core.model.targets import Target, TargetReader, read_whole_target
from condctl.core.model.text import printable
from condctl.core.model.workloads import Workload
from condctl.core.publish.heartbeat import Beat, Coverage
from condctl.inspect.catalogue import Catalogue

_GUESSED = "No --config was given, so this assumes the default policy"
_UNKNOWN = (
    "It owns no workload, and no heartbeat that you may read says which it has. To judge them, "
    "pass --config."
)


class Choice(Struct, frozen=True):
    rule: Rule
    note: str = ""
    # No config and no heartbeat says which workloads it has, so they are those that it owns.
    is_assumed: bool = False
    owns_nothing: bool = False
    # These are condctl's conditions on it, which may be about workloads that it does not own.
    published: tuple[Condition, ...] = ()

    @property
    def published_trouble(self) -> list[Condition]:
        return [
            c
            for c in self.published
            if c.is_bad or (c.type.endswith(PROGRESSING) and c.status == TRUE)
        ]

    @property
    def has_unknown_workloads(self) -> bool:
        """To call them missing would be wrong, when condctl finds them in another way."""
        reasons = {condition.reason for condition in self.published}
        return self.owns_nothing and bool(reasons) and Reason.WORKLOAD_MISSING not in reasons


class RuleChooser:
    def __init__(
        self, configured: Sequence[Rule] | None, entries: tuple[Entry, ...], kinds: tuple[str, ...]
    ) -> None:
        """`entries` and `kinds` are those of the flags."""
        self.configured, self._entries, self._kinds = configured, entries, kinds

    def choose(
        self,
        resource: Resource,
        target: Target,
        namespace: str,
        nearby: Iterable[Workload],
        beats: Sequence[Beat] = (),
    ) -> list[Choice]:
        """`nearby` are the workloads that it may own. With a config, there may be no choice."""
        home = target.namespace or namespace
        kept = keepers(beats, resource, target)
        kinds = self._kinds or (kept[-1][1].default_kinds if kept else tuple(KINDS))
        rule = replace(rule_for(resource.ref, namespace=home), default_kinds=kinds)
        if rule.reads_spec:
            return [] if target.is_companion else [Choice(rule)]
        if self.configured is not None:
            rules = [
                replace(r, namespace=r.namespace or home, default_kinds=kinds)
                for r in self.configured
            ]
            return [Choice(r) for r in rules if r.kind.key == rule.kind.key and r.selects(target)]
        rule = replace(rule, prefix=_published_prefix(target))
        if self._entries:
            return [Choice(replace(rule, workloads=self._entries), f"{_GUESSED}.")]
        reported = {
            found.prefix: Choice(
                replace(found, default_kinds=self._kinds or coverage.default_kinds),
                f"This goes by the config of condctl on {_host(beat)}.",
            )
            for beat, coverage in kept
            if (found := coverage.rule(resource))
        }
        if reported:
            return list(reported.values())
        catalogue = nearby if isinstance(nearby, Catalogue) else Catalogue(nearby)
        choice = Choice(
            rule,
            f"{_GUESSED}, and the workloads that it owns.",
            is_assumed=True,
            owns_nothing=not catalogue.owned_by(target.uid),
            published=tuple(c for name in rule.types for c in _ours(target) if c.type == name),
        )
        return [replace(choice, note=_UNKNOWN) if choice.has_unknown_workloads else choice]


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

    def likelihood(pair: tuple[Beat, Coverage]) -> tuple[bool, bool, float]:
        beat, coverage = pair
        keeps_it = not coverage.problem_with(target)
        return keeps_it, not (beat.standby or beat.stopped), beat.standing.since

    return sorted(current, key=likelihood)


def _host(beat: Beat) -> str:
    return printable(f"{beat.standing.host[:100]} in {beat.home}")


def _ours(target: Target) -> list[Condition]:
    return [c for _, c in sorted(target.published().items()) if is_ours(c, target)]


def _published_prefix(target: Target) -> str:
    prefixes = [c.type.removesuffix(AVAILABLE) for c in _ours(target) if c.type.endswith(AVAILABLE)]
    return "" if "" in prefixes else next(iter(prefixes), "")
