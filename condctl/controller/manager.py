"""Builds the controller's parts, starts them in order, and stops them cleanly."""

import asyncio
import contextlib
import math
import time
from collections.abc import Iterator, Sequence

from msgspec import Struct
from msgspec.structs import replace

from condctl.controller.pod_watches import PodWatches
from condctl.controller.reconciler import Reconciler
from condctl.controller.registry import Registry
from condctl.controller.reload import ConfigFile, Reloader
from condctl.controller.runtime import Runtime
from condctl.controller.sinks.announcements import Announcer, EventSink, LogSink, MetricSink, Sink
from condctl.controller.sinks.checkpoint import CheckpointSink
from condctl.controller.sinks.status import DryRunSink, Publisher, StatusSink
from condctl.controller.wiring import Wiring
from condctl.core.config.rules import Rule
from condctl.core.select.rights import Leases, lease_name
from condctl.kube.client import Client
from condctl.kube.events import EventRecorder
from condctl.kube.kubeconfig import Access
from condctl.kube.lease import Elector, Timing
from condctl.kube.pacing import TokenBucket
from condctl.telemetry.logs import log
from condctl.telemetry.metrics import Metrics, Published
from condctl.telemetry.server import serve
from condctl.version import __version__


class Settings(Struct, frozen=True):
    rules: Sequence[Rule]
    leases: Leases
    timing: Timing = Timing()
    address: tuple[str, int] | None = None
    config_file: ConfigFile | None = None
    dry_run: bool = False
    concurrency: int = 16
    qps: float = 0.0
    burst: int = 30


async def run(access: Access, settings: Settings, stop: asyncio.Event) -> None:
    metrics = Metrics()
    host = access.address

    def count(code: str, method: str) -> None:
        metrics.requests.labels(code, method, host).inc()

    rate = TokenBucket(settings.qps, settings.burst) if settings.qps > 0 else None
    async with contextlib.AsyncExitStack() as stack:
        client = Client(access, concurrency=settings.concurrency, rate=rate, on_response=count)
        await stack.enter_async_context(client)
        manager = Manager(Runtime(client, metrics), settings)
        stack.push_async_callback(manager.stop)
        manager.start()
        listening = None
        if settings.address:
            port = await stack.enter_async_context(serve(*settings.address, manager))
            listening = f"{settings.address[0]}:{port}"
        log.info("started", version=__version__, server=host, listening=listening)
        await stop.wait()
    log.info("stopped")


class Manager:
    def __init__(self, runtime: Runtime, settings: Settings) -> None:
        self._runtime, self._settings, self._rules = runtime, settings, settings.rules
        leases, dry_run = settings.leases, settings.dry_run
        self._elector = None
        # A dry run that took the Lease would stop the real replicas from writing.
        if leases.election and not dry_run:
            self._elector = Elector(
                runtime.client, leases.namespace, leases.name, settings.timing, self._term_changed
            )
        self._events = None if dry_run else EventRecorder(runtime.client)
        sinks: list[Sink] = [LogSink(dry_run=dry_run), MetricSink(runtime.metrics)]
        announcer = Announcer([*sinks, EventSink(self._events)] if self._events else sinks)
        writes = leases.checkpoint and not dry_run
        self._checkpoint = CheckpointSink(runtime, leases, lambda: writes and self._is_leading())

        self._pods = pods = PodWatches(runtime)
        self._registry = registry = Registry(runtime, pods, self._checkpoint)
        self._wiring = Wiring(runtime, registry)
        publisher: Publisher = (
            DryRunSink(announcer)
            if dry_run
            else StatusSink(runtime, announcer, registry.offer, self._term_left)
        )
        self._reconciler = Reconciler(
            runtime, registry, pods, publisher, announcer, self._checkpoint, self._is_leading
        )

    def start(self) -> None:
        start, settings = self._runtime.supervisor.start, self._settings
        if self._elector:
            start("leader election", self._elector.run)
        if self._events:
            start("event recorder", self._events.run)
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
        await self._checkpoint.flush()
        if self._elector:
            await self._elector.release()

    def faults(self) -> list[str]:
        return self._runtime.supervisor.faults()

    def caches(self) -> dict[str, str]:
        # Two watches can have one name, and the one with a problem must not be hidden.
        by_health = sorted(self._wiring.caches(), key=lambda cache: bool(cache[2].problem))
        return {name: freshness.problem for name, _, freshness in by_health}

    def exposition(self) -> Iterator[bytes]:
        metrics = self._runtime.metrics
        metrics.queue_depth.labels("targets").set(len(self._runtime.queue))
        metrics.leader.clear()
        metrics.leader.labels(self._elector.name if self._elector else "").set(self._is_leading())
        metrics.last_contact.clear()
        # The stalest comes last, and so stands for its resource.
        for _, resource, freshness in sorted(self._wiring.caches(), key=lambda c: c[2].lag()):
            metrics.last_contact.labels(resource).set(time.time() - freshness.lag())
        return metrics.expose(self._published)

    def _published(self) -> Iterator[Published]:
        for served, tracked in self._registry if self._is_leading() else ():
            if tracked.written:
                target = tracked.target
                yield (
                    served.resource.kind,
                    target.namespace,
                    target.name,
                    tracked.written.conditions,
                )

    def _term_left(self) -> float:
        return self._elector.time_left() if self._elector else math.inf

    def _is_leading(self) -> bool:
        return self._term_left() > 0

    def _term_changed(self, leading: bool) -> None:
        for _, tracked in self._registry:
            tracked.written, tracked.follows = None, True
            self._runtime.queue.add(tracked.key, backlog=True)
        self._checkpoint.wake()
