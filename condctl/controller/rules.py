"""The rules that `run` has in force: their schemas, their sources and the targets that they select.

A change to one rule disturbs no other.
"""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

from condctl.cache.source import (
    Changed,
    Event,
    Freshness,
    Interrupted,
    Reader,
    Source,
    SourceState,
    StateChanged,
    Subscription,
    target_reader,
    workload_reader,
)
from condctl.config.rules import Destination, Rule, shared_reader
from condctl.controller.checkpointer import Checkpointer
from condctl.controller.controller import Controller, Runtime
from condctl.controller.ownership import Ownership
from condctl.controller.schemas import SchemaWatcher
from condctl.controller.served import KeptTarget, ServedRule
from condctl.heartbeat.format import Coverage
from condctl.kube.client import read_reply
from condctl.model.conditions import FALSE, TRUE
from condctl.model.meta import Resource
from condctl.model.targets import Target
from condctl.selection.scopes import Scope, share, target_scopes, workload_scopes
from condctl.status.crd_schema import CrdSchema
from condctl.status.plan import Written
from condctl.telemetry.logs import log
from condctl.telemetry.supervisor import Pulse
from condctl.workloads.table import KINDS, POD_KIND


class ServedRules:
    def __init__(
        self, runtime: Runtime, controller: Controller[KeptTarget], checkpointer: Checkpointer
    ) -> None:
        self._runtime, self._controller, self._checkpointer = runtime, controller, checkpointer
        self._cache = controller.cache
        self._rules: Sequence[Rule] = ()
        self._served: dict[str, ServedRule] = {}
        self._schemas: dict[tuple[str, str], SchemaWatcher] = {}
        self._schema_changed = asyncio.Event()
        self._ownership: dict[str, Ownership] = defaultdict(Ownership)
        # For each reader, the scope of the source that serves each scope that a rule needs.
        self._shares: dict[Reader, dict[Scope, Scope]] = {}
        self._held: dict[tuple[Reader, Scope], Subscription] = {}

    def __iter__(self) -> Iterator[ServedRule]:
        """The caller may pause between rules, so this goes over a copy."""
        return iter(list(self._served.values()))

    def apply(self, rules: Sequence[Rule]) -> None:
        self._rules = rules
        refs = {_schema_key(rule): rule.kind for rule in rules}
        for key in self._schemas.keys() - refs.keys():
            self._schemas.pop(key).stop()
        for key in refs.keys() - self._schemas.keys():
            self._schemas[key] = SchemaWatcher(self._runtime, refs[key], self._schema_changed)
            self._schemas[key].start()
        self._rewire()

    async def follow_schemas(self, _: Pulse) -> None:
        while True:
            await self._schema_changed.wait()
            self._schema_changed.clear()
            self._rewire()

    def caches(self) -> Iterator[tuple[str, str, Freshness]]:
        """The name, resource and state of everything that a verdict waits for."""
        for source in self._cache.required():
            if source.freshness.current or not source.is_synced:
                yield str(source), str(source.resource), source.freshness
        for schema in self._schemas.values():
            if schema.resource is None:
                yield str(schema.ref), str(schema.ref), schema.freshness

    def handle(self, event: Event) -> None:
        match event:
            case Changed():
                for served in self._users_of(event.source) if event.source.reader.is_target else ():
                    self._follow(served, event)
            case StateChanged(source) if source.state is SourceState.FORBIDDEN:
                self._rewire()
            case StateChanged(source) if source.is_synced:
                for served in self._users_of(source):
                    self._undo_lost_replies(served)
            case Interrupted(source):
                # The server ends a kind's watches when its CRD changes.
                for served in self._users_of(source):
                    served.schema.doubt()

    def look_again(self, served: ServedRule) -> None:
        for tracked in served.targets.values():
            self._controller.queue.add(tracked.key, backlog=True)

    def hear(self, coverages: Iterable[Coverage]) -> None:
        """Take in which types other instances, or earlier ones, leave to the operator."""
        # They come oldest first, and a type that a later config has taken over is no longer left.
        for coverage in {coverage.selection: coverage for coverage in coverages}.values():
            ownership = self._ownership[coverage.resource] if coverage.theirs else None
            if ownership and coverage.theirs.keys() - ownership.hearsay:
                ownership.hearsay |= coverage.theirs.keys()
                for served in self:
                    for tracked in served.targets.values():
                        self._learn(served, tracked.target)

    def count_overwrites(self, tracked: KeptTarget, last: Written) -> bool:
        """It returns whether the write that was undone should not be repaired after all."""
        counts = tracked.write_state.overwrites = tracked.write_state.overwrites or {}
        ownership = self._ownership[str(tracked.resource)]
        return ownership.count_overwrites(tracked, last, counts) and self._leave_types()

    def _learn(self, served: ServedRule, target: Target) -> None:
        ownership = self._ownership[str(served.resource)]
        tracked = served.targets.get(target.uid)
        record = tracked.authorship if tracked and tracked.begun else None
        if ownership.learn(target, served.rule, served.schema.crd_schema, record):
            self._leave_types()

    def _leave_types(self) -> bool:
        has_changed = False
        for served in self:
            theirs = served.rule.unadopted(self._ownership[str(served.resource)].theirs)
            if theirs != served.theirs:
                served.theirs |= theirs
                for tracked in served.targets.values():
                    tracked.read_own_status()
                self.look_again(served)
                has_changed = True
        return has_changed

    def take_reply(self, asker: KeptTarget, reply: bytes) -> Target:
        """A reply of the server's is ahead of the watch until that catches up."""
        target: Target = read_reply(asker.served.source.reader.read, reply)
        for served in self._users_of(asker.served.source):
            known = served.targets.get(target.uid)
            if known and not target.is_older_than(known.target):
                self._track(served, target, enqueue=known is not asker)
        return target

    def _users_of(self, source: Source) -> list[ServedRule]:
        return [served for served in self._served.values() if served.source is source]

    def _follow(self, served: ServedRule, change: Changed) -> None:
        uid = (change.new or change.old).uid
        target, known = served.source.store.items.get(uid), served.targets.get(uid)
        if target is None:
            self._deselect(known)
        # A list is the truth even where it goes back in time, as after a restore of etcd.
        elif change.is_listed:
            self._track(served, target, backlog=True)
        elif not (known and _is_outdone(target, known.target)):
            follows_known = known and change.old and change.old.version == known.target.version
            is_next_version = bool(follows_known) and change.new is target
            self._track(served, target, is_next_version=is_next_version)

    def _undo_lost_replies(self, served: ServedRule) -> None:
        """A write's reply can be ahead of a version that a restore of etcd has brought back."""
        for uid, target in served.source.store.items.items():
            if (known := served.targets.get(uid)) and target.is_older_than(known.target):
                self._track(served, target, backlog=True)

    def _track(
        self,
        served: ServedRule,
        target: Target,
        *,
        backlog: bool = False,
        enqueue: bool = True,
        is_next_version: bool = False,
    ) -> None:
        tracked = served.targets.get(target.uid)
        has_new_conditions = not tracked or tracked.target.conditions_json != target.conditions_json
        if not served.rule.selects(target):
            self._deselect(tracked)
        elif tracked is None:
            tracked = served.targets[target.uid] = KeptTarget(served, target)
            self._controller.add(tracked, backlog=backlog)
            _count_lack(served, "", tracked.lacking)
        else:
            lacked, is_news = tracked.lacking, tracked.target.version != target.version
            # Helm is about to read Ready, which must first say that the spec has changed.
            tracked.is_urgent |= (
                served.rule.kstatus and target.generation != tracked.target.generation
            )
            self._controller.update(tracked, target, is_next_version=is_next_version)
            _count_lack(served, lacked, tracked.lacking)
            if enqueue and is_news:
                self._controller.queue.add(tracked.key, backlog=backlog, urgent=tracked.is_urgent)
        if has_new_conditions:
            self._learn(served, target)

    def _deselect(self, tracked: KeptTarget | None) -> None:
        if tracked:
            self._checkpointer.forget(tracked)
            self._drop(tracked)

    def _drop(self, tracked: KeptTarget) -> None:
        del tracked.served.targets[tracked.key.uid]
        _count_lack(tracked.served, tracked.lacking, "")
        self._controller.remove(tracked)

    def _rewire(self) -> None:
        """This runs when the rules or a schema change, and when a source loses its right."""
        shares_before, held_before = self._shares, self._held
        self._shares, self._held = {}, {}
        scopes = self._watch_workloads(shares_before)
        wanted: dict[str, ServedRule] = {}
        for key, schema in self._schemas.items():
            if resource := schema.resource:
                rules = [rule for rule in self._rules if _schema_key(rule) == key]
                for rule, source in self._watch_targets(resource, rules, shares_before).items():
                    wanted[rule.selection] = ServedRule(
                        rule, resource, schema, source, scopes[rule]
                    )
        for subscription in held_before.values():
            self._cache.unsubscribe(subscription, self)
        for name, served in list(self._served.items()):
            if name not in wanted or _connections(served) != _connections(wanted[name]):
                self._remove(served)
        for name, fresh in wanted.items():
            served = self._served.setdefault(name, fresh)
            for target in list(served.source.store.items.values()) if served is fresh else ():
                self._track(served, target, backlog=True)
            self._refresh(served, fresh.resource, is_new=served is fresh)
        self._leave_types()

    def _remove(self, served: ServedRule) -> None:
        """Its targets' memory is kept for a while, for the rule that replaces it."""
        for tracked in list(served.targets.values()):
            self._checkpointer.hand_over(tracked, self._controller.evidence(tracked))
            self._drop(tracked)
        del self._served[served.name]

    def _watch_workloads(
        self, before: dict[Reader, dict[Scope, Scope]]
    ) -> dict[Rule, dict[tuple[str, str], Scope]]:
        scopes: dict[Rule, dict[tuple[str, str], Scope]] = {rule: {} for rule in self._rules}
        for kind in (*KINDS, POD_KIND):
            reader = workload_reader(kind)
            needs = [(rule, need) for rule in self._rules for need in workload_scopes([rule], kind)]
            shares = self._share(reader, [need for _, need in needs], before)
            for rule, need in needs:
                scopes[rule][kind, need.namespace] = shares[need]
                # What a config names is watched from the start. What a spec names is on demand.
                if not rule.reads_spec:
                    self._hold(reader, shares[need])
        return scopes

    def _watch_targets(
        self, resource: Resource, rules: list[Rule], before: dict[Reader, dict[Scope, Scope]]
    ) -> dict[Rule, Source]:
        needs = {r: target_scopes([r], namespaced=resource.namespaced)[0] for r in rules}
        # The reader has the expressions, so a reload that changes one lists the targets again.
        reader = target_reader(resource, shared_reader(rules))
        shares = self._share(reader, list(needs.values()), before)
        return {rule: self._hold(reader, shares[need]) for rule, need in needs.items()}

    def _share(
        self, reader: Reader, needs: list[Scope], before: dict[Reader, dict[Scope, Scope]]
    ) -> dict[Scope, Scope]:
        forbidden = {
            s.scope for s in self._cache.sources(reader) if s.state is SourceState.FORBIDDEN
        }
        refused = {need for need, scope in before.get(reader, {}).items() if scope in forbidden}
        working = {need: s for need, s in before.get(reader, {}).items() if need not in refused}
        shares = share([need for need in needs if need not in refused], working)
        # After a refusal each asks for no more than it needs, so that one cannot stop another.
        shares = {need: shares.get(need, need) for need in needs}
        self._shares[reader] = self._shares.get(reader, {}) | shares
        return shares

    def _hold(self, reader: Reader, scope: Scope) -> Source:
        if (reader, scope) not in self._held:
            self._held[reader, scope] = self._cache.subscribe(reader, scope, self)
        return self._held[reader, scope].source

    def _refresh(self, served: ServedRule, resource: Resource, *, is_new: bool) -> None:
        """Pass on what can change under a rule without changing its sources."""
        rule = served.rule
        neighbours = [other for other in self._rules if other != rule and rule.shared_types(other)]
        if neighbours != served.neighbours:
            served.neighbours = neighbours
            self.look_again(served)
        crd_schema = (
            served.schema.crd_schema if rule.to is Destination.TARGET else CrdSchema(keyed=True)
        )
        if not is_new and (served.resource, served.crd_schema) == (resource, crd_schema):
            return
        served.resource, served.crd_schema, served.dropped_fields = resource, crd_schema, set()
        for tracked in served.targets.values():
            tracked.resource = resource
            if tracked.has_subresource != resource.has_status:
                tracked.has_subresource = resource.has_status
                tracked.read_own_status()
        served.obstacle = crd_schema.obstacle(rule)
        if served.obstacle:
            log.error("cannot write conditions", kind=str(resource), remedy=served.obstacle)
        elif gap := crd_schema.gap(rule):
            log.warning("some conditions do not fit the CRD", kind=str(resource), remedy=gap)
        # A counter that first appears at 1 has no rate, and an alert would miss it.
        self._runtime.metrics.repairs.labels(resource.kind)
        for condition in rule.types:
            for status in (TRUE, FALSE):
                self._runtime.metrics.transitions.labels(resource.kind, condition, status)
        self.look_again(served)


def _schema_key(rule: Rule) -> tuple[str, str]:
    return rule.kind.key, rule.kind.version


def _connections(served: ServedRule) -> object:
    return served.rule, served.schema, served.source, served.scopes


def _count_lack(served: ServedRule, before: str, after: str) -> None:
    if before != after:
        served.lacking += Counter([after] if after else [])
        served.lacking -= Counter([before] if before else [])


def _is_outdone(watched: Target, known: Target) -> bool:
    """Just after a CRD has changed, a watch still prunes by the old schema and a reply does not."""
    is_pruned = watched.version == known.version and watched != known
    return is_pruned or watched.is_older_than(known)
