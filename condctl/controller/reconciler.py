"""Takes a key from the queue, has its target judged, and hands the result to the sinks."""

import asyncio
import math
import time
from collections.abc import Callable

from structlog.contextvars import bound_contextvars

from condctl.controller.evidence import LiveEvidence
from condctl.controller.heartbeat import Heartbeat
from condctl.controller.pod_watches import PodWatches
from condctl.controller.registry import Registry
from condctl.controller.runtime import Runtime, TargetKey
from condctl.controller.served import ServedRule
from condctl.controller.sinks.announcements import Announcer, Clashed, Complained
from condctl.controller.sinks.checkpoint import CheckpointSink
from condctl.controller.sinks.publisher import Publisher, UnwrittenSink
from condctl.controller.tracked import Tracked
from condctl.core.config.rules import Destination
from condctl.core.judge import recall
from condctl.core.judge.assessment import assess
from condctl.core.judge.result import Assessment
from condctl.core.model.conditions import TRUE
from condctl.telemetry.health import Pulse
from condctl.telemetry.logs import log

# A write and a read take up to 15 s each, and longer behind a rate limit.
_LONGEST_RECONCILE = 600.0
_FIRST_WORD = 2.0
# A key goes back into the queue this long after its worker has died.
_AFTER_DEATH = 1.0


class Reconciler:
    def __init__(
        self,
        runtime: Runtime,
        registry: Registry,
        pods: PodWatches,
        publisher: Publisher,
        announcer: Announcer,
        checkpoint: CheckpointSink,
        heartbeat: Heartbeat,
        is_leading: Callable[[], bool],
    ) -> None:
        self._queue, self._metrics = runtime.queue, runtime.metrics
        self._registry, self._pods, self._is_leading = registry, pods, is_leading
        self._publisher, self._announcer, self._checkpoint = publisher, announcer, checkpoint
        self._heartbeat, self._unwritten = heartbeat, UnwrittenSink(announcer)

    async def work(self, pulse: Pulse) -> None:
        while True:
            pulse.rest()
            key = await self._queue.get()
            pulse.expect_within(_LONGEST_RECONCILE)
            started = time.monotonic()
            wait = _AFTER_DEATH
            try:
                wait = await self._guarded(key)
            finally:
                found = self._registry.find(key) if wait < math.inf else None
                urgent = found is not None and found[1].is_urgent
                self._queue.done(key, wait if found else None, urgent=urgent)
            self._metrics.reconcile_duration.observe(time.monotonic() - started)
            # Without this, a backlog that needs no writes would keep the watches from being read.
            await asyncio.sleep(0)

    async def _guarded(self, key: TargetKey) -> float:
        # These wait only after a start, or a change of rules or role, and for seconds at most.
        await self._checkpoint.load()
        await self._heartbeat.claim()
        if (found := self._registry.find(key)) is None:
            self._queue.forget(key)
            return math.inf
        served, tracked = found
        target = tracked.target
        with bound_contextvars(
            kind=served.resource.kind, namespace=target.namespace, name=target.name
        ):
            try:
                return await self._reconcile(served, tracked)
            except Exception:  # A fault with one object must not stop the others.
                self._metrics.internal_errors.inc()
                log.exception("unexpected error")
                # The count shows the target as stale, so that nothing vouches for its conditions.
                tracked.failures += 1
                self._queue.add_rate_limited(key)
                return math.inf

    async def _reconcile(self, served: ServedRule, tracked: Tracked) -> float:
        """Returns in how many seconds to look again."""
        if self._clashes(served, tracked):
            return math.inf
        if (wait := served.seconds_until_judgeable(tracked)) > 0:
            log.debug("not judged, because a cache that it needs is not synced")
            self._pods.renew_patience(tracked.key)
            return wait
        tracked.has_subresource = served.resource.has_status
        evidence = LiveEvidence(served, tracked.key, self._pods, self._queue)
        leading = self._is_leading() and not self._yields(served, tracked)
        if not tracked.begun:
            self._checkpoint.begin(tracked, evidence)
        elif tracked.follows or not leading:
            tracked.stand_back()
            recall.follow_leader(tracked, tracked.history())
        tracked.follows = not leading

        assessment = assess(tracked, evidence)
        # When the clock of a gap runs out, Available turns False.
        was_urgent, tracked.is_urgent = tracked.is_urgent, tracked.gap is not None
        wait = evidence.follow_up(assessment)
        log.debug(
            "judged",
            conditions={c.type: f"{c.status} {c.reason}" for c in assessment.conditions},
            workloads=len(tracked.links),
            clocks=sorted({d.reason.value for ds in assessment.deadlines.values() for d in ds}),
            again_in=round(wait, 3) if wait < math.inf else None,
            writer=leading,
        )
        if self._registry.requery(served, tracked):
            tracked.is_urgent |= was_urgent
            return 0.0
        if leading:
            for complaint in assessment.complaints:
                self._announcer.tell(served, tracked, Complained(complaint))
            if (hesitation := _hesitation(tracked, assessment)) > 0:
                return min(wait, hesitation)
            writes = served.rule.to is not Destination.METRICS
            outcome = await (self._publisher if writes else self._unwritten).publish(
                served, tracked, assessment
            )
            wait = min(wait, outcome.wait)
            if outcome.failed:
                self._queue.add_rate_limited(tracked.key)
            # A write that has lost a race keeps its place at the front.
            tracked.is_urgent |= was_urgent and outcome.wait == 0
            if not outcome.stands or served.targets.get(tracked.key.uid) is not tracked:
                return wait
        self._queue.forget(tracked.key)
        renew_in = self._checkpoint.note(tracked, served.moment, running=bool(assessment.deadlines))
        return min(wait, renew_in)

    def _clashes(self, served: ServedRule, tracked: Tracked) -> bool:
        if other := served.clashing_rule(tracked):
            self._announcer.tell(served, tracked, Clashed(served.rule.shared_types(other)[0]))
            tracked.written, tracked.undelivered = None, ()
        return other is not None

    def _yields(self, served: ServedRule, tracked: Tracked) -> bool:
        superior = self._heartbeat.peers.superior(served, tracked.target)
        if superior and not tracked.yields:
            self._announcer.tell(served, tracked, superior)
        tracked.yields = superior is not None
        return tracked.yields


def _hesitation(tracked: Tracked, assessment: Assessment) -> float:
    """The first word on a target waits a little for its pods, or it might be taken back."""
    if not assessment.pods_pending or tracked.written is not None:
        return 0.0
    decided = assessment.conditions[0]
    published = tracked.published().get(decided.type)
    # A change of Available does not wait. With nothing published, only good news does.
    if decided.status != (published.status if published else TRUE):
        return 0.0
    tracked.first_word_by = tracked.first_word_by or time.monotonic() + _FIRST_WORD
    return tracked.first_word_by - time.monotonic()
