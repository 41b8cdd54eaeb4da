"""The rules in force and their targets, by key. It routes each event to the targets that care."""

import asyncio
import time
from collections.abc import Iterator

from condctl.controller.pod_watches import PodWatches
from condctl.controller.runtime import Runtime, TargetKey
from condctl.controller.served import ServedRule
from condctl.controller.sinks.checkpoint import CheckpointSink
from condctl.controller.tracked import Tracked
from condctl.controller.watches import TargetWatch, WorkloadWatch
from condctl.core.model.clocks import Moment
from condctl.core.model.targets import Target
from condctl.core.model.workloads import Workload
from condctl.core.select.index import candidates
from condctl.core.select.queries import Query
from condctl.kube.client import readable_reply
from condctl.kube.pacing import backoff
from condctl.telemetry.logs import log


class Registry:
    def __init__(self, runtime: Runtime, pods: PodWatches, checkpoint: CheckpointSink) -> None:
        self.rules: dict[str, ServedRule] = {}
        self._queue, self._metrics = runtime.queue, runtime.metrics
        self._pods, self._checkpoint = pods, checkpoint

    def __iter__(self) -> Iterator[tuple[ServedRule, Tracked]]:
        """The caller may pause between targets, so this goes over copies."""
        for served in list(self.rules.values()):
            for tracked in list(served.targets.values()):
                yield served, tracked

    def find(self, key: TargetKey) -> tuple[ServedRule, Tracked] | None:
        served = self.rules.get(key.rule)
        tracked = served and served.targets.get(key.uid)
        return (served, tracked) if served and tracked else None

    def add_rule(self, served: ServedRule) -> None:
        self.rules[served.name] = served
        for target in served.target_watch.informer.items.values():
            self._update(served, target, backlog=True)

    def remove_rule(self, served: ServedRule) -> None:
        """Its targets' memory is kept for a while, for the rule that replaces it."""
        for tracked in list(served.targets.values()):
            self._checkpoint.hand_over(tracked, served.moment)
            self._drop(served, tracked)
        del self.rules[served.name]

    def look_again(self, served: ServedRule) -> None:
        for tracked in served.targets.values():
            self._queue.add(tracked.key, backlog=True)

    def offer(self, asker: ServedRule, tracked: Tracked, reply: bytes) -> Target:
        """Take in a reply of the server's, which is ahead of the watch until that catches up."""
        with readable_reply():
            target = asker.target_watch.read(reply)
        for served in self._users_of(asker.target_watch):
            known = served.targets.get(target.uid)
            if known and not target.is_older_than(known.target):
                self._update(served, target, enqueue=known is not tracked)
        return target

    def target_changed(self, watch: TargetWatch, old: Target | None, new: Target | None) -> None:
        current = watch.freshness.current
        for served in self._users_of(watch):
            target = new or old
            known = served.targets.get(target.uid) if target else None
            if new is None:
                self._deselect(served, known)
            # A list is the truth even where it goes back in time, as after a restore of etcd.
            elif not (current and known and _is_outdone(new, known.target)):
                self._update(served, new, backlog=not current)

    def targets_synced(self, watch: TargetWatch) -> None:
        for served in self._users_of(watch):
            for uid, target in watch.informer.items.items():
                # A write's reply can be ahead of a version that a restore of etcd has brought back.
                if (known := served.targets.get(uid)) and target.is_older_than(known.target):
                    self._update(served, target, backlog=True)
            self.look_again(served)

    def workload_changed(
        self, watch: WorkloadWatch, old: Workload | None, new: Workload | None
    ) -> None:
        for key in watch.routes.concerned(old, new):
            served = self.rules[key.rule]
            tracked = served.targets[key.uid]
            try:
                before = _service(tracked, old)
                if new:
                    news = served.reads(new, watch.scope) and self._show(tracked, new, watch)
                else:
                    news = bool(old and served.reads(old, watch.scope) and tracked.forget(old))
                news = self.requery(served, tracked) or news
            except Exception:
                self._set_aside(served, tracked.target)
                continue
            if news:
                tracked.is_urgent |= before != _service(tracked, new)
                self._queue.add(key, backlog=not watch.ever_synced, urgent=tracked.is_urgent)

    def requery(self, served: ServedRule, tracked: Tracked) -> bool:
        """Follow what its related objects lead to, and say whether that changed its queries."""
        if not (tracked.whole and tracked.whole.leads_on):
            return False
        queries = tracked.all_queries
        if not tracked.requery():
            return False
        self._attach(served, tracked, queries)
        return True

    def _users_of(self, watch: TargetWatch) -> list[ServedRule]:
        return [served for served in self.rules.values() if served.target_watch is watch]

    def _update(
        self, served: ServedRule, target: Target, *, backlog: bool = False, enqueue: bool = True
    ) -> None:
        try:
            self._track(served, target, backlog, enqueue)
        except Exception:
            self._set_aside(served, target)
        else:
            served.set_aside.pop(target.uid, None)

    def _set_aside(self, served: ServedRule, target: Target) -> None:
        """One bad object must not stop its watch. Its target starts afresh after a pause."""
        log.exception("unexpected error", kind=served.resource.kind, name=target.path)
        self._metrics.internal_errors.inc()
        if tracked := served.targets.get(target.uid):
            self._drop(served, tracked)
        if target.uid not in served.set_aside:
            self._retry_later(served, target.uid)

    def _retry_later(self, served: ServedRule, uid: str) -> None:
        served.set_aside[uid] = served.set_aside.get(uid, 0) + 1
        pause = backoff(served.set_aside[uid])
        asyncio.get_running_loop().call_later(pause, self._retry, served, uid)

    def _retry(self, served: ServedRule, uid: str) -> None:
        target = served.target_watch.informer.items.get(uid)
        if target is None or self.rules.get(served.name) is not served:
            served.set_aside.pop(uid, None)
        elif uid in served.set_aside:
            self._update(served, target)
            if uid in served.set_aside:
                self._retry_later(served, uid)

    def _track(self, served: ServedRule, target: Target, backlog: bool, enqueue: bool) -> None:
        tracked = served.targets.get(target.uid)
        if not served.rule.selects(target):
            self._deselect(served, tracked)
            return
        if tracked is None:
            key = TargetKey(served.name, target.uid)
            tracked = served.targets[target.uid] = Tracked(key, served.rule, target)
            self._attach(served, tracked)
        else:
            enqueue &= tracked.target.version != target.version
            queries = tracked.all_queries
            if tracked.update_target(target):
                self._attach(served, tracked, queries)
        if enqueue:
            self._queue.add(tracked.key, backlog=backlog)

    def _attach(self, served: ServedRule, tracked: Tracked, before: tuple[Query, ...] = ()) -> None:
        """Show a target what its queries find. Workloads that it already has keep their memory."""
        found: dict[tuple[object, str], tuple[Workload, WorkloadWatch]] = {}
        for query in tracked.all_queries:
            watch = served.source(query)
            watch.routes.add(query, tracked.key)
            for workload in candidates(watch.informer.store, query):
                if served.reads(workload, watch.scope):
                    found[workload.source, workload.uid] = workload, watch
        # The old routes go last, so that an index which both use is not built again.
        served.unroute(tracked, before)
        for workload in tracked.seen():
            if (workload.source, workload.uid) not in found:
                tracked.forget(workload)
        for workload, watch in found.values():
            self._show(tracked, workload, watch)
        self.requery(served, tracked)

    def _show(self, tracked: Tracked, workload: Workload, watch: WorkloadWatch) -> bool:
        link, now = (
            None if workload.source else tracked.links.get(workload.uid),
            watch.freshness.now(),
        )
        began = link.kind.rollout_began(link.memory) if link and tracked.begun else None
        news = tracked.see(workload, Moment(now, time.time()), tracked.history)
        if link and began is not None and link.kind.rollout_began(link.memory) is None:
            self._metrics.rollout_duration.observe(now - began)
        return news

    def _deselect(self, served: ServedRule, tracked: Tracked | None) -> None:
        if tracked:
            self._checkpoint.forget(tracked)
            self._drop(served, tracked)

    def _drop(self, served: ServedRule, tracked: Tracked) -> None:
        del served.targets[tracked.key.uid]
        served.unroute(tracked, tracked.all_queries)
        self._pods.keep_only(tracked.key, ())
        self._queue.discard(tracked.key)


def _is_outdone(watched: Target, known: Target) -> bool:
    """Just after a CRD has changed, a watch still prunes by the old schema and a reply does not."""
    is_pruned = watched.version == known.version and watched != known
    return is_pruned or watched.is_older_than(known)


def _service(tracked: Tracked, workload: Workload | None) -> object:
    link = tracked.links.get(workload.uid) if workload and tracked.begun else None
    return link and link.service
