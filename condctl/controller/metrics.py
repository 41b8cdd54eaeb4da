"""One scrape of a running controller."""

import asyncio
import time
from collections.abc import Iterator, Mapping

from prometheus_client.registry import Collector

from condctl.cache.cache import Cache
from condctl.conditions.tracker import versions_of
from condctl.controller import staleness
from condctl.controller.controller import Controller, Runtime
from condctl.controller.rules import ServedRules
from condctl.controller.served import KeptTarget, Phase, ServedRule
from condctl.heartbeat.leaderelection import Leadership
from condctl.telemetry.metrics import Shown, TargetCollector

# This is about a millisecond of work, after which a scrape lets the controller run.
_TARGETS_AT_A_TIME = 100


class Scraper:
    def __init__(
        self,
        runtime: Runtime,
        controller: Controller[KeptTarget],
        rules: ServedRules,
        labels: Mapping[str, str],
        leadership: Leadership,
    ) -> None:
        self._runtime, self._controller, self._rules = runtime, controller, rules
        self._labels, self._leadership = labels, leadership

    async def collectors(self, lease: str) -> list[Collector]:
        metrics, leading = self._runtime.metrics, self._leadership.is_leading
        metrics.queue_depth.labels("targets").set(len(self._controller.queue))
        metrics.leader.clear()
        metrics.leader.labels(lease).set(leading)
        phases = (tracked.write_state.phase for tracked in self._controller.targets.values())
        metrics.superseded.set(sum(phase is Phase.YIELDING for phase in phases) if leading else 0)
        metrics.last_contact.clear()
        caches = sorted(self._rules.caches(), key=lambda cache: cache[2].lag())
        # The stalest comes last, and so stands for its resource.
        for _, resource, freshness in caches:
            metrics.last_contact.labels(resource).set(time.time() - freshness.lag())
        rules = list(self._rules)
        # Until its targets are listed, it cannot say that any of them is gone.
        complete = leading and bool(rules) and all(r.source.is_synced for r in rules)

        targets: list[Shown] = []
        for served in rules if leading else ():
            complete &= all(
                t.write_state.written or t.write_state.undelivered for t in served.targets.values()
            )
            for shown in _shown(served, self._controller.cache):
                targets.append(shown)
                if len(targets) % _TARGETS_AT_A_TIME == 0:
                    await asyncio.sleep(0)
        return [metrics.registry, TargetCollector(targets, self._labels, complete=complete)]


def _shown(served: ServedRule, cache: Cache) -> Iterator[Shown]:
    kind = served.resource.kind
    stale = {tracked.key.uid for tracked, _ in staleness.stale_targets(served, cache)}
    for uid, tracked in list(served.targets.items()):
        written, missing = tracked.write_state.written, tracked.write_state.undelivered
        types = {condition.type for condition in missing}
        published = [c for c in written.conditions if c.type not in types] if written else []
        published += tracked.write_state.withheld
        is_stale = uid in stale
        if written or missing or (is_stale and tracked.write_state.phase is not Phase.YIELDING):
            state, is_bad = tracked.state, any(c.is_bad for c in (*published, *missing))
            cause = state.cause.value if is_bad else ""
            outage = tracked.rule.types[0] if state.outage_from <= cache.wall() else ""
            versions = versions_of(tracked)
            yield Shown(kind, tracked.target, published, missing, is_stale, versions, cause, outage)
