"""Savings that change the whole process, which only a command may do."""

import asyncio.sslproto
import importlib
import os

_CA_VARIABLES = ("SSL_CERT_FILE", "SSL_CERT_DIR")


def trim() -> None:
    """Call this before anything imports aiohttp."""
    _load_aiohttp_without_public_cas()
    # asyncio gives each TLS connection a buffer of 256 KiB, and makes another for each read.
    asyncio.sslproto.SSLProtocol.max_size = 2**15


def _load_aiohttp_without_public_cas() -> None:
    """Its import loads them twice, into default contexts that no request of condctl's uses."""
    before = {name: os.environ[name] for name in _CA_VARIABLES if name in os.environ}
    os.environ.update(dict.fromkeys(_CA_VARIABLES, os.devnull))
    try:
        importlib.import_module("aiohttp")
    finally:
        for name in _CA_VARIABLES:
            del os.environ[name]
        os.environ.update(before)
