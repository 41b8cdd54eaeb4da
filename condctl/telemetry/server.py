"""/metrics, /healthz and /readyz."""

import asyncio
import contextlib
import os
from collections.abc import Iterator
from typing import Protocol

# These take 1 MiB less than all of aiohttp.web.
from aiohttp import web_server
from aiohttp.web_request import BaseRequest
from aiohttp.web_response import Response, StreamResponse

from condctl.core.model.errors import CondctlError

_TEXT_FORMAT = "text/plain; version=0.0.4; charset=utf-8"
_LAST_REPLIES = 0.2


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
        self._open: tuple[asyncio.Server, web_server.Server] | None = None
        self._address: tuple[str, int] | None = None

    async def listen(self, address: tuple[str, int] | None) -> None:
        """With port 0 the system picks one. With no address it stops listening."""
        if address == self._address:
            return
        if self._open:
            listener, connections = self._open
            listener.close()
            connections.pre_shutdown()
            await connections.shutdown(_LAST_REPLIES)
        self._open = self._address = self.listening = None
        if address is None:
            return
        host, port = address
        connections = web_server.Server(self._answer, access_log=None)
        try:
            listener = await asyncio.get_running_loop().create_server(
                connections, host or None, port
            )
        except OSError as error:
            cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
            raise CondctlError(
                f"cannot listen on {host}:{port}: {cause}; choose another --metrics-bind-address"
            ) from None
        self._open, self._address = (listener, connections), address
        self.listening = f"{host}:{listener.sockets[0].getsockname()[1]}"

    async def _answer(self, request: BaseRequest) -> StreamResponse:
        handlers = {"/metrics": self._metrics, "/healthz": self._healthz, "/readyz": self._readyz}
        if request.path not in handlers:
            return Response(status=404, text="404: Not Found")
        if request.method not in ("GET", "HEAD"):
            return Response(
                status=405, text="405: Method Not Allowed", headers={"Allow": "GET,HEAD"}
            )
        return await handlers[request.path](request)

    async def _metrics(self, request: BaseRequest) -> StreamResponse:
        response = StreamResponse(headers={"Content-Type": _TEXT_FORMAT})
        await response.prepare(request)
        with contextlib.suppress(ConnectionError):
            for chunk in self.observed.exposition() if request.method == "GET" else ():
                await response.write(chunk)
                await asyncio.sleep(0)
        return response

    async def _healthz(self, _request: BaseRequest) -> Response:
        faults = self.observed.faults()
        return Response(status=500 if faults else 200, text="\n".join(faults or ["ok"]) + "\n")

    async def _readyz(self, request: BaseRequest) -> Response:
        caches = self.observed.caches()
        ready = not any(caches.values())
        lines = [
            f"[-] {name}: {why}" if why else f"[+] {name} ok"
            for name, why in (caches.items() if "verbose" in request.query else ())
        ]
        text = "\n".join([*lines, "ok" if ready else "not ready"]) + "\n"
        return Response(status=200 if ready else 503, text=text)
