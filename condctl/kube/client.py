"""Requests to the API server: bounded, timed, and with typed errors."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping
from email.utils import parsedate_to_datetime
from enum import Enum, auto
from typing import Any, Protocol, Self, TypeVar
from urllib.parse import urlencode

import aiohttp
import msgspec

from condctl.kube.connections import Connections, cause_of
from condctl.kube.credentials import Credentials
from condctl.kube.errors import ApiError, Overloaded, Unreachable, UnreadableReply, error_for
from condctl.kube.kubeconfig import Access
from condctl.kube.pacing import Brake, TokenBucket

JSON = "application/json"
REQUEST_TIMEOUT = 15.0
# This is as often as kubectl tries again.
_RETRIES = 10
T = TypeVar("T")
_GO_ESCAPES = [(c.encode(), f"\\u{ord(c):04x}".encode()) for c in "<>&\u2028\u2029"]


class Lane(Enum):
    """What a request may have to wait for."""

    # It waits for the request limits, and after a 429.
    LIMITED = auto()
    # It waits only after a 429, so it never takes the turn of a status write.
    ASIDE = auto()
    # It never waits, because a Lease or a watch would be lost. There are few of these.
    VITAL = auto()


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
        retries: int = _RETRIES,
        on_response: Callable[[str, str], None] = lambda code, method: None,
    ) -> None:
        """A request is repeated up to `retries` times, where the server asks for that."""
        self.access, self._server = access, access.server
        self._credentials = Credentials(access)
        self._connections = Connections(access)
        self._slots, self._rate, self._brake = asyncio.Semaphore(concurrency), rate, Brake()
        self._retries, self._on_response = retries, on_response
        self._date, self._dated_at = "", 0.0

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._connections.close()

    async def log_in(self) -> None:
        """Do now what the first request would, which may be to ask a person for something."""
        await self._credentials.ensure_fresh()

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
        lane: Lane = Lane.LIMITED,
        timeout: float = REQUEST_TIMEOUT,
    ) -> bytes:
        data = None if body is None else encode(body)
        headers = {"Accept": accept} | ({} if data is None else {"Content-Type": content_type})

        async def exchange() -> bytes:
            # A login is outside the time limit, because it may wait for a person.
            await self._credentials.ensure_fresh()
            pool = self._connections.pool
            try:
                async with asyncio.timeout(timeout):
                    async with await self._send(pool, method, path, query, data, headers) as reply:
                        return await reply.read()
            except self._connections.errors as error:
                if isinstance(error, TimeoutError) and pool is self._connections.pool:
                    self.drop_connections()
                raise self._unreachable(method, error) from None

        retries = self._retries
        while True:
            if self._rate and lane is Lane.LIMITED:
                await self._rate.take()
            try:
                async with self._slots if lane is Lane.LIMITED else contextlib.nullcontext():
                    if lane is not Lane.VITAL:
                        await self._brake.wait()
                    return await _again_after_401(exchange)
            except ApiError as error:
                is_passing = error.status == 429 or error.status >= 500
                if not (retries and is_passing and error.retry_after):
                    raise
                retries -= 1
                await asyncio.sleep(error.retry_after)

    @contextlib.asynccontextmanager
    async def stream(
        self, path: str, query: Mapping[str, str], accept: str = JSON
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """A watch. Opening it is timed here; how long it may stay open is up to the caller."""

        async def open_watch() -> aiohttp.ClientResponse:
            await self._credentials.ensure_fresh()
            session, headers = self._connections.watches, {"Accept": accept}
            async with asyncio.timeout(REQUEST_TIMEOUT):
                return await self._send(session, "GET", path, query, None, headers)

        try:
            reply = await _again_after_401(open_watch)
            try:
                yield reply
            finally:
                reply.close()
        except self._connections.errors as error:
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
        self._connections.replace_pool(grace=REQUEST_TIMEOUT)

    async def _send(
        self,
        session: aiohttp.ClientSession,
        method: str,
        path: str,
        query: Mapping[str, str] | None,
        data: bytes | None,
        own_headers: Mapping[str, str],
    ) -> aiohttp.ClientResponse:
        identity = self._credentials.headers
        headers = identity.copy()
        headers.update(own_headers)
        url = self._server + path + (f"?{urlencode(query)}" if query else "")
        reply = await self._connections.send(
            session, method, url, data, headers, self._credentials.tls
        )
        self._on_response(str(reply.status), method)
        self._date, self._dated_at = reply.headers.get("Date", ""), time.monotonic()
        if 200 <= reply.status < 300:
            return reply
        async with reply:
            error = error_for(
                reply.status, await reply.read(), reply.headers.get("Retry-After", "")
            )
        if reply.status == 401:
            self._credentials.refused(identity)
        elif isinstance(error, Overloaded):
            self._brake.hold(error.retry_after)
        raise error

    def _unreachable(self, method: str, error: Exception) -> Unreachable:
        self._on_response("<error>", method)
        address = self.access.address
        return Unreachable(f"cannot reach the API server at {address}: {cause_of(error)}")


async def _again_after_401(send: Callable[[], Awaitable[T]]) -> T:
    """The second attempt is made with fresh credentials."""
    try:
        return await send()
    except ApiError as error:
        if error.status != 401:
            raise
    return await send()


def decode_reply(data: bytes | msgspec.Raw, expected: Any) -> Any:
    with readable_reply():
        return msgspec.json.decode(data, type=expected)


@contextlib.contextmanager
def readable_reply() -> Iterator[None]:
    try:
        yield
    except (ValueError, RecursionError) as error:
        raise UnreadableReply(f"the API server's reply cannot be read: {error}") from None
