"""The least that Python with aiohttp can do: judge nothing, and answer each event with a PATCH.

With `--guarded`, that PATCH has the tests that condctl's has.
"""

import asyncio
import os
import sys

import aiohttp
import msgspec

from condctl.kube.credentials import Credentials
from condctl.kube.kubeconfig import find_access

_ENTRY = {"reason": "Relay", "message": "Relay", "lastTransitionTime": "2026-01-01T00:00:00Z"}
_JSON_PATCH = {"Content-Type": "application/json-patch+json"}
_MERGE_PATCH = {"Content-Type": "application/merge-patch+json"}
_OPTIONS = {"fieldValidation": "Ignore"}


class _Owner(msgspec.Struct):
    uid: str


class _Metadata(msgspec.Struct, rename="camel"):
    name: str
    owner_references: list[_Owner]


class _Status(msgspec.Struct, rename="camel"):
    available_replicas: int = 0


class _Deployment(msgspec.Struct):
    metadata: _Metadata
    status: _Status


class _Event(msgspec.Struct):
    object: _Deployment


def _conditions(is_up: bool) -> list[dict[str, str]]:
    statuses = {"Available": is_up, "Progressing": False, "Degraded": False}
    return [_ENTRY | {"type": kind, "status": str(status)} for kind, status in statuses.items()]


def _plain_patch(is_up: bool) -> bytes:
    return msgspec.json.encode({"status": {"conditions": _conditions(is_up)}})


def _guarded_patch(is_up: bool) -> bytes:
    """It turns Available around, and leaves a gap for the uid."""
    tests = [
        {"op": "test", "path": f"/status/conditions/{index}", "value": entry}
        for index, entry in enumerate(_conditions(not is_up))
    ]
    change = {"op": "replace", "path": "/status/conditions/0", "value": _conditions(is_up)[0]}
    same_object = {"op": "test", "path": "/metadata/uid", "value": "%b"}
    return msgspec.json.encode([same_object, *tests, change])


async def relay(namespace: str, *, guarded: bool) -> None:
    access = find_access(os.environ["KUBECONFIG"], "")
    login, decode = Credentials(access), msgspec.json.Decoder(_Event).decode
    plain_patches = {is_up: _plain_patch(is_up) for is_up in (True, False)}
    guarded_patches = {is_up: _guarded_patch(is_up) for is_up in (True, False)}
    written: dict[str, bool] = {}
    async with aiohttp.ClientSession(
        access.server,
        connector=aiohttp.TCPConnector(ssl=login.tls),
        headers=login.headers,
        timeout=aiohttp.ClientTimeout(),
        raise_for_status=True,
    ) as session:
        deployments = f"/apis/apps/v1/namespaces/{namespace}/deployments"
        watch = await session.get(deployments, params={"watch": "true", "resourceVersion": "0"})
        widgets = f"/apis/example.com/v1/namespaces/{namespace}/widgets"
        async for line in watch.content:
            seen = decode(line).object
            name, is_up = seen.metadata.name, seen.status.available_replicas > 0
            if guarded and written.get(name) == (not is_up):
                uid = seen.metadata.owner_references[0].uid.encode()
                data, headers = guarded_patches[is_up] % uid, _JSON_PATCH
            else:
                data, headers = plain_patches[is_up], _MERGE_PATCH
            path = f"{widgets}/{name}/status"
            async with session.patch(path, data=data, headers=headers, params=_OPTIONS) as reply:
                await reply.read()
            written[name] = is_up


asyncio.run(relay(sys.argv[-1], guarded="--guarded" in sys.argv))
