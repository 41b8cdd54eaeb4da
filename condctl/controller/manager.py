"""Starts the parts in order, runs the workers, and stops cleanly."""

import asyncio
import contextlib
import math
import time
from collections.abc import Iterator, Sequence
from typing import Any

from msgspec import Struct

from condctl.controller.announcer import Announcer
from condctl.controller.pods import PodWatches
from condctl.controller.reconciler import Reconciler
from condctl.controller.runtime import Runtime
from condctl.controller.state import TargetState
from condctl.controller.targets import TargetKind
from condctl.controller.timekeeper import Timekeeper
from condctl.controller.workloads import WorkloadWatches
from condctl.core.config.rules import KindRef, Rule
from condctl.kube.client import Client
from condctl.kube.events import EventRecorder
from condctl.kube.freshness import Freshness
from condctl.kube.informer import Informer
from condctl.kube.kubeconfig import Access
from condctl.kube.lease import Election, Elector
from condctl.kube.pacing import TokenBucket, backoff
from condctl.telemetry.health import Pulse
from condctl.telemetry.logs import log
from condctl.telemetry.metrics import Metrics, Published
from condctl.telemetry.server import serve
from condctl.version import __version__

# Eight attempts of a write and a read, at 15 s each, and then some.
_LONGEST_RECONCILE = 600.0


class Settings(Struct, frozen=True):
    rules: Sequence[Rule]
    address: tuple[str, int] | None = None
    election: Election | None = None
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
        listening = None
        if settings.address:
            port = await stack.enter_async_context(serve(*settings.address, manager))
            listening = f"{settings.address[0]}:{port}"
        log.info("started", version=__version__, server=host, listening=listening)
        await stop.wait()
    log.info("stopped")


class Manager:
    def __init__(self, runtime: Runtime, settings: Settings) -> None:
        self._runtime, self._settings = runtime, settings
        start = runtime.supervisor.start
        events = None if settings.dry_run else EventRecorder(runtime.client)
        if events:
            start("event recorder", events.run)
        self._elector = None
        if settings.election:
            self._elector = Elector(runtime.client, settings.election, self._leadership_changed)
            start("leader election", self._elector.run)

        self._workloads, pods = WorkloadWatches(runtime, settings.rules), PodWatches(runtime)
        refs: list[KindRef] = []
        for rule in settings.rules:
            if not any(map(rule.kind.same_as, refs)):
                refs.append(rule.kind)
        self._kinds = [
            TargetKind(runtime, ref, settings.rules, self._workloads, pods) for ref in refs
        ]

        self._reconciler = Reconciler(
            Timekeeper(self._workloads, pods),
            Announcer(runtime.metrics, events),
            runtime.metrics,
            self._term_left,
            dry_run=settings.dry_run,
        )
        for number in range(settings.concurrency):
            start(f"worker {number}", self._work)

    async def stop(self) -> None:
        await self._runtime.supervisor.stop()
        if self._elector:
            await self._elector.release()

    def faults(self) -> list[str]:
        return self._runtime.supervisor.faults()

    def caches(self) -> dict[str, str]:
        return {name: freshness.problem for name, _, freshness in self._sources()}

    def exposition(self) -> Iterator[bytes]:
        metrics, election = self._runtime.metrics, self._settings.election
        metrics.queue_depth.labels("targets").set(len(self._runtime.queue))
        metrics.leader.labels(election.name if election else "").set(self._term_left() > 0)
        metrics.last_contact.clear()
        # The stalest comes last, and so stands for its resource.
        for _, resource, freshness in sorted(self._sources(), key=lambda source: source[2].lag()):
            metrics.last_contact.labels(resource).set(time.time() - freshness.lag())
        return metrics.expose(self._published)

    def _sources(self) -> Iterator[tuple[str, str, Freshness]]:
        informers: list[Informer[Any]] = [watch.informer for watch in self._workloads]
        for kind in self._kinds:
            informers += [watch.informer for watch in kind.watches]
            if not kind.watches:
                yield str(kind.ref), str(kind.ref), kind.discovery
        for informer in informers:
            yield str(informer), str(informer.resource), informer.freshness

    def _states(self) -> Iterator[TargetState]:
        for kind in self._kinds:
            for watch in kind.watches:
                yield from watch.states()

    def _published(self) -> Iterator[Published]:
        for state in self._states() if self._term_left() > 0 else ():
            if state.record:
                target = state.target
                yield (
                    state.watch.resource.kind,
                    target.namespace,
                    target.name,
                    state.record.conditions,
                )

    def _term_left(self) -> float:
        return self._elector.time_left() if self._elector else math.inf

    def _leadership_changed(self, leading: bool) -> None:
        for state in self._states():
            state.record = None
            if leading:
                state.adopt(state.published())
            self._runtime.queue.add(state, backlog=True)

    async def _work(self, pulse: Pulse) -> None:
        queue = self._runtime.queue
        while True:
            pulse.rest()
            state = await queue.get()
            pulse.expect_within(_LONGEST_RECONCILE)
            started = time.monotonic()
            try:
                wait = await self._reconciler.reconcile(state)
            except Exception:  # A fault with one object must not stop the others.
                log.exception("unexpected error", **state.identity())
                state.failures += 1
                wait = backoff(state.failures)
            self._runtime.metrics.reconcile_duration.observe(time.monotonic() - started)
            queue.done(state, None if state.gone or wait == math.inf else wait)
            # Without this, a backlog that needs no writes would keep the watches from being read.
            await asyncio.sleep(0)
