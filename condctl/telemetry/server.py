"""/metrics, /healthz and /readyz."""

import asyncio
import contextlib
import os
from collections.abc import AsyncIterator, Iterator
from typing import Protocol

from aiohttp import web

from condctl.core.model.errors import CondctlError

_TEXT_FORMAT = "text/plain; version=0.0.4; charset=utf-8"


class Observed(Protocol):
    def exposition(self) -> Iterator[bytes]: ...

    def faults(self) -> list[str]: ...

    def caches(self) -> dict[str, str]:
        """Why each cache is not synced. Empty text: it is."""


@contextlib.asynccontextmanager
async def serve(host: str, port: int, observed: Observed) -> AsyncIterator[int]:
    """Yields the port, which the system picks when given 0."""

    async def metrics(request: web.Request) -> web.StreamResponse:
        response = web.StreamResponse(headers={"Content-Type": _TEXT_FORMAT})
        await response.prepare(request)
        with contextlib.suppress(ConnectionError):
            for chunk in observed.exposition() if request.method == "GET" else ():
                await response.write(chunk)
                await asyncio.sleep(0)
        return response

    async def healthz(_request: web.Request) -> web.Response:
        faults = observed.faults()
        return web.Response(status=500 if faults else 200, text="\n".join(faults or ["ok"]) + "\n")

    async def readyz(request: web.Request) -> web.Response:
        caches = observed.caches()
        ready = not any(caches.values())
        lines = [
            f"[-] {name}: {why}" if why else f"[+] {name} ok"
            for name, why in (caches.items() if "verbose" in request.query else ())
        ]
        text = "\n".join([*lines, "ok" if ready else "not ready"]) + "\n"
        return web.Response(status=200 if ready else 503, text=text)

    app = web.Application()
    app.add_routes([web.get(f"/{h.__name__}", h) for h in (metrics, healthz, readyz)])
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.2)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, host or None, port).start()
        except OSError as error:
            cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
            raise CondctlError(
                f"cannot listen on {host}:{port}: {cause}; choose another --metrics-bind-address"
            ) from None
        yield runner.addresses[0][1]
    finally:
        await runner.cleanup()
