"""The routes of the metrics and the probes."""

import aiohttp
import pytest

from condctl.controller.startup import NotStarted
from condctl.telemetry.server import Server


@pytest.mark.parametrize(
    ("method", "path", "status", "text"),
    [
        ("GET", "/metrics", 200, "# HELP"),
        ("HEAD", "/metrics", 200, ""),
        ("GET", "/healthz", 200, "ok"),
        ("GET", "/readyz?verbose", 503, "[-] start: starting"),
        ("GET", "/", 404, "404"),
        ("POST", "/metrics", 405, "405"),
    ],
)
async def test_each_route(method, path, status, text):
    server = Server(NotStarted())
    await server.listen(("127.0.0.1", 0))
    url = f"http://{server.listening}{path}"
    async with aiohttp.ClientSession() as session:
        async with session.request(method, url) as reply:
            assert reply.status == status and (await reply.text()).startswith(text)
        await server.listen(None)
        with pytest.raises(aiohttp.ClientError):
            await session.get(url)
