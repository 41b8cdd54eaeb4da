"""Builds the parts of `run`, starts them in order, and stops them cleanly.

As a sidecar, it stays up to say why it cannot start.
"""

import asyncio
import contextlib
import socket
import time
import uuid
from collections.abc import Callable, Sequence
from functools import partial

from msgspec import Struct
from msgspec.structs import replace
from prometheus_client.registry import Collector

from condctl.cache.cache import WatchedCache
from condctl.config.rules import Rule
from condctl.controller.checkpointer import Checkpointer
from condctl.controller.controller import Controller, Runtime
from condctl.controller.heartbeat import Heartbeat
from condctl.controller.metrics import Scraper
from condctl.controller.reconciler import StatusReconciler
from condctl.controller.recorder import EventSink, LogSink, MetricSink, Recorder, Sink
from condctl.controller.reload import ConfigFile, Reloader
from condctl.controller.rules import ServedRules
from condctl.controller.served import KeptTarget, Trigger
from condctl.controller.updater import StatusUpdater
from condctl.heartbeat.leaderelection import Elector, Leadership, Timing
from condctl.kube.client import Client
from condctl.kube.events import EventRecorder
from condctl.kube.flowcontrol import TokenBucket, pause_until
from condctl.kube.kubeconfig import Access
from condctl.model.text import CondctlError, printable, shorten
from condctl.selection.rbac import Leases, lease_name
from condctl.telemetry.logs import log
from condctl.telemetry.metrics import Metrics
from condctl.telemetry.server import Server
from condctl.telemetry.supervisor import LONGEST_STEP, Pulse
from condctl.version import __version__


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
        client, metrics, leases, dry_run = (
            runtime.client,
            runtime.metrics,
            settings.leases,
            settings.dry_run,
        )
        if dry_run:
            # A dry run that took a Lease would stop the real replicas from writing.
            leases = replace(leases, election=False, heartbeat=False)
        self._leases, identity = leases, f"{socket.gethostname()}_{uuid.uuid4()}"
        self._elector = None
        if leases.election:
            self._elector = Elector(
                client, leases.namespace, leases.name, settings.timing, identity
            )
        leadership = Leadership(self._elector)
        self._events = None if dry_run else EventRecorder(client, metrics)
        sinks: list[Sink] = [LogSink(dry_run=dry_run), MetricSink(metrics)]
        recorder = Recorder([*sinks, EventSink(self._events)] if self._events else sinks)
        self._checkpointer = checkpointer = Checkpointer(
            runtime, leases, None if dry_run else leadership
        )
        cache = WatchedCache(client, metrics, runtime.supervisor, time.time)
        self.controller = controller = Controller[KeptTarget](cache, metrics)
        self.served = served = ServedRules(runtime, controller, checkpointer)
        self._heartbeat = beat = Heartbeat(
            runtime, leases, identity, served, cache, leadership, checkpointer
        )
        self._updater = StatusUpdater(runtime, served, recorder, leadership, beat, dry_run=dry_run)
        self._reconciler = StatusReconciler(
            controller, served, self._updater, recorder, checkpointer, beat, leadership
        )
        self._exposition = Scraper(runtime, controller, served, settings.metric_labels, leadership)

    def start(self) -> None:
        start, settings = self._runtime.supervisor.start, self._settings
        self._heartbeat.follow(self._rules)
        if self._leases.heartbeat:
            start("heartbeat", self._heartbeat.run)
        if self._elector:
            start("leader election", partial(self._elect, self._elector))
        if self._events:
            start("event recorder", self._events.run)
        self._checkpointer.fall_back_on(replace(settings.leases, name=lease_name(self._rules)))
        start("checkpoint", self._checkpointer.run)
        start("access review", self._updater.review_rights)
        start("schemas", self.served.follow_schemas)
        start("dispatcher", partial(self.controller.dispatch, self._reconciler))
        self.served.apply(self._rules)
        for number in range(settings.concurrency):
            start(f"worker {number}", partial(self.controller.work, self._reconciler))
        if settings.config_file:
            reloader = Reloader(settings.config_file, self._runtime.metrics)
            start("config reload", partial(self._reload, reloader))

    def apply(self, rules: Sequence[Rule]) -> None:
        """Put another config into force."""
        for gone in {rule.selection for rule in self._rules} - {r.selection for r in rules}:
            log.warning(
                "a rule was removed; conditions that no rule keeps stay until condctl release",
                selection=gone,
            )
        before, self._rules = self._rules, rules
        self.served.apply(rules)
        self._heartbeat.follow(rules)
        leases = self._settings.leases
        if leases.name == lease_name(self._settings.rules) and lease_name(before) != (
            name := lease_name(rules)
        ):
            # The next start will derive this name, and must find the checkpoint under it.
            self._checkpointer.move_to(replace(leases, name=name))
            if self._elector:
                self._elector.fall_back_on(name)

    async def stop(self) -> None:
        await self._runtime.supervisor.stop()
        await self.controller.cache.close()
        for tracked in self.controller.targets.values():
            self._checkpointer.note_watched(tracked, self.controller.evidence(tracked))
        await asyncio.gather(self._checkpointer.flush(), self._heartbeat.stop())
        if self._elector:
            await self._elector.release()

    def faults(self) -> list[str]:
        return self._runtime.supervisor.faults()

    def caches(self) -> dict[str, str]:
        # Two watches can have one name, and the one with a problem must not be hidden.
        by_health = sorted(self.served.caches(), key=lambda cache: bool(cache[2].problem))
        return {name: freshness.problem for name, _, freshness in by_health}

    async def collectors(self) -> list[Collector]:
        return await self._exposition.collectors(self._elector.name if self._elector else "")

    async def _reload(self, reloader: Reloader, _: Pulse) -> None:
        while True:
            self.apply(await reloader.next_rules())

    async def _elect(self, elector: Elector, pulse: Pulse) -> None:
        standing = self._heartbeat.standing
        while True:
            pulse.expect_within(self._settings.timing.lease_duration + LONGEST_STEP)
            term = elector.term
            pause = await elector.try_to_lead(standing(as_holder=True), standing(as_holder=False))
            if elector.term != term:
                self._begin_term()
            await asyncio.sleep(pause)

    def _begin_term(self) -> None:
        for tracked in self.controller.targets.values():
            tracked.write_state.fire(Trigger.STAND_BY)
            self.controller.queue.add(tracked.key, backlog=True)
        self._checkpointer.wake()
        self._heartbeat.wake()


_RETRY_AFTER = 10.0
Address = tuple[str, int] | None


class NotStarted:
    """What the probes and the metrics show until the controller runs."""

    def __init__(self, error: CondctlError | None = None) -> None:
        self._problem, self._metrics = printable(str(error or "starting")), Metrics()
        if error:
            self._metrics.start_failure.labels(shorten(self._problem, 300)).set(1)
            self._metrics.config_is_current.set(0)

    async def collectors(self) -> list[Collector]:
        return [self._metrics.registry]

    def faults(self) -> list[str]:
        return []

    def caches(self) -> dict[str, str]:
        return {"start": self._problem}


async def run(
    load: Callable[[], tuple[Access, Settings]],
    address: Callable[[Access | None], Address],
    stop: asyncio.Event,
    *,
    retry: bool,
) -> None:
    """`load` reads the config and the credentials afresh at each attempt."""
    server = Server(NotStarted())
    try:
        while not stop.is_set():
            try:
                access, settings = load()
                await _control(access, settings, server, address(access), stop)
            except CondctlError as error:
                if not retry:
                    raise
                server.observed = NotStarted(error)
                # The address may be the very thing that is wrong.
                with contextlib.suppress(CondctlError):
                    await server.listen(address(None))
                log.error(
                    "cannot start; trying again", error=str(error), listening=server.listening
                )
                await pause_until(stop, _RETRY_AFTER)
    finally:
        await server.listen(None)


async def _control(
    access: Access, settings: Settings, server: Server, address: Address, stop: asyncio.Event
) -> None:
    metrics, host = Metrics(), access.address

    def count(code: str, method: str) -> None:
        metrics.requests.labels(code, method, host).inc()

    rate = TokenBucket(settings.qps, settings.burst) if settings.qps > 0 else None
    # Each part of the controller backs off by itself, and decides afresh before it tries again.
    client = Client(
        access, concurrency=settings.concurrency, rate=rate, retries=0, on_response=count
    )
    async with client:
        await server.listen(address)
        server.observed = manager = Manager(Runtime(client, metrics), settings)
        try:
            manager.start()
            log.info("started", version=__version__, server=host, listening=server.listening)
            await stop.wait()
        finally:
            await manager.stop()
    log.info("stopped")
