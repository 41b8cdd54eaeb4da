"""Reads condctl's Leases, to learn which instances are alive."""

import asyncio
import re
from collections.abc import Iterable
from itertools import chain

import msgspec
from msgspec import field
from msgspec.structs import replace

from condctl.core.model.metadata import Wire
from condctl.core.model.names import ALL_NAMESPACES
from condctl.core.model.resources import LEASES
from condctl.core.model.selectors import parse_selector
from condctl.core.model.text import parse_time
from condctl.core.publish.heartbeat import read_beats
from condctl.core.publish.liveness import Roll
from condctl.core.select.rights import HEARTBEAT_LEASE
from condctl.core.select.scopes import Scope
from condctl.kube.client import Client
from condctl.kube.errors import ApiError
from condctl.kube.listing import list_all

# This is shorter than a beat holds, so a dead leader's election is over by the time its beat is.
_ELECTION_IS_HELD_FOR = 30.0
_CHECKPOINTS = Scope(
    ALL_NAMESPACES, selector=parse_selector("app.kubernetes.io/managed-by=condctl")
)
_DERIVED = re.compile(r"condctl-[0-9a-f]{10}")


class _Meta(Wire):
    name: str
    namespace: str = ""
    annotations: dict[str, str] | None = None


class _Spec(Wire):
    holder_identity: str | None = None
    renew_time: str | None = None


class _Lease(Wire):
    metadata: _Meta
    spec: _Spec = field(default_factory=_Spec)


_decode = msgspec.json.Decoder(_Lease).decode


async def call_roll(client: Client, namespaces: Iterable[str]) -> Roll:
    """Without the right to look everywhere, it looks in these namespaces. It never fails."""
    try:
        everywhere = Scope(ALL_NAMESPACES, HEARTBEAT_LEASE)
        leases, complete = await list_all(client, LEASES, everywhere, _decode), True
    except ApiError:
        found = [await _heartbeat_in(client, name) for name in sorted(set(namespaces) - {""})]
        leases, complete = [lease for lease in found if lease], False
    now = client.server_time()
    beats = [
        replace(beat, home=lease.metadata.namespace)
        for lease in leases
        for beat in read_beats(lease.metadata.annotations or {})
    ]
    # Before anything is called stale for want of a beat, look for instances that keep none.
    selective = {beat.home for beat in beats if any(c.selector for c in beat.covers)}
    scopes = [Scope(home) for home in selective | {b.home for b in beats if b.expiry <= now}]
    scopes += [_CHECKPOINTS] * bool(selective)
    others = await asyncio.gather(*(_leases_in(client, scope) for scope in scopes))
    return _with_unheard(Roll(now, beats, complete), chain.from_iterable(others))


def _with_unheard(roll: Roll, leases: Iterable[_Lease]) -> Roll:
    known = {(beat.home, name) for beat in roll.beats for name in beat.leases}
    alive = {beat.standing.identity for beat in roll.beats if roll.now < beat.expiry}
    leaders, strangers = set(), set()
    for lease in leases:
        home, name, spec = lease.metadata.namespace, lease.metadata.name, lease.spec
        held = roll.now - (parse_time(spec.renew_time) or 0.0) < _ELECTION_IS_HELD_FOR
        if held and spec.holder_identity and spec.holder_identity not in alive:
            leaders.add((home, name))
        base = name.removesuffix("-checkpoint")
        if (base != name or (held and _DERIVED.fullmatch(name))) and (home, base) not in known:
            strangers.add(home)
    return replace(roll, unheard_leaders=frozenset(leaders), strangers=frozenset(strangers))


async def _heartbeat_in(client: Client, namespace: str) -> _Lease | None:
    try:
        return _decode(await client.request("GET", LEASES.path(namespace, HEARTBEAT_LEASE)))
    except (ApiError, ValueError, RecursionError):
        return None


async def _leases_in(client: Client, scope: Scope) -> list[_Lease]:
    try:
        return await list_all(client, LEASES, scope, _decode)
    except ApiError:
        return []
