"""Routes the cache's events to the targets that they concern, and has each evaluated in its turn.

`run` and the other commands share all of this. They differ in their `Reconciler`, which says
which objects are targets, and takes each result: to a status, or to a terminal.
"""

import asyncio
import math
import time
from collections.abc import Hashable, Iterable
from typing import Generic, Protocol, TypeVar

from msgspec import Struct
from msgspec.structs import replace
from structlog.contextvars import bind_contextvars, reset_contextvars

from condctl.cache.cache import Cache
from condctl.cache.pods import Pods
from condctl.cache.source import (
    Changed,
    Event,
    Moved,
    Reader,
    Source,
    SourceState,
    StateChanged,
    Subscription,
    Verified,
)
from condctl.cache.verifier import Doubt
from condctl.conditions.evaluate import evaluate
from condctl.conditions.state import THE_TARGET, Link, Result, Subject
from condctl.controller.targets import CacheEvidence, TargetKey, Tracked, has_pods, moment_of
from condctl.controller.workqueue import WorkQueue
from condctl.kube.client import Client
from condctl.model.meta import ALL_NAMESPACES
from condctl.model.targets import Target
from condctl.model.workloads import Workload
from condctl.selection.indexer import Routes, candidates
from condctl.selection.queries import Query
from condctl.telemetry.logs import log
from condctl.telemetry.metrics import Metrics
from condctl.telemetry.supervisor import Pulse, Supervisor
from condctl.workloads.related import Purpose


class Runtime:
    def __init__(self, client: Client, metrics: Metrics) -> None:
        self.client, self.metrics = client, metrics
        self.supervisor = Supervisor(metrics.internal_errors.inc)


T = TypeVar("T", bound=Tracked)
T_contra = TypeVar("T_contra", bound=Tracked, contravariant=True)

# After an outage every watch is back within this time, so one that is not has a fault of its own.
_ALL_BACK_WITHIN = 15.0
# A proof wakes its target. This is for when the read fails.
_ASK_FOR_PROOF_AGAIN = 5.0
# A write and a read take up to 15 s each, and longer behind a rate limit.
_LONGEST_RECONCILE = 600.0
# After this long the watches are read, and a command's timeout can fire.
_LONGEST_TURN = 0.1


class Requeue(Struct, frozen=True, gc=False):
    after: float = math.inf
    # The queue decides when a key that has failed is tried again, and forgets one that is settled.
    has_failed: bool = False
    is_settled: bool = False


class Reconciler(Protocol[T_contra]):
    def handle(self, event: Event) -> None:
        """Add, update and remove targets."""

    async def prepare(self) -> None:
        """Wait for whatever must come before any target is evaluated."""

    async def reconcile(self, tracked: T_contra) -> Requeue: ...


class Controller(Generic[T]):
    def __init__(self, cache: Cache, metrics: Metrics, *, in_detail: bool = False) -> None:
        """A terminal shows counts and pods, so `in_detail` follows every pod and every change."""
        self.cache, self._metrics, self._in_detail = cache, metrics, in_detail
        self.targets: dict[Hashable, T] = {}
        self.queue: WorkQueue[TargetKey] = WorkQueue()
        self._pods: Pods[TargetKey] = Pods(cache)
        self._routes: dict[Reader, Routes[TargetKey]] = {}

    def add(self, tracked: T, *, backlog: bool = False) -> None:
        self.targets[tracked.key] = tracked
        self._refresh(tracked)
        self.queue.add(tracked.key, backlog=backlog)

    def update(self, tracked: T, target: Target, *, is_next_version: bool = False) -> None:
        """The caller queues it, unless this is the reply to its own write."""
        tracked.update_target(target, is_next_version=is_next_version)
        self._refresh(tracked)

    def remove(self, tracked: T) -> None:
        del self.targets[tracked.key]
        self._resubscribe(tracked, ())
        self._pods.keep_only(tracked.key, ())
        self.queue.discard(tracked.key)

    async def dispatch(self, reconciler: Reconciler[T], _: Pulse) -> None:
        while True:
            await self.cache.wait()
            self.catch_up(reconciler)

    async def work(self, reconciler: Reconciler[T], pulse: Pulse) -> None:
        while True:
            pulse.rest()
            key = await self.queue.get()
            pulse.expect_within(_LONGEST_RECONCILE)
            await self._process(key, reconciler)
            # Without this, a backlog that needs no writes would keep the watches from being read.
            await asyncio.sleep(0)

    async def work_off(self, reconciler: Reconciler[T]) -> None:
        """Reconcile the keys that are queued now, for a command that needs no other task."""
        paused_at = time.monotonic()
        for _ in range(len(self.queue)):
            if self.queue:
                await self._process(await self.queue.get(), reconciler)
            if self.cache.is_live and time.monotonic() - paused_at > _LONGEST_TURN:
                await asyncio.sleep(0)
                paused_at = time.monotonic()
        self.catch_up(reconciler)

    async def wait_for_work(self, seconds: float | None = None) -> None:
        waits = [asyncio.create_task(one.wait()) for one in (self.cache, self.queue)]
        try:
            await asyncio.wait(waits, timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for wait in waits:
                wait.cancel()

    def catch_up(self, reconciler: Reconciler[T]) -> None:
        for event in self.cache.drain():
            try:
                reconciler.handle(event)
                self._observe(event)
            except Exception:  # Whoever may have missed the event starts afresh from the stores.
                self._report_error()
                for tracked in self._holding(
                    event.source.holders() if isinstance(event, Changed) else ()
                ):
                    self._set_aside(tracked)

    def evidence(self, tracked: T) -> CacheEvidence:
        return CacheEvidence(self.cache, self._pods, tracked, self._in_detail)

    def seconds_until_judgeable(self, tracked: T) -> float:
        """A target waits for each source that is stale, unless that has lasted for too long.

        Infinity: it waits for a source to be synced, which then queues it.
        """
        unsynced, own = tracked.unsynced(), tracked.target_source
        if tracked.target.is_undecodable or any(source.is_starting for _, source in unsynced):
            return math.inf
        wait = self._wait_for_every_pod(tracked) if self._in_detail else 0.0
        if not self.cache.is_live:
            return wait
        if own and not own.is_synced:
            return math.inf
        for query, source in unsynced:
            if query.entry.purpose not in (None, Purpose.OWNER, Purpose.COMPANION):
                # What has no say in Available must not hold it up for long.
                down_for = min(
                    source.freshness.down_for(), own.freshness.up_for() if own else math.inf
                )
                wait = max(wait, _ALL_BACK_WITHIN - down_for)
            elif source.state is not SourceState.FORBIDDEN:
                return math.inf
            elif not tracked.history().is_unreadable:
                due = source.forbidden_since + query.entry.policy.degraded_after
                wait = max(wait, due - time.monotonic())
        return wait

    def evaluate(self, tracked: T) -> Result | None:
        """Evaluate a target that has begun, and ask for what its next evaluation will need.

        None: that has changed its queries, and it has been queued again.
        """
        while True:
            result = evaluate(tracked, self.evidence(tracked))
            wanted = (
                link.workload for key in result.pods_wanted if (link := result.state.link(key))
            )
            if not self._pods.follow(tracked.key, wanted):
                break
        tracked.commit(result.state)
        followed = (
            tracked.state.workloads | tracked.state.needs if self._in_detail else result.pods_wanted
        )
        self._pods.keep_only(tracked.key, followed)
        # When the clock of a gap runs out, Available turns False.
        tracked.is_urgent = tracked.state.gap is not None
        if result.overdue:
            self.cache.verify(tracked.key, self._doubts(tracked, result.overdue))
            result.wait = min(result.wait, _ASK_FOR_PROOF_AGAIN)
        if not tracked.requery():
            return result
        self._attach(tracked)
        self.queue.add(tracked.key)
        return None

    async def _process(self, key: TargetKey, reconciler: Reconciler[T]) -> None:
        started, requeue = time.monotonic(), Requeue(has_failed=True)
        try:
            await reconciler.prepare()
            self.catch_up(reconciler)
            if tracked := self.targets.get(key):
                requeue = await self._reconcile(tracked, reconciler)
        finally:
            # This is the one switch that decides on a retry.
            tracked = self.targets.get(key)
            if tracked and requeue.has_failed:
                self.queue.add_rate_limited(key)
            elif requeue.is_settled or not tracked:
                self.queue.forget(key)
            is_timed = tracked and requeue.after < math.inf and self.cache.is_live
            urgent = bool(tracked and tracked.is_urgent)
            self.queue.done(key, requeue.after if is_timed else None, urgent=urgent)
        self._metrics.reconcile_duration.observe(time.monotonic() - started)

    async def _reconcile(self, tracked: T, reconciler: Reconciler[T]) -> Requeue:
        target = tracked.target
        context = bind_contextvars(
            kind=tracked.resource.kind, namespace=target.namespace, name=target.name
        )
        try:
            if tracked.is_torn:
                tracked.reset()
                tracked.requery()
                self._attach(tracked)
                tracked.is_torn = False
            requeue = await reconciler.reconcile(tracked)
        except Exception:  # A fault with one object must not stop the others.
            self._report_error()
            tracked.has_error = True
            return Requeue(has_failed=True)
        finally:
            reset_contextvars(**context)
        tracked.has_error = tracked.is_torn
        return requeue

    def _observe(self, event: Event) -> None:
        match event:
            case Changed() if (routes := self._routes.get(event.source.reader)) is not None:
                for key in routes.concerned(event.old, event.new):
                    self._show_change(self.targets[key], event)
            case Changed():
                for key in self._pods.concerned(event):
                    self.queue.add(key)
            case StateChanged(source):
                own = (
                    t
                    for t in self.targets.values()
                    if source.reader.is_target and t.target_source is source
                )
                for tracked in (*self._holding(source.holders()), *own):
                    self.queue.add(tracked.key, backlog=not source.reader.is_optional)
            case Moved(subscription):
                for tracked in self._holding(subscription.holders):
                    self._refresh(tracked, has_moved=subscription.source.reader in self._routes)
                    self.queue.add(tracked.key)
            case Verified(holder, at) if holder in self.targets:
                tracked = self.targets[holder]
                tracked.verified_at = at
                self.queue.add(tracked.key, urgent=tracked.is_urgent)

    def _holding(self, holders: Iterable[Hashable]) -> list[T]:
        return [self.targets[key] for key in holders if key in self.targets]

    def _show_change(self, tracked: T, change: Changed) -> None:
        source, old, new = change.source, change.old, change.new
        if tracked.is_torn or change.serial <= tracked.seen_through:
            return
        before = _link(tracked, old)
        try:
            if tracked.reads(new, source):
                news = self._show(tracked, new, source)
            else:
                news = tracked.reads(old, source) and tracked.forget(old)
            if tracked.requery():
                self._attach(tracked)
            elif not (news or self._in_detail):
                return
            after = _link(tracked, new)
            tracked.is_urgent |= (before and before.service) != (after and after.service)
        except Exception:
            self._report_error(tracked)
            self._set_aside(tracked)
            return
        is_first_list = change.is_listed and not tracked.begun
        self.queue.add(tracked.key, backlog=is_first_list, urgent=tracked.is_urgent)

    def _refresh(self, tracked: T, *, has_moved: bool = False) -> None:
        try:
            if not tracked.is_torn and (tracked.requery() or has_moved):
                self._attach(tracked)
        except Exception:
            self._report_error(tracked)
            self._set_aside(tracked)

    def _attach(self, tracked: T) -> None:
        """Show a target what its queries find. Objects that it already has keep their memory."""
        while True:
            self._resubscribe(tracked, tracked.all_queries)
            found: dict[str, tuple[Workload, Source]] = {}
            for query, subscription in tracked.subscriptions.items():
                for workload in filter(query.matches, candidates(subscription.source.store, query)):
                    found.setdefault(workload.key, (workload, subscription.source))
            for workload in tracked.seen():
                if workload.key not in found:
                    tracked.forget(workload)
            for workload, source in found.values():
                self._show(tracked, workload, source)
            tracked.seen_through = self.cache.serial
            if not tracked.requery():
                return

    def _resubscribe(self, tracked: T, queries: Iterable[Query]) -> None:
        before, key, after = tracked.subscriptions, tracked.key, {}
        for query in dict.fromkeys(queries):
            after[query] = before.get(query) or self._subscribe(tracked, query)
        tracked.subscriptions = after
        # The old routes go last, so that an index which both use is not built again.
        for query in before.keys() - after.keys():
            reader = before[query].source.reader
            if unused := self._routes[reader].remove(query, key):
                for source in self.cache.sources(reader):
                    source.store.drop_index(unused)
            if not self._routes[reader]:
                del self._routes[reader]
            self.cache.unsubscribe(before[query], key)

    def _subscribe(self, tracked: T, query: Query) -> Subscription:
        reader, scope = tracked.place_of(query)
        if reader not in self._routes:
            self._routes[reader] = Routes()
        self._routes[reader].add(query, tracked.key)
        return self.cache.subscribe(reader, scope, tracked.key)

    def _show(self, tracked: T, workload: Workload, source: Source) -> bool:
        before, at = _link(tracked, workload), moment_of(self.cache, tracked, source)
        if not tracked.see(workload, at, tracked.history):
            return False
        began = before.kind.rollout_began(before.memory) if before else None
        after = _link(tracked, workload)
        if after and began is not None and after.kind.rollout_began(after.memory) is None:
            self._metrics.rollout_duration.observe(at.now - began)
        return True

    def _wait_for_every_pod(self, tracked: T) -> float:
        workloads = [link.workload for link in tracked.links() if has_pods(link.workload)]
        self._pods.follow(tracked.key, workloads)
        evidence = self.evidence(tracked)
        lists = (evidence.pods(workload, needed=True) for workload in workloads)
        return max((listed.patience for listed in lists if listed.pending), default=0.0)

    def _doubts(self, tracked: T, overdue: list[Subject]) -> list[Doubt]:
        """What a consistent read must agree with, before these subjects' clocks run out."""
        state, doubts = tracked.state, []
        if THE_TARGET in overdue:
            overdue = [*state.workloads, *state.needs, *state.missing]
            if own := tracked.target_source:
                target = tracked.target
                doubts.append(_doubt(own, target.namespace, target.name, target.uid))
        for subject in dict.fromkeys(overdue):
            if isinstance(subject, Query):
                source = tracked.subscriptions[subject].source
                doubts.append(_doubt(source, subject.namespace, subject.name))
            else:
                link = state.workloads.get(subject) or state.needs[subject]
                seen, source = link.workload, tracked.subscriptions[link.query].source
                doubts.append(_doubt(source, seen.namespace, seen.name, seen.uid))
                doubts += self._pods.doubts(tracked.key, subject)
        for query, subscription in tracked.subscriptions.items():
            if query.entry.purpose in (Purpose.OWNER, Purpose.ENDPOINTS):
                uids = (helper.uid for helper in tracked.helpers.values() if query.matches(helper))
                doubts.append(_doubt(subscription.source, query.namespace, "", *uids))
        return doubts

    def _set_aside(self, tracked: T) -> None:
        tracked.has_error = tracked.is_torn = True
        self.queue.add_rate_limited(tracked.key)

    def _report_error(self, tracked: T | None = None) -> None:
        about = (
            {
                "kind": tracked.resource.kind,
                "namespace": tracked.target.namespace,
                "name": tracked.target.name,
            }
            if tracked
            else {}
        )
        log.exception("unexpected error", **about)
        self._metrics.internal_errors.inc()


def _doubt(source: Source, namespace: str, name: str, *uids: str) -> Doubt:
    scope = source.scope
    if scope.namespace == ALL_NAMESPACES and namespace:
        scope = replace(scope, namespace=namespace)
    return Doubt(source, replace(scope, name=scope.name or name), uids)


def _link(tracked: Tracked, workload: Workload | None) -> Link | None:
    return tracked.state.workloads.get(workload.key) if workload and tracked.begun else None
