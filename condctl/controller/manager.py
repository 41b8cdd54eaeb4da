"""Builds the controller's parts, starts them in order, and stops them cleanly."""

import asyncio
import math
from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace
from prometheus_client.registry import Collector

from condctl.controller.exposition import Exposition
from condctl.controller.heartbeat import Heartbeat
from condctl.controller.pod_watches import PodWatches
from condctl.controller.reconciler import Reconciler
from condctl.controller.registry import Registry
from condctl.controller.reload import ConfigFile, Reloader
from condctl.controller.runtime import Runtime
from condctl.controller.sinks.announcements import Announcer, EventSink, LogSink, MetricSink, Sink
from condctl.controller.sinks.checkpoint import CheckpointSink
from condctl.controller.sinks.publisher import Publisher, UnwrittenSink
from condctl.controller.sinks.status import StatusSink
from condctl.controller.wiring import Wiring
from condctl.core.config.rules import Rule
from condctl.core.select.rights import Leases, lease_name
from condctl.kube.events import EventRecorder
from condctl.kube.lease import Elector, Timing
from condctl.telemetry.logs import log


class Settings(Struct, frozen=True):
    rules: Sequence[Rule]
    leases: Leases
    timing: Timing = Timing()
    config_file: ConfigFile | None = None
    dry_run: bool = False
    concurrency: int = 16
    qps: float = 0.0
    burst: int = 30
    # The key of the target's label for each label of the info metric.
    metric_labels: dict[str, str] = {}


class Manager:
    def __init__(self, runtime: Runtime, settings: Settings) -> None:
        self._runtime, self._settings, self._rules = runtime, settings, settings.rules
        leases, dry_run, leading = settings.leases, settings.dry_run, self._is_leading
        self._events = None if dry_run else EventRecorder(runtime.client, runtime.metrics)
        sinks: list[Sink] = [LogSink(dry_run=dry_run), MetricSink(runtime.metrics)]
        announcer = Announcer([*sinks, EventSink(self._events)] if self._events else sinks)
        self._checkpoint = checkpoint = CheckpointSink(runtime, leases, self._keeps_checkpoint)
        if dry_run:
            # A dry run that took a Lease would stop the real replicas from writing.
            leases = replace(leases, election=False, heartbeat=False)
        self._leases = leases

        self._pods = pods = PodWatches(runtime)
        self._registry = registry = Registry(runtime, pods, checkpoint)
        self._wiring = wiring = Wiring(runtime, registry)
        self._heartbeat = beat = Heartbeat(runtime, leases, registry, wiring, leading)
        self._elector = None
        if leases.election:
            self._elector = Elector(
                runtime.client, leases.namespace, leases.name, settings.timing, beat, self._new_term
            )
        publisher: Publisher = (
            UnwrittenSink(announcer)
            if dry_run
            else StatusSink(
                runtime, announcer, registry.offer, self._term_left, beat.has_looked_since
            )
        )
        self._reconciler = Reconciler(
            runtime, registry, pods, publisher, announcer, checkpoint, beat, leading
        )
        self._exposition = Exposition(runtime, registry, wiring, settings.metric_labels, leading)

    def start(self) -> None:
        start, settings = self._runtime.supervisor.start, self._settings
        self._heartbeat.follow(self._rules)
        if self._leases.heartbeat:
            start("heartbeat", self._heartbeat.run)
        if self._elector:
            start("leader election", self._elector.run)
        if self._events:
            start("event recorder", self._events.run)
        self._checkpoint.fall_back_on(
            replace(settings.leases, name=lease_name(self._rules)),
            lambda: any(tracked.history().published_at for _, tracked in self._registry),
        )
        start("checkpoint", self._checkpoint.run)
        start("pod watches", self._pods.run)
        self._wiring.apply(self._rules)
        for number in range(settings.concurrency):
            start(f"worker {number}", self._reconciler.work)
        if settings.config_file:
            reloader = Reloader(settings.config_file, self._runtime.metrics, self.apply)
            start("config reload", reloader.run)

    def apply(self, rules: Sequence[Rule]) -> None:
        """Put another config into force."""
        for gone in {rule.selection for rule in self._rules} - {r.selection for r in rules}:
            log.warning(
                "a rule was removed; conditions that no rule keeps stay until condctl release",
                selection=gone,
            )
        before, self._rules = self._rules, rules
        self._wiring.apply(rules)
        self._heartbeat.follow(rules)
        leases = self._settings.leases
        if leases.name == lease_name(self._settings.rules) and lease_name(before) != (
            name := lease_name(rules)
        ):
            # The next start will derive this name, and must find the checkpoint under it.
            self._checkpoint.move_to(replace(leases, name=name))
            if self._elector:
                self._elector.fall_back_on(name)

    async def stop(self) -> None:
        await self._runtime.supervisor.stop()
        for served, tracked in self._registry:
            self._checkpoint.note_watched(tracked, served.moment)
        await asyncio.gather(self._checkpoint.flush(), self._heartbeat.stop())
        if self._elector:
            await self._elector.release()

    def faults(self) -> list[str]:
        return self._runtime.supervisor.faults()

    def caches(self) -> dict[str, str]:
        # Two watches can have one name, and the one with a problem must not be hidden.
        by_health = sorted(self._wiring.caches(), key=lambda cache: bool(cache[2].problem))
        return {name: freshness.problem for name, _, freshness in by_health}

    async def collectors(self) -> list[Collector]:
        return await self._exposition.collectors(self._elector.name if self._elector else "")

    def _keeps_checkpoint(self) -> bool:
        wanted = self._settings.leases.checkpoint and not self._settings.dry_run
        return wanted and self._is_leading() and not self._heartbeat.peers.loses_checkpoint

    def _term_left(self) -> float:
        return self._elector.time_left() if self._elector else math.inf

    def _is_leading(self) -> bool:
        return self._term_left() > 0

    def _new_term(self, leading: bool) -> None:
        for _, tracked in self._registry:
            tracked.stand_back()
            self._runtime.queue.add(tracked.key, backlog=True)
        self._checkpoint.wake()
        self._heartbeat.wake()
