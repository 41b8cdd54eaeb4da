"""The sockets to the API server, direct or through a proxy, and why one failed."""

import asyncio
import functools
import os
import ssl
from typing import Any

import aiohttp
from multidict import CIMultiDict
from yarl import URL

from condctl.core.model.errors import InputError
from condctl.kube.kubeconfig import Access
from condctl.kube.proxies import proxy_for
from condctl.version import __version__

_SOCKS = ("socks5", "socks5h")


class Connections:
    def __init__(self, access: Access) -> None:
        lender = access.lender
        environ = os.environ if lender is None or lender.trusts_environment else {}
        self._proxy = _proxy_url(
            access.cluster.get("proxy-url") or proxy_for(access.server, environ)
        )
        self._proxy_headers = lender.proxy_headers if lender else None
        self._server_name = access.cluster.get("tls-server-name") or None
        self._socks = self._proxy if self._proxy and self._proxy.scheme in _SOCKS else None
        # These are the errors with which a connection fails.
        self.errors: tuple[type[Exception], ...] = (aiohttp.ClientError, OSError)
        # A watch has a connection to itself, so it never inherits a dead one from the pool.
        self.watches = self._session(force_close=True)
        self.pool = self._session(force_close=False)
        self._retired: dict[aiohttp.ClientSession, asyncio.Task[None]] = {}

    async def close(self) -> None:
        for session in (self.watches, self.pool, *self._retired):
            await session.close()
        for closing in self._retired.values():
            closing.cancel()

    def replace_pool(self, grace: float) -> None:
        """Requests that are under way get `grace` seconds to finish."""
        retired, self.pool = self.pool, self._session(force_close=False)

        async def close_when_idle() -> None:
            await asyncio.sleep(grace)
            await retired.close()
            del self._retired[retired]

        self._retired[retired] = asyncio.create_task(close_when_idle())

    async def send(
        self,
        session: aiohttp.ClientSession,
        method: str,
        url: str,
        data: bytes | None,
        headers: CIMultiDict[str],
        tls: ssl.SSLContext | bool,
    ) -> aiohttp.ClientResponse:
        if tls is True and self._proxy and self._proxy.scheme == "https":
            # In `run`, aiohttp's own default trusts nobody.
            tls = _public_trust()
        if self._socks and self._server_name and isinstance(tls, ssl.SSLContext):
            _expect_name(tls, self._server_name)
        return await session.request(
            method,
            URL(url, encoded=True),
            data=data,
            headers=headers,
            ssl=tls,
            server_hostname=self._server_name,
            proxy=None if self._socks else self._proxy,
            proxy_headers=self._proxy_headers,
            allow_redirects=False,
        )

    def _session(self, *, force_close: bool) -> aiohttp.ClientSession:
        return aiohttp.ClientSession(
            connector=self._connector(limit=0, force_close=force_close),
            timeout=aiohttp.ClientTimeout(total=None),
            # Compression costs more CPU than it saves inside a cluster.
            headers={"User-Agent": f"condctl/{__version__}", "Accept-Encoding": "identity"},
            cookie_jar=aiohttp.DummyCookieJar(),
        )

    def _connector(self, **settings: Any) -> aiohttp.TCPConnector:
        if not (proxy := self._socks):
            return aiohttp.TCPConnector(**settings)
        # Few need this, so only they pay for loading it.
        import aiohttp_socks as socks

        own = (socks.ProxyError, socks.ProxyConnectionError, socks.ProxyTimeoutError, EOFError)
        self.errors = (aiohttp.ClientError, OSError, *own)
        return socks.ProxyConnector(
            host=proxy.host or "",
            port=proxy.explicit_port or 1080,
            username=proxy.user,
            password=proxy.password,
            rdns=True,
            **settings,
        )


def cause_of(error: Exception) -> str:
    """This is not str(error), which can hold the proxy's URL with its password."""
    if isinstance(error, TimeoutError):
        return "no answer in time"
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        return str(error.certificate_error)
    if isinstance(error.__cause__, ssl.SSLError) and not isinstance(error, aiohttp.ClientSSLError):
        return str(error.__cause__.strerror)
    if isinstance(error, aiohttp.ClientHttpProxyError):
        return f"the proxy answered {error.status}"
    if isinstance(error, OSError) and error.strerror:
        is_tls = isinstance(error, aiohttp.ClientSSLError | ssl.SSLError)
        is_system = error.errno and error.errno > 0 and not is_tls
        return os.strerror(error.errno or 0) if is_system else error.strerror
    return type(error).__name__


@functools.cache
def _public_trust() -> ssl.SSLContext:
    return ssl.create_default_context()


def _proxy_url(text: str | None) -> URL | None:
    if not text:
        return None
    try:
        url = URL(text)
        if url.scheme in ("http", "https", *_SOCKS) and url.host:
            return url
    except ValueError:
        pass
    raise InputError("only an http://, https:// or socks5:// proxy can be used")


def _expect_name(tls: ssl.SSLContext, name: str) -> None:
    """The SOCKS connector checks the certificate against the URL's host, whatever it is asked."""

    def wrap_bio(*buffers: Any, **settings: Any) -> ssl.SSLObject:
        settings["server_hostname"] = name
        return ssl.SSLContext.wrap_bio(tls, *buffers, **settings)

    tls.wrap_bio = wrap_bio  # type: ignore[method-assign]
