"""Requests to the API server: bounded, timed, and with typed errors."""

import asyncio
import contextlib
import os
import time
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from email.utils import parsedate_to_datetime
from typing import Any, Protocol, Self
from urllib.parse import urlencode

import aiohttp
import msgspec
from yarl import URL

from condctl.core.model.errors import InputError
from condctl.kube.credentials import Credentials
from condctl.kube.errors import Unreachable, UnreadableReply, error_for
from condctl.kube.kubeconfig import Access
from condctl.kube.pacing import TokenBucket
from condctl.kube.proxies import proxy_for
from condctl.version import __version__

JSON = "application/json"
REQUEST_TIMEOUT = 15.0
_GO_ESCAPES = [(c.encode(), f"\\u{ord(c):04x}".encode()) for c in "<>&\u2028\u2029"]


class Transport(Protocol):
    async def request(
        self,
        method: str,
        path: str,
        *,
        query: Mapping[str, str] | None = None,
        body: Any = None,
        content_type: str = JSON,
    ) -> bytes: ...


def encode(body: Any) -> bytes:
    """JSON as Go writes it, because a JSON Patch test compares strings byte for byte."""
    data = msgspec.json.encode(body)
    for character, escape in _GO_ESCAPES:
        data = data.replace(character, escape)
    return data


class Client:
    def __init__(
        self,
        access: Access,
        *,
        concurrency: int = 16,
        rate: TokenBucket | None = None,
        on_response: Callable[[str, str], None] = lambda code, method: None,
    ) -> None:
        self.access = access
        self._credentials = Credentials(access)
        self._slots, self._rate = asyncio.Semaphore(concurrency), rate
        self._on_response = on_response
        self._date, self._dated_at = "", 0.0
        self._proxy = access.cluster.get("proxy-url") or proxy_for(access.server, os.environ)
        if self._proxy and not str(self._proxy).startswith(("http://", "https://")):
            raise InputError("only an http:// or https:// proxy can be used")
        # A watch has a connection to itself, so it never inherits a dead one from the pool.
        self._watches = _session(force_close=True)
        self._pool = _session()
        self._retired: dict[aiohttp.ClientSession, asyncio.Task[None]] = {}

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        for session in (self._watches, self._pool, *self._retired):
            await session.close()
        for closing in self._retired.values():
            closing.cancel()

    async def get(self, path: str, **query: str) -> Any:
        return decode_reply(await self.request("GET", path, query=query), dict[str, Any])

    async def request(
        self,
        method: str,
        path: str,
        *,
        query: Mapping[str, str] | None = None,
        body: Any = None,
        content_type: str = JSON,
        accept: str = JSON,
        exempt: bool = False,
        timeout: float = REQUEST_TIMEOUT,
    ) -> bytes:
        """An exempt request skips the limits: a Lease must not be lost to a queue of writes."""
        if self._rate and not exempt:
            await self._rate.take()
        data = None if body is None else encode(body)
        headers = {"Accept": accept} | ({} if data is None else {"Content-Type": content_type})
        async with contextlib.nullcontext() if exempt else self._slots:
            await self._credentials.ensure_fresh()
            pool = self._pool
            try:
                async with asyncio.timeout(timeout):
                    async with await self._send(pool, method, path, query, data, headers) as reply:
                        return await reply.read()
            except (aiohttp.ClientError, OSError) as error:
                if isinstance(error, TimeoutError) and pool is self._pool:
                    self.drop_connections()
                raise self._unreachable(method, error) from None

    @contextlib.asynccontextmanager
    async def stream(
        self, path: str, query: Mapping[str, str], accept: str = JSON
    ) -> AsyncIterator[aiohttp.StreamReader]:
        """A watch. Opening it is timed here; how long it may stay open is up to the caller."""
        await self._credentials.ensure_fresh()
        try:
            async with asyncio.timeout(REQUEST_TIMEOUT):
                reply = await self._send(
                    self._watches, "GET", path, query, None, {"Accept": accept}
                )
            try:
                yield reply.content
            finally:
                reply.close()
        except (aiohttp.ClientError, OSError) as error:
            raise self._unreachable("GET", error) from None

    def server_time(self) -> float:
        """The time of day by the server's last reply, so that no two other clocks need agree."""
        try:
            stated = parsedate_to_datetime(self._date).timestamp()
        except ValueError:
            return time.time()
        return stated + time.monotonic() - self._dated_at

    def drop_connections(self) -> None:
        """One silent connection means that its idle neighbours are probably dead too."""
        retired, self._pool = self._pool, _session()

        async def close_when_idle() -> None:
            await asyncio.sleep(REQUEST_TIMEOUT)
            await retired.close()
            del self._retired[retired]

        self._retired[retired] = asyncio.create_task(close_when_idle())

    async def _send(
        self,
        session: aiohttp.ClientSession,
        method: str,
        path: str,
        query: Mapping[str, str] | None,
        data: bytes | None,
        headers: Mapping[str, str],
        retry: bool = True,
    ) -> aiohttp.ClientResponse:
        identity = self._credentials.headers
        url = self.access.server + path + (f"?{urlencode(query)}" if query else "")
        reply = await session.request(
            method,
            URL(url, encoded=True),
            data=data,
            headers={**identity, **headers},
            ssl=self._credentials.tls,
            server_hostname=self.access.cluster.get("tls-server-name") or None,
            proxy=self._proxy,
            allow_redirects=False,
        )
        self._on_response(str(reply.status), method)
        self._date, self._dated_at = reply.headers.get("Date", ""), time.monotonic()
        if 200 <= reply.status < 300:
            return reply
        async with reply:
            error = error_for(
                reply.status, await reply.read(), reply.headers.get("Retry-After", "")
            )
        if reply.status != 401 or not retry:
            raise error
        self._credentials.refused(identity)
        await self._credentials.ensure_fresh()
        return await self._send(session, method, path, query, data, headers, retry=False)

    def _unreachable(self, method: str, error: Exception) -> Unreachable:
        self._on_response("<error>", method)
        # Not str(error): that can hold the proxy's URL, password included.
        if isinstance(error, TimeoutError):
            cause = "no answer in time"
        elif isinstance(error, aiohttp.ClientConnectorCertificateError):
            cause = str(error.certificate_error)
        elif isinstance(error, aiohttp.ClientHttpProxyError):
            cause = f"the proxy answered {error.status}"
        elif isinstance(error, OSError) and error.strerror:
            system = (
                error.errno and error.errno > 0 and not isinstance(error, aiohttp.ClientSSLError)
            )
            cause = os.strerror(error.errno or 0) if system else error.strerror
        else:
            cause = type(error).__name__
        return Unreachable(f"cannot reach the API server at {self.access.address}: {cause}")


def decode_reply(data: bytes | msgspec.Raw, expected: Any) -> Any:
    with readable_reply():
        return msgspec.json.decode(data, type=expected)


@contextlib.contextmanager
def readable_reply() -> Iterator[None]:
    try:
        yield
    except (ValueError, RecursionError) as error:
        raise UnreadableReply(f"the API server's reply cannot be read: {error}") from None


def _session(*, force_close: bool = False) -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0, force_close=force_close),
        timeout=aiohttp.ClientTimeout(total=None),
        # Compression costs more CPU than it saves inside a cluster.
        headers={
            "User-Agent": f"condctl/{__version__}",
            "Accept": JSON,
            "Accept-Encoding": "identity",
        },
        cookie_jar=aiohttp.DummyCookieJar(),
    )
