"""/metrics, /healthz and /readyz."""

import asyncio
import contextlib
import os
from collections.abc import Iterator
from typing import Protocol

from aiohttp import web

from condctl.core.model.errors import CondctlError

_TEXT_FORMAT = "text/plain; version=0.0.4; charset=utf-8"


class Observed(Protocol):
    def exposition(self) -> Iterator[bytes]: ...

    def faults(self) -> list[str]: ...

    def caches(self) -> dict[str, str]:
        """Why each cache is not synced. Empty text: it is."""


class Server:
    """It outlives what it shows, so that a failed start and the next one share a port."""

    def __init__(self, observed: Observed) -> None:
        self.observed = observed
        self.listening: str | None = None
        self._runner: web.AppRunner | None = None
        self._address: tuple[str, int] | None = None

    async def listen(self, address: tuple[str, int] | None) -> None:
        """With port 0 the system picks one. With no address it stops listening."""
        if address == self._address:
            return
        if self._runner:
            await self._runner.cleanup()
        self._runner = self._address = self.listening = None
        if address is None:
            return
        host, port = address
        app = web.Application()
        handlers = {"/metrics": self._metrics, "/healthz": self._healthz, "/readyz": self._readyz}
        app.add_routes([web.get(path, handler) for path, handler in handlers.items()])
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.2)
        await runner.setup()
        try:
            await web.TCPSite(runner, host or None, port).start()
        except OSError as error:
            await runner.cleanup()
            cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
            raise CondctlError(
                f"cannot listen on {host}:{port}: {cause}; choose another --metrics-bind-address"
            ) from None
        self._runner, self._address = runner, address
        self.listening = f"{host}:{runner.addresses[0][1]}"

    async def _metrics(self, request: web.Request) -> web.StreamResponse:
        response = web.StreamResponse(headers={"Content-Type": _TEXT_FORMAT})
        await response.prepare(request)
        with contextlib.suppress(ConnectionError):
            for chunk in self.observed.exposition() if request.method == "GET" else ():
                await response.write(chunk)
                await asyncio.sleep(0)
        return response

    async def _healthz(self, _request: web.Request) -> web.Response:
        faults = self.observed.faults()
        return web.Response(status=500 if faults else 200, text="\n".join(faults or ["ok"]) + "\n")

    async def _readyz(self, request: web.Request) -> web.Response:
        caches = self.observed.caches()
        ready = not any(caches.values())
        lines = [
            f"[-] {name}: {why}" if why else f"[+] {name} ok"
            for name, why in (caches.items() if "verbose" in request.query else ())
        ]
        text = "\n".join([*lines, "ok" if ready else "not ready"]) + "\n"
        return web.Response(status=200 if ready else 503, text=text)
