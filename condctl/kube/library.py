"""Safe status writes for Python operators, over their own kubernetes_asyncio client."""

import asyncio
import copy
import inspect
import time
from collections.abc import Awaitable, Callable, Mapping
from typing import TYPE_CHECKING, Any, Literal

import aiohttp

from condctl.core.model.errors import CondctlError
from condctl.core.model.resources import Resource
from condctl.core.model.text import format_time
from condctl.core.publish.patches import Json, type_of
from condctl.kube.client import (
    JSON,
    REQUEST_TIMEOUT,
    call_api,
    cause_of,
    decode_reply,
    raise_for_status,
)
from condctl.kube.errors import Conflict, NotFound, Unreachable
from condctl.kube.status import StatusWriter, conflict_pause

if TYPE_CHECKING:
    from kubernetes_asyncio.client import ApiClient


async def patch_status(
    api_client: "ApiClient",
    *,
    group: str,
    version: str,
    plural: str,
    name: str,
    namespace: str | None = None,
    mutate: Callable[[dict[str, Any]], Awaitable[None] | None],
    uid: str | None = None,
    field_manager: str = "condctl-client",
    subresource: bool = True,
    attempts: int = 50,
) -> dict[str, Any]:
    """Change an object's status without losing anyone else's write, and return the object.

    `mutate` gets a copy of the current status and changes it in place. After a conflict it is
    called again on a fresh copy. If it changes nothing, nothing is written.

    Pass the `uid` of the object you reconciled to be sure of writing to that one. Pass
    `subresource=False` for a kind that has no status subresource.

    Raises `NotFound` if the object is gone or was replaced, `Conflict` after `attempts` lost
    races, and `ApiError` for anything else that the server refuses.
    """
    resource = Resource(group, version, plural, has_status=subresource)
    writer = StatusWriter(_OwnClient(checked_client(api_client)), resource, field_manager)
    for attempt in range(1, attempts + 1):
        current = decode_reply(await writer.read(namespace or "", name), Json)
        uid = uid or current["metadata"]["uid"]
        if current["metadata"]["uid"] != uid:
            raise NotFound(f"{resource}/{name} was deleted, and another has taken its name", 404)
        status = copy.deepcopy(current.get("status") or {})
        result: object = mutate(status)
        if inspect.isawaitable(result):
            result = await result
        if isinstance(result, dict) and not _is_part_of(result, status):
            # Most likely a new status, which would otherwise be dropped without a word.
            raise TypeError("mutate must change the status in place, not return a new one")
        try:
            return await writer.replace_status(current, status)
        except Conflict:
            await asyncio.sleep(conflict_pause(attempt))
    raise Conflict(f"{resource}/{name} changed during each of {attempts} attempts", 409)


async def patch_condition(
    api_client: "ApiClient",
    *,
    group: str,
    version: str,
    plural: str,
    name: str,
    namespace: str | None = None,
    type: str,
    status: Literal["True", "False", "Unknown"] | bool,
    reason: str,
    message: str = "",
    observed_generation: int | None = None,
    uid: str | None = None,
    field_manager: str = "condctl-client",
    subresource: bool = True,
    attempts: int = 50,
) -> dict[str, Any]:
    """Set one condition through `patch_status`. `lastTransitionTime` moves only with `status`."""
    if str(status) not in ("True", "False", "Unknown"):
        raise ValueError(f"status must be True, False or Unknown, not {status!r}")
    wanted: Json = {"type": type, "status": str(status), "reason": reason, "message": message}
    if observed_generation is not None:
        wanted["observedGeneration"] = observed_generation

    def mutate(current: Json) -> None:
        entries = current["conditions"] = current.get("conditions") or []
        if not isinstance(entries, list):
            raise CondctlError("status.conditions holds something other than a list")
        entry = next((entry for entry in entries if type_of(entry) == type), None)
        if entry is None:
            entries.append(entry := {})
        if entry.get("status") != wanted["status"]:
            entry["lastTransitionTime"] = format_time(time.time())
        entry.update(wanted)

    return await patch_status(
        api_client,
        group=group,
        version=version,
        plural=plural,
        name=name,
        namespace=namespace,
        mutate=mutate,
        uid=uid,
        field_manager=field_manager,
        subresource=subresource,
        attempts=attempts,
    )


def checked_client(api_client: object) -> "ApiClient":
    """The synchronous `kubernetes` client looks the same, and would block the event loop."""
    from kubernetes_asyncio.client import ApiClient

    if not isinstance(api_client, ApiClient):
        given = f"{type(api_client).__module__}.{type(api_client).__qualname__}"
        raise TypeError(
            f"expected kubernetes_asyncio.client.ApiClient, got {given}; the synchronous "
            "kubernetes package cannot be used, so make a kubernetes_asyncio client for condctl"
        )
    return api_client


def _is_part_of(value: object, whole: object) -> bool:
    """A lambda around `setdefault` returns a piece of the status, which is no mistake."""
    parts = whole.values() if isinstance(whole, dict) else whole if isinstance(whole, list) else ()
    return value is whole or any(_is_part_of(value, part) for part in parts)


class _OwnClient:
    """Sends requests over the caller's client, with no limits or retries of condctl's."""

    def __init__(self, api_client: "ApiClient") -> None:
        self._api_client = api_client

    async def request(
        self,
        method: str,
        path: str,
        *,
        query: Mapping[str, str] | None = None,
        body: Any = None,
        content_type: str = JSON,
    ) -> bytes:
        headers = {"Accept": JSON, "Content-Type": content_type}
        try:
            reply = await call_api(
                self._api_client, method, path, query, headers, body, REQUEST_TIMEOUT
            )
            await raise_for_status(reply)
            async with reply:
                return await reply.read()
        except (aiohttp.ClientError, OSError) as error:
            raise Unreachable(f"cannot reach the API server: {cause_of(error)}") from None
