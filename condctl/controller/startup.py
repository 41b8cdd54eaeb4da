"""Starts the controller and, as a sidecar, stays up to say why it cannot."""

import asyncio
import contextlib
from collections.abc import Callable

from prometheus_client.registry import Collector

from condctl.controller.manager import Manager, Settings
from condctl.controller.runtime import Runtime
from condctl.core.model.errors import CondctlError
from condctl.core.model.text import printable, shorten
from condctl.kube.client import Client
from condctl.kube.kubeconfig import Access
from condctl.kube.pacing import TokenBucket, pause_until
from condctl.telemetry.logs import log
from condctl.telemetry.metrics import Metrics
from condctl.telemetry.server import Server
from condctl.version import __version__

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
