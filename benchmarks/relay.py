"""The least that Python with aiohttp can do: answer each event with a PATCH that has no guard."""

import asyncio
import os
import sys

import aiohttp
import msgspec

from condctl.kube.credentials import Credentials
from condctl.kube.kubeconfig import find_access

_ENTRY = {"reason": "Relay", "message": "Relay", "lastTransitionTime": "2026-01-01T00:00:00Z"}


class _Metadata(msgspec.Struct):
    name: str


class _Status(msgspec.Struct, rename="camel"):
    available_replicas: int = 0


class _Deployment(msgspec.Struct):
    metadata: _Metadata
    status: _Status


class _Event(msgspec.Struct):
    object: _Deployment


def _patch(status: str) -> bytes:
    kinds = ("Available", "Progressing", "Degraded")
    conditions = [_ENTRY | {"type": kind, "status": status} for kind in kinds]
    return msgspec.json.encode({"status": {"conditions": conditions}})


async def relay(namespace: str) -> None:
    access = find_access(os.environ["KUBECONFIG"], "")
    login, decode = Credentials(access), msgspec.json.Decoder(_Event).decode
    patches = {up: _patch(str(up)) for up in (True, False)}
    async with aiohttp.ClientSession(
        access.server,
        connector=aiohttp.TCPConnector(ssl=login.tls),
        headers={**login.headers, "Content-Type": "application/merge-patch+json"},
        timeout=aiohttp.ClientTimeout(),
    ) as session:
        deployments = f"/apis/apps/v1/namespaces/{namespace}/deployments"
        watch = await session.get(deployments, params={"watch": "true", "resourceVersion": "0"})
        widgets = f"/apis/example.com/v1/namespaces/{namespace}/widgets"
        async for line in watch.content:
            seen = decode(line).object
            path, is_up = f"{widgets}/{seen.metadata.name}/status", seen.status.available_replicas
            async with session.patch(path, data=patches[is_up > 0]) as reply:
                await reply.read()


asyncio.run(relay(sys.argv[-1]))
