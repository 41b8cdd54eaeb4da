"""Installs conda-forge packages: python -m condctl.sandbox.download PREFIX CACHE SPEC...

This is a process of its own, because py-rattler's threads can crash an interpreter as it exits.
"""

import asyncio
import os
import signal
import sys
from pathlib import Path

import rattler


async def download(prefix: str, cache: str, *specs: str) -> None:
    records = await rattler.solve(
        ["conda-forge"],
        specs,
        gateway=rattler.Gateway(cache_dir=Path(cache, "repodata")),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(records, prefix, cache_dir=Path(cache, "packages"), show_progress=True)


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        asyncio.run(download(*sys.argv[1:]))
    except Exception as error:  # Its errors share no base class.
        print(error, file=sys.stderr, flush=True)
        os._exit(1)
    os._exit(0)
