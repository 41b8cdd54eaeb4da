"""Savings that change the whole process, which only a command may do."""

import asyncio.sslproto
import importlib
import os

_WHILE_LOADING_AIOHTTP = {
    # It loads the public CAs twice, into default contexts that no request of condctl's uses.
    "SSL_CERT_FILE": os.devnull,
    "SSL_CERT_DIR": os.devnull,
    # This extension brings in the C++ runtime, for lists that only aiohttp's hooks use.
    "FROZENLIST_NO_EXTENSIONS": "1",
}


def trim() -> None:
    """Call this before anything imports aiohttp."""
    # asyncio gives each TLS connection a buffer of 256 KiB, and makes another for each read.
    asyncio.sslproto.SSLProtocol.max_size = 2**15
    before = {name: os.environ[name] for name in _WHILE_LOADING_AIOHTTP if name in os.environ}
    os.environ.update(_WHILE_LOADING_AIOHTTP)
    try:
        importlib.import_module("aiohttp")
    finally:
        for name in _WHILE_LOADING_AIOHTTP:
            del os.environ[name]
        os.environ.update(before)
