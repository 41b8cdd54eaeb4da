"""What `wait` waits for: which collections that takes, and how far each object has come."""

import contextlib
from collections import Counter
from collections.abc import Iterator, Sequence

from msgspec import Struct
from msgspec.structs import replace

from condctl.core.config.rules import check_target_group
from condctl.core.judge.tracker import Tracker
from condctl.core.kinds.related import Source
from condctl.core.kinds.table import KINDS, workload_kind
from condctl.core.model.errors import CondctlError, InputError
from condctl.core.model.names import ALL_NAMESPACES
from condctl.core.model.resources import KindRef, Resource
from condctl.core.model.targets import Target
from condctl.core.model.workloads import Workload
from condctl.core.publish.heartbeat import Beat
from condctl.core.select.related import related_scope
from condctl.core.select.scopes import Scope
from condctl.inspect.census import Census, pod_feeds, workload_feed
from condctl.inspect.feeds import Feed, Reading, read_feeds
from condctl.inspect.gate import Gate, Outcome, Progress
from condctl.inspect.roll_call import call_roll
from condctl.inspect.rule_choice import Choice, RuleChooser, reader_for
from condctl.kube.client import Client
from condctl.kube.discovery import resolve, resolve_source
from condctl.kube.errors import Forbidden, NotFound

# With more objects of one kind named in a namespace, one watch takes them all.
_MOST_BY_NAME = 3
Subject = Workload | tuple[Resource, Target]


class Wanted(Struct, frozen=True):
    kind: KindRef
    scope: Scope
    # It is a custom resource in a file, and counts only if it turns out to have workloads.
    tentative: bool = False

    def selects(self, thing: Workload | Target) -> bool:
        scope = self.scope
        return (
            (not thing.namespace or scope.namespace in (ALL_NAMESPACES, thing.namespace))
            and scope.name in ("", thing.name)
            and scope.selector.matches(thing.labels)
        )


class Awaited:
    def __init__(self, client: Client, wanted: Sequence[Wanted], chooser: RuleChooser) -> None:
        self._client, self._wanted, self._chooser = client, list(wanted), chooser
        self._feeds: dict[Wanted, Feed] = {}
        self._beats: Sequence[Beat] = ()
        self._related: dict[tuple[Source, Scope], Feed | None] = {}

    async def first_reading(self) -> Reading:
        """It raises if something that was named is not there, or may not be read."""
        self._feeds = await self._find_feeds()
        reading = await read_feeds(self._client, self._feeds.values())
        for wanted, feed in list(self._feeds.items()):
            if isinstance(refusal := reading[feed], Forbidden):
                if not wanted.tentative:
                    raise refusal
                del self._feeds[wanted]
        census = Census(reading, self._client.server_time())
        found = {wanted: self._found(wanted, reading, census) for wanted in self._feeds}
        for wanted, things in found.items():
            if wanted.scope.name and not things:
                where = f" in {wanted.scope.namespace}" * self._feeds[wanted].resource.namespaced
                raise CondctlError(f"{self._name(wanted)} not found{where}")
        if not any(found.values()):
            raise CondctlError("found nothing to wait for")
        namespaces = {wanted.scope.namespace for wanted in self._feeds}
        more = [workload_feed(k, Scope(n)) for n in await self._homes(found) for k in KINDS]
        more += [
            feed for n in namespaces | {f.scope.namespace for f in more} for feed in pod_feeds(n)
        ]
        more += filter(None, self._related.values())
        return reading | await read_feeds(self._client, (f for f in more if f not in reading))

    def progress(self, reading: Reading, gate: Gate) -> list[tuple[Progress, Subject | None]]:
        census = Census(reading, self._client.server_time())
        found: list[tuple[Progress, Subject | None]] = []
        outcome: Outcome
        census.look.unreadable = {
            s for (s, _), feed in self._related.items() if feed in census.refusals
        }
        namespaces = {wanted.scope.namespace for wanted in self._feeds}
        spans = len(namespaces) > 1 or ALL_NAMESPACES in namespaces
        for wanted in self._feeds:
            things = self._found(wanted, reading, census)
            if wanted.scope.name and not things and not wanted.tentative:
                gone = gate.lasted(wanted) >= gate.fail_after
                outcome = "failed" if gone else "waiting"
                found.append((Progress(self._name(wanted), outcome, "is gone"), None))
            for thing in things:
                for one, subject in self._judge(wanted, thing, census, gate):
                    label = (
                        f"{thing.namespace}: {one.label}"
                        if spans and thing.namespace
                        else one.label
                    )
                    found.append((replace(one, label=label), subject))
        if not found:
            outcome = "failed" if gate.lasted("nothing") >= gate.fail_after else "waiting"
            return [(Progress("Found", outcome, "no workload to wait for"), None)]
        return list({one: (one, subject) for one, subject in found}.values())

    def _judge(
        self, wanted: Wanted, thing: Workload | Target, census: Census, gate: Gate
    ) -> Iterator[tuple[Progress, Subject]]:
        if isinstance(thing, Workload):
            for examined in census.examine(census.look.track_alone(thing))[1]:
                yield gate.of_workload(examined, census.look.at.wall), thing
            return
        resource, home = self._feeds[wanted].resource, thing.namespace or wanted.scope.namespace
        label = f"{resource.kind} {thing.name}"
        nearby = [w for w in census.workloads.values() if home in (w.namespace, ALL_NAMESPACES)]
        for choice in self._choices(wanted, thing, nearby):
            lags = thing.acted_on is not None and thing.acted_on < thing.generation
            if wanted.tentative and choice.is_baseless and not (lags and resource.has_status):
                continue
            tracker = census.look.track(
                choice.rule,
                thing,
                [*census.workloads.values(), *census.related],
                has_subresource=resource.has_status,
            )
            for query in tracker.queries:
                if not query.is_lenient and (
                    refusal := census.refusal(query.kind, query.namespace)
                ):
                    raise refusal
            for one in gate.of_target(label, tracker, census):
                named = one if one.label == label else replace(one, label=f"{label}: {one.label}")
                yield named, (resource, thing)

    def _choices(self, wanted: Wanted, target: Target, nearby: Sequence[Workload]) -> list[Choice]:
        resource = self._feeds[wanted].resource
        found = self._chooser.choose(resource, target, wanted.scope.namespace, nearby, self._beats)
        if target.is_companion and wanted.scope.name and not wanted.tentative:
            raise InputError(f"{target.path} is a companion; wait for the object that owns it")
        if not (found or wanted.tentative or target.is_companion):
            raise InputError(f"no rule of the config selects {resource.kind} {target.path}")
        return found

    def _found(self, wanted: Wanted, reading: Reading, census: Census) -> list[Workload | Target]:
        if kind := workload_kind(wanted.kind):
            workloads = (w for w in census.workloads.values() if w.kind == kind and not w.deleting)
            return [workload for workload in workloads if wanted.selects(workload)]
        records = reading[self._feeds[wanted]]
        return [] if isinstance(records, Forbidden) else [t for t in records if wanted.selects(t)]

    async def _find_feeds(self) -> dict[Wanted, Feed]:
        feeds, resources = {}, dict[KindRef, Resource]()
        named = Counter((wanted.kind, wanted.scope.namespace) for wanted in self._wanted)
        for wanted in self._wanted:
            many = named[wanted.kind, wanted.scope.namespace] > _MOST_BY_NAME
            scope = Scope(wanted.scope.namespace) if many else wanted.scope
            if kind := workload_kind(wanted.kind):
                feeds[wanted] = workload_feed(kind, scope)
                continue
            if wanted.kind not in resources:
                resources[wanted.kind] = await resolve(self._client, wanted.kind)
            resource = resources[wanted.kind]
            check_target_group(resource.group)
            feeds[wanted] = Feed(resource, scope, reader_for(resource))
        return feeds

    async def _homes(self, found: dict[Wanted, list[Workload | Target]]) -> set[str]:
        """The namespaces that the targets' workloads may be in."""
        targets = [(w, t) for w, things in found.items() for t in things if isinstance(t, Target)]
        homes = {wanted.scope.namespace for wanted, _ in targets}
        if targets:
            near = {self._client.access.namespace, *(target.namespace for _, target in targets)}
            self._beats = (await call_roll(self._client, near)).beats
        for wanted, target in targets:
            for choice in self._choices(wanted, target, ()):
                tracker = Tracker(choice.rule, target)
                homes |= {query.namespace for query in tracker.queries}
                for query in tracker.all_queries:
                    if source := query.entry.source:
                        await self._add_related(source, related_scope(choice.rule, query))
        return {ALL_NAMESPACES} if ALL_NAMESPACES in homes else homes

    async def _add_related(self, source: Source, scope: Scope) -> None:
        if (source, scope) not in self._related:
            feed = None
            with contextlib.suppress(NotFound):  # With no CRD, the need is missing.
                feed = Feed(await resolve_source(self._client, source), scope, source.read)
            self._related[source, scope] = feed

    def _name(self, wanted: Wanted) -> str:
        return f"{self._feeds[wanted].resource.kind} {wanted.scope.name}"
