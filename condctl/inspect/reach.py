"""Which collections `wait` must read. They grow as targets, companions and CRDs appear."""

import math
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from msgspec import Struct

from condctl.core.config.rules import check_target_group
from condctl.core.judge.tracker import Tracker
from condctl.core.kinds.related import Source
from condctl.core.kinds.table import KINDS, workload_kind
from condctl.core.model.errors import InputError
from condctl.core.model.names import ALL_NAMESPACES
from condctl.core.model.resources import KindRef, Resource
from condctl.core.model.targets import Target
from condctl.core.model.workloads import Workload
from condctl.core.publish.heartbeat import Beat
from condctl.core.select.related import related_scope
from condctl.core.select.scopes import Scope
from condctl.inspect.census import pod_feeds, workload_feed
from condctl.inspect.feeds import Feed, Reading, read_feeds
from condctl.inspect.owners import owners_of_companions
from condctl.inspect.roll_call import call_roll
from condctl.inspect.rule_choice import Choice, RuleChooser, reader_for
from condctl.kube.client import Client
from condctl.kube.discovery import resolve, resolve_source
from condctl.kube.errors import Forbidden, NotFound

# With more objects of one kind named in a namespace, one watch takes them all.
_MOST_BY_NAME = 3
# A kind whose CRD is absent is looked for again after this many seconds.
_ASK_AGAIN_AFTER = 2.0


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


class Reach:
    def __init__(self, client: Client, chooser: RuleChooser) -> None:
        self._client, self._chooser = client, chooser
        self.feeds: dict[Wanted, Feed] = {}
        self.related: dict[tuple[Source, Scope], Feed] = {}
        self._asked: list[Wanted] = []
        self._resources: dict[KindRef, Resource] = {}
        # These are by the companion's uid.
        self._owners: dict[str, Wanted] = {}
        self._absent_at: dict[Source, float] = {}
        self._beats: Sequence[Beat] = ()
        self._called: set[str] = set()

    async def start(self, asked: Sequence[Wanted]) -> Reading:
        """It reads what the user asked for, and raises if that may not be read."""
        await self._add_feeds(asked)
        reading = await read_feeds(self._client, (self.feeds[wanted] for wanted in asked))
        self._asked = []
        for wanted in asked:
            if not isinstance(found := reading[self.feeds[wanted]], Forbidden):
                self._asked.append(wanted)
            elif not wanted.tentative:
                raise found
        return reading

    async def widen(self, reading: Reading, *, afresh: bool = False) -> Reading:
        """It adds all that the objects of this reading lead to. `afresh` asks again for CRDs."""
        if afresh:
            self._absent_at.clear()
        while unread := [feed for feed in await self._needed(reading) if feed not in reading]:
            reading = reading | await read_feeds(self._client, unread)
        return reading

    def wanted(self, reading: Reading) -> list[Wanted]:
        """What the user asked for, and the owner of each companion among it."""
        owners = filter(None, (self._owners.get(c.uid) for _, c in self._companions(reading)))
        return list(dict.fromkeys([*self._asked, *owners]))

    def targets(self, wanted: Wanted, reading: Reading) -> list[Target]:
        records = [] if workload_kind(wanted.kind) else reading.get(self.feeds[wanted], [])
        return [] if isinstance(records, Forbidden) else [t for t in records if wanted.selects(t)]

    def choices(self, wanted: Wanted, target: Target, nearby: Sequence[Workload]) -> list[Choice]:
        resource = self.feeds[wanted].resource
        found = self._chooser.choose(resource, target, wanted.scope.namespace, nearby, self._beats)
        if not (found or wanted.tentative or target.is_companion):
            raise InputError(f"no rule of the config selects {resource.kind} {target.path}")
        return found

    async def _needed(self, reading: Reading) -> list[Feed]:
        await self._add_owners(reading)
        wanted = self.wanted(reading)
        homes = await self._homes([(w, t) for w in wanted for t in self.targets(w, reading)])
        feeds = [self.feeds[one] for one in wanted]
        feeds += [workload_feed(kind, Scope(home)) for home in homes for kind in KINDS]
        namespaces = homes | {one.scope.namespace for one in wanted}
        feeds += [feed for namespace in namespaces for feed in pod_feeds(namespace)]
        return [*feeds, *self.related.values()]

    async def _add_feeds(self, asked: Sequence[Wanted]) -> None:
        named = Counter((wanted.kind, wanted.scope.namespace) for wanted in asked)
        for wanted in asked:
            many = named[wanted.kind, wanted.scope.namespace] > _MOST_BY_NAME
            scope = Scope(wanted.scope.namespace) if many else wanted.scope
            if kind := workload_kind(wanted.kind):
                self.feeds[wanted] = workload_feed(kind, scope)
                continue
            if wanted.kind not in self._resources:
                self._resources[wanted.kind] = await resolve(self._client, wanted.kind)
            resource = self._resources[wanted.kind]
            check_target_group(resource.group)
            self.feeds[wanted] = Feed(resource, scope, reader_for(resource))

    def _companions(self, reading: Reading) -> Iterator[tuple[Feed, Target]]:
        for wanted in self._asked:
            for target in self.targets(wanted, reading):
                if target.is_companion:
                    yield self.feeds[wanted], target

    async def _add_owners(self, reading: Reading) -> None:
        new: dict[Feed, list[Target]] = defaultdict(list)
        for feed, companion in self._companions(reading):
            if companion.uid not in self._owners:
                new[feed].append(companion)
        owners: dict[str, Wanted] = {}
        for feed, companions in new.items():
            found = await owners_of_companions(self._client, feed.resource, feed.scope, companions)
            owners |= {uid: Wanted(kind, scope) for uid, (kind, scope) in found.items()}
        await self._add_feeds([owner for owner in owners.values() if owner not in self.feeds])
        self._owners |= owners

    async def _homes(self, targets: Sequence[tuple[Wanted, Target]]) -> set[str]:
        """The namespaces that the targets' workloads may be in."""
        homes = {wanted.scope.namespace for wanted, _ in targets}
        near = {self._client.access.namespace, *(target.namespace for _, target in targets)}
        if targets and not near <= self._called:
            self._beats = (await call_roll(self._client, near | self._called)).beats
            self._called |= near
        for wanted, target in targets:
            for choice in self.choices(wanted, target, ()):
                tracker = Tracker(choice.rule, target)
                homes |= {query.namespace for query in tracker.queries}
                for query in tracker.all_queries:
                    if source := query.entry.source:
                        await self._add_related(source, related_scope(choice.rule, query))
        return {ALL_NAMESPACES} if ALL_NAMESPACES in homes else homes

    async def _add_related(self, source: Source, scope: Scope) -> None:
        was_absent = time.monotonic() - self._absent_at.get(source, -math.inf) < _ASK_AGAIN_AFTER
        if (source, scope) in self.related or was_absent:
            return
        try:
            resource = await resolve_source(self._client, source)
        except NotFound:  # With no CRD, the need is missing.
            self._absent_at[source] = time.monotonic()
        else:
            self.related[source, scope] = Feed(resource, scope, source.read)
