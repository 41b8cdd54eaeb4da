"""Reads the heartbeats, to learn which instances are alive."""

from collections.abc import Iterable

import msgspec
from msgspec.structs import replace

from condctl.core.model.metadata import Wire
from condctl.core.model.names import ALL_NAMESPACES
from condctl.core.model.resources import LEASES
from condctl.core.publish.heartbeat import read_beats
from condctl.core.publish.liveness import Roll
from condctl.core.select.rights import HEARTBEAT_LEASE
from condctl.core.select.scopes import Scope
from condctl.kube.client import Client
from condctl.kube.errors import ApiError
from condctl.kube.listing import list_all


class _Meta(Wire):
    name: str
    namespace: str = ""
    annotations: dict[str, str] | None = None


class _Lease(Wire):
    metadata: _Meta


_decode = msgspec.json.Decoder(_Lease).decode


async def call_roll(client: Client, namespaces: Iterable[str]) -> Roll:
    """Without the right to look everywhere, it looks in these namespaces. It never fails."""
    try:
        everywhere = Scope(ALL_NAMESPACES, HEARTBEAT_LEASE)
        leases, complete = await list_all(client, LEASES, everywhere, _decode), True
    except ApiError:
        found = [await _heartbeat_in(client, name) for name in sorted(set(namespaces) - {""})]
        leases, complete = [lease for lease in found if lease], False
    beats = [
        replace(beat, home=lease.metadata.namespace)
        for lease in leases
        for beat in read_beats(lease.metadata.annotations or {})
    ]
    return Roll(client.server_time(), beats, complete)


async def _heartbeat_in(client: Client, namespace: str) -> _Lease | None:
    try:
        return _decode(await client.request("GET", LEASES.path(namespace, HEARTBEAT_LEASE)))
    except (ApiError, ValueError, RecursionError):
        return None
