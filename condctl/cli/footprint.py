"""Savings that change the whole process, which only a command may do."""

import asyncio.sslproto
import importlib
import os
import threading

_WHILE_LOADING_AIOHTTP = {
    # It loads the public CAs twice, into default contexts that no request of condctl's uses.
    "SSL_CERT_FILE": os.devnull,
    "SSL_CERT_DIR": os.devnull,
    # This extension brings in the C++ runtime, for lists that only aiohttp's hooks use.
    "FROZENLIST_NO_EXTENSIONS": "1",
}


def trim() -> None:
    """Call this before anything imports aiohttp."""
    _share_the_tls_buffer()
    before = {name: os.environ[name] for name in _WHILE_LOADING_AIOHTTP if name in os.environ}
    os.environ.update(_WHILE_LOADING_AIOHTTP)
    try:
        importlib.import_module("aiohttp")
    finally:
        for name in _WHILE_LOADING_AIOHTTP:
            del os.environ[name]
        os.environ.update(before)


class _ThreadBuffer(threading.local):
    def __init__(self) -> None:
        self.view = memoryview(bytearray(2**18))


def _share_the_tls_buffer() -> None:
    """asyncio gives each TLS connection a buffer of 256 KiB, and makes another for each record.

    It empties the buffer straight after filling it, so one thread's connections can share one.
    """
    protocol, shared = asyncio.sslproto.SSLProtocol, _ThreadBuffer()
    protocol.max_size = 2**14  # No record is longer.

    own_buffer = protocol.get_buffer

    def get_buffer(self: asyncio.sslproto.SSLProtocol, n: int) -> memoryview:
        if not hasattr(self, "_ssl_buffer_view"):  # A later Python may keep it elsewhere.
            return own_buffer(self, n)
        self._ssl_buffer_view = shared.view
        return shared.view

    protocol.get_buffer = get_buffer  # type: ignore[method-assign]
