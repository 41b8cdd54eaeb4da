"""kubernetes_asyncio's ApiClient, set up to log in and connect as kubectl does.

Importing that library takes 0.4 s and 40 MiB, so this module is loaded only with a first client.
"""

import asyncio
import copy
import os
import ssl
from typing import Any

import aiohttp
from kubernetes_asyncio.client import ApiClient, Configuration

from condctl.kube.credentials import Credentials
from condctl.kube.errors import error_for
from condctl.kube.kubeconfig import Access
from condctl.kube.proxies import SOCKS, proxy_url
from condctl.version import __version__

# The requests and watches of a session that has been replaced are over within this time.
_GRACE = 120.0


class Transport:
    """It has one ApiClient for requests, and one whose watches each get a new connection.

    The library builds its session from files, once. So each client is given a session of
    condctl's, which takes certificates from memory, can be replaced, and speaks SOCKS.
    """

    def __init__(self, access: Access, open_timeout: float) -> None:
        self._credentials, self._open_timeout = Credentials(access), open_timeout
        self._lender = lender = access.lender
        # A new Configuration resets the levels of loggers that an embedding program owns.
        configuration = copy.copy(lender.configuration) if lender else Configuration()
        environ = os.environ if getattr(configuration, "trust_env", True) else {}
        proxy = proxy_url(access.cluster.get("proxy-url"), access.server, environ)
        self._socks = proxy if proxy and proxy.scheme in SOCKS else None
        self._server_name = access.cluster.get("tls-server-name") or None

        configuration.host = access.server
        configuration.proxy = str(proxy) if proxy and not self._socks else None
        configuration.tls_server_name = self._server_name
        configuration.api_key, configuration.api_key_prefix = {"BearerToken": ""}, {}
        configuration.refresh_api_key_hook = self._log_in
        self.requests, self.watches = ApiClient(configuration), ApiClient(configuration)
        self.requests.user_agent = self.watches.user_agent = f"condctl/{__version__}"

        # These are the errors with which a connection fails.
        self.errors: tuple[type[Exception], ...] = (aiohttp.ClientError, OSError)
        self._tls = self._credentials.current.tls
        self._retired: dict[aiohttp.ClientSession, asyncio.Task[None]] = {}
        for api in (self.requests, self.watches):
            self._reconnect(api, grace=0)

    @property
    def pool(self) -> aiohttp.ClientSession:
        return self.requests.rest_client.pool_manager

    def headers(self) -> dict[str, str]:
        """The headers that an embedding program has set on its own client by now."""
        return dict(self._lender.default_headers) if self._lender else {}

    async def log_in(self) -> None:
        await self._log_in(self.requests.configuration)

    def drop_connections(self) -> None:
        self._reconnect(self.requests, _GRACE)

    async def close(self) -> None:
        for closing in self._retired.values():
            closing.cancel()
        for session in list(self._retired):
            await session.close()
        await self.requests.close()
        await self.watches.close()

    async def _log_in(self, configuration: Configuration) -> None:
        """The library calls this before each request, and outside that request's time limit."""
        identity = await self._credentials.fresh()
        configuration.api_key["BearerToken"] = identity.authorization
        if identity.tls is not self._tls:
            self._tls = identity.tls
            for api in (self.requests, self.watches):
                self._reconnect(api, _GRACE)

    def _reconnect(self, api: ApiClient, grace: float) -> None:
        retired, is_for_watches = api.rest_client.pool_manager, api is self.watches
        # The library keeps only the last of a repeated header, and a session keeps them all.
        headers = self._credentials.impersonation.copy()
        # Compression costs more CPU than it saves inside a cluster.
        headers["Accept-Encoding"] = "identity"
        api.rest_client.pool_manager = aiohttp.ClientSession(
            connector=self._connector(limit=0, force_close=is_for_watches, ssl=self._tls or True),
            headers=headers,
            cookie_jar=aiohttp.DummyCookieJar(),
            middlewares=[self._open_in_time, self._send] if is_for_watches else [self._send],
        )

        async def close_when_idle() -> None:
            await asyncio.sleep(grace)
            await retired.close()
            del self._retired[retired]

        self._retired[retired] = asyncio.create_task(close_when_idle())

    async def _open_in_time(
        self, request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
    ) -> aiohttp.ClientResponse:
        async with asyncio.timeout(self._open_timeout):
            return await send(request)

    async def _send(
        self, request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
    ) -> aiohttp.ClientResponse:
        identity = self._credentials.current
        if not identity.authorization:
            # With no token, the library still sets the header, to None.
            request.headers.pop("Authorization", None)
        reply = await send(request)
        if reply.status == 401:
            self._credentials.refused(identity)
        elif 300 <= reply.status < 400:
            # An aggregated API could otherwise send the request, and its identity, anywhere.
            reply.close()
            raise error_for(reply.status, b"")
        return reply

    def _connector(self, **settings: Any) -> aiohttp.TCPConnector:
        if not (proxy := self._socks):
            return aiohttp.TCPConnector(**settings)
        # Few need this, so only they pay for loading it.
        import aiohttp_socks as socks

        own = (socks.ProxyError, socks.ProxyConnectionError, socks.ProxyTimeoutError, EOFError)
        self.errors = (aiohttp.ClientError, OSError, *own)
        if self._tls and self._server_name:
            _expect_name(self._tls, self._server_name)
        return socks.ProxyConnector(
            host=proxy.host or "",
            port=proxy.explicit_port or 1080,
            username=proxy.user,
            password=proxy.password,
            rdns=True,
            **settings,
        )


def _expect_name(tls: ssl.SSLContext, name: str) -> None:
    """The SOCKS connector checks the certificate against the URL's host, whatever it is asked."""

    def wrap_bio(*buffers: Any, **settings: Any) -> ssl.SSLObject:
        settings["server_hostname"] = name
        return ssl.SSLContext.wrap_bio(tls, *buffers, **settings)

    tls.wrap_bio = wrap_bio  # type: ignore[method-assign]
