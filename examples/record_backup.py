"""Write an operator's own status beside condctl's, losing neither.

Usage: python record_backup.py NAMESPACE NAME
"""

import asyncio
import sys
from typing import Any

from kubernetes_asyncio import config

import condctl


def count_backup(status: dict[str, Any]) -> None:
    # Called again on a fresh status after each conflict, so no increment is lost.
    status["backups"] = status.get("backups", 0) + 1


async def main(namespace: str, name: str) -> None:
    widget: dict[str, Any] = {
        "group": "example.com",
        "version": "v1",
        "plural": "widgets",
        "namespace": namespace,
        "name": name,
    }
    async with await config.new_client_from_config() as api:
        await condctl.patch_status(api, **widget, mutate=count_backup)
        await condctl.patch_condition(api, **widget, type="BackedUp", status=True, reason="Done")


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
