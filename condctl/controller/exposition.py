"""One scrape of a running controller."""

import asyncio
import time
from collections.abc import Callable, Iterator, Mapping

from prometheus_client.registry import Collector

from condctl.controller import upkeep
from condctl.controller.registry import Registry
from condctl.controller.runtime import Runtime
from condctl.controller.served import ServedRule
from condctl.controller.wiring import Wiring
from condctl.core.judge.versions import versions_of
from condctl.telemetry.target_series import Shown, TargetCollector

# This is about a millisecond of work, after which a scrape lets the controller run.
_TARGETS_AT_A_TIME = 100


class Exposition:
    def __init__(
        self,
        runtime: Runtime,
        registry: Registry,
        wiring: Wiring,
        labels: Mapping[str, str],
        is_leading: Callable[[], bool],
    ) -> None:
        self._runtime, self._registry, self._wiring = runtime, registry, wiring
        self._labels, self._is_leading = labels, is_leading

    async def collectors(self, lease: str) -> list[Collector]:
        metrics, leading = self._runtime.metrics, self._is_leading()
        metrics.queue_depth.labels("targets").set(len(self._runtime.queue))
        metrics.leader.clear()
        metrics.leader.labels(lease).set(leading)
        metrics.superseded.set(sum(t.yields for _, t in self._registry) if leading else 0)
        metrics.last_contact.clear()
        caches = sorted(self._wiring.caches(), key=lambda cache: cache[2].lag())
        # The stalest comes last, and so stands for its resource.
        for _, resource, freshness in caches:
            metrics.last_contact.labels(resource).set(time.time() - freshness.lag())
        rules = self._registry.rules.values()
        # Until its targets are listed, it cannot say that any of them is gone.
        complete = leading and bool(rules) and all(r.target_watch.freshness.current for r in rules)

        targets: list[Shown] = []
        for served in list(rules) if leading else ():
            complete &= all(t.written or t.undelivered for t in served.targets.values())
            for shown in _shown(served):
                targets.append(shown)
                if len(targets) % _TARGETS_AT_A_TIME == 0:
                    await asyncio.sleep(0)
        return [metrics.registry, TargetCollector(targets, self._labels, complete=complete)]


def _shown(served: ServedRule) -> Iterator[Shown]:
    kind = served.resource.kind
    stale = {target.uid: target for target, _ in upkeep.unkept_targets(served)}
    for uid, tracked in list(served.targets.items()):
        written, missing = tracked.written, tracked.undelivered
        types = {condition.type for condition in missing}
        published = [c for c in written.conditions if c.type not in types] if written else []
        is_stale = stale.pop(uid, None) is not None
        if written or missing or (is_stale and not tracked.yields):
            yield Shown(kind, tracked.target, published, missing, is_stale, versions_of(tracked))
    yield from (Shown(kind, target, stale=True) for target in stale.values())
