"""A loopback proxy in front of the real API server, for faults that the server cannot show."""

import asyncio
import contextlib
import ssl
import threading

import aiohttp
import trustme
from aiohttp import web

from condctl.sandbox.api import Api


class Proxy:
    def __init__(
        self,
        world,
        host="127.0.0.1",
        names=("127.0.0.1", "::1"),
        tls=None,
        upstream=None,
        log_in_as="",
    ):
        """With `tls=False` it speaks plain HTTP. `log_in_as` is a token to use for everyone."""
        self._identity = {"Authorization": f"Bearer {log_in_as}"} if log_in_as else {}
        self._upstream = upstream or world.api
        self.requests, self.watching = [], []
        self.in_flight = self.most_in_flight = 0
        # An async function of the request. It gives a reply of its own, or None to pass it on.
        self.intercept = None
        self.down = False
        # The latest request of each connection.
        self._connections, self._silenced = {}, set()
        authority = trustme.CA()
        self.authority = authority.cert_pem.bytes().decode()
        if tls is None:
            tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
            authority.issue_cert(*names).configure_cert(tls)
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, daemon=True).start()
        self._call(self._start(host, tls))
        world.callback(self._stop)
        self.api = Api(self.port, self.authority, self._upstream.token)
        self.env = {"KUBECONFIG": str(world.write_kubeconfig(self.api))}

    def seen(self, method="", containing=""):
        return [r for r in self.requests if r.startswith(method) and containing in r]

    def silence(self, containing=""):
        """The open connections stay open and say nothing more. New ones work."""
        self._silenced |= {c for c, path in list(self._connections.items()) if containing in path}

    def cut(self, down=True):
        """Drop every connection, and each new one until `down` is False again."""
        self.down = down
        for connection in list(self._connections):
            self._loop.call_soon_threadsafe(connection.abort)

    async def pass_on(self, request):
        """The server's whole reply, for an interceptor to give when it chooses."""
        return await self._forward(request, request.transport, whole=True)

    def _call(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    async def _start(self, host, tls):
        trust = ssl.create_default_context(cadata=self._upstream.authority)
        trust.verify_flags &= ~ssl.VERIFY_X509_STRICT
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(ssl=trust, limit=0), timeout=aiohttp.ClientTimeout()
        )
        self._runner = web.ServerRunner(
            web.Server(self._handle, handler_cancellation=True), shutdown_timeout=0.1
        )
        await self._runner.setup()
        await web.TCPSite(self._runner, host, 0, ssl_context=tls or None).start()
        self.port = self._runner.addresses[0][1]

    def _stop(self):
        self.cut()
        self._call(self._runner.cleanup())
        self._call(self._session.close())
        self._loop.call_soon_threadsafe(self._loop.stop)

    async def _hang_if_silenced(self, connection):
        if connection in self._silenced:
            await asyncio.Future()

    async def _handle(self, request):
        connection = request.transport
        if self.down:
            connection.abort()
            return web.Response()
        self._connections[connection] = request.raw_path
        await self._hang_if_silenced(connection)
        self.requests.append(f"{request.method} {request.raw_path}")
        is_watch = "watch" in request.query
        # The heartbeat and the checkpoint are Leases, which go beside condctl's request limit.
        counted = not is_watch and "/leases" not in request.path
        self.in_flight += counted
        self.watching += [request.raw_path] * is_watch
        self.most_in_flight = max(self.most_in_flight, self.in_flight)
        try:
            reply = await self.intercept(request) if self.intercept else None
            if reply is None:
                reply = await self._forward(request, connection, whole=not is_watch)
            return reply
        finally:
            self.in_flight -= counted
            if is_watch:
                self.watching.remove(request.raw_path)

    async def _forward(self, request, connection, whole):
        kept = ("Authorization", "Content-Type", "User-Agent", "Accept")
        async with self._session.request(
            request.method,
            f"https://127.0.0.1:{self._upstream.port}{request.raw_path}",
            headers={key: request.headers[key] for key in kept if key in request.headers}
            | self._identity,
            data=await request.read() or None,
        ) as answer:
            if whole:
                kind = {"Content-Type": answer.headers.get("Content-Type", "application/json")}
                return web.Response(status=answer.status, body=await answer.read(), headers=kind)
            reply = web.StreamResponse(status=answer.status)
            await reply.prepare(request)
            with contextlib.suppress(aiohttp.ClientError, ConnectionError):
                async for chunk in answer.content.iter_any():
                    await self._hang_if_silenced(connection)
                    await reply.write(chunk)
            await self._hang_if_silenced(connection)
            return reply
