"""The shared TLS buffer changes the whole process, so it is tried in a process of its own."""

import subprocess
import sys

BUFFERS_OF_TWO_LOOPS = """
import asyncio, asyncio.sslproto, ssl
from concurrent.futures import ThreadPoolExecutor
from condctl.cli import footprint

async def buffers():
    loop, context = asyncio.get_running_loop(), ssl.create_default_context()
    connect = lambda: asyncio.sslproto.SSLProtocol(loop, asyncio.Protocol(), context, None)
    return [connect().get_buffer(-1).obj for _ in range(2)]

footprint.trim()
first, second = asyncio.run(buffers())
other, _ = ThreadPoolExecutor().submit(asyncio.run, buffers()).result()
print(first is second, first is other)
"""


def test_connections_share_a_tls_buffer_only_within_a_thread():
    printed = subprocess.check_output([sys.executable, "-c", BUFFERS_OF_TWO_LOOPS], text=True)
    assert printed.split() == ["True", "False"]
