"""Finds what a workload belongs to: its top owner, or the Helm release that made that."""

import asyncio
import re
from collections.abc import Iterable

import msgspec
from msgspec import Raw, Struct
from msgspec.structs import replace

from condctl.core.config.entries import read_kind
from condctl.core.config.validation import Place
from condctl.core.model.errors import CondctlError
from condctl.core.model.metadata import Wire
from condctl.core.model.resources import KindRef, Resource
from condctl.core.model.targets import Target
from condctl.core.select.scopes import Scope
from condctl.kube.client import Client
from condctl.kube.discovery import resolve
from condctl.kube.errors import ApiError
from condctl.kube.listing import list_all

HELM = "Helm"
# Owners can form a circle, and real chains are short.
_LONGEST_CHAIN = 6


class _Parent(Wire):
    uid: str = ""
    api_version: str = ""
    kind: str = ""
    name: str = ""
    controller: bool | None = None


class _Release(
    Struct,
    frozen=True,
    rename={"name": "meta.helm.sh/release-name", "namespace": "meta.helm.sh/release-namespace"},
):
    name: str = ""
    namespace: str = ""


class Lineage(Wire):
    uid: str = ""
    name: str = ""
    namespace: str = ""
    owner_references: tuple[_Parent, ...] | None = None
    annotations: _Release | None = None

    @property
    def parent(self) -> _Parent | None:
        """The controller, or else the first owner."""
        return max(self.owner_references or (), key=lambda o: bool(o.controller), default=None)


class _Object(Wire):
    metadata: Lineage


class Top(Struct, frozen=True, order=True):
    namespace: str
    kind: str
    name: str


_decode = msgspec.json.Decoder(_Object).decode


def read_lineage(data: bytes | Raw) -> Lineage:
    return _decode(data).metadata


async def owners_of_companions(
    client: Client, resource: Resource, scope: Scope, companions: Iterable[Target]
) -> dict[str, tuple[KindRef, Scope]]:
    """Where each one's owner is, by the companion's uid. It takes one list of their scope."""
    lineages = await list_all(client, resource, scope, read_lineage)
    listed = {(lineage.namespace, lineage.name): lineage for lineage in lineages}
    owners = {}
    for companion in companions:
        if (lineage := listed.get((companion.namespace, companion.name))) is None:
            continue
        if (owner := lineage.parent) is None:
            raise CondctlError(f"{companion.path} is marked as a companion, but has no owner")
        kind = read_kind(owner.api_version, owner.kind, Place(None))
        owners[companion.uid] = kind, Scope(companion.namespace, owner.name)
    return owners


class Owners:
    def __init__(self, client: Client, namespace: str) -> None:
        self._client, self._namespace = client, namespace
        # By uid. None: it was asked for, and is gone or may not be read.
        self._known: dict[str, Lineage | None] = {}

    async def learn(self, lineages: Iterable[Lineage]) -> None:
        """It makes one list of metadata for each kind of owner, however many there are of it."""
        level, listed = list(lineages), set[tuple[str, str]]()
        for _ in range(_LONGEST_CHAIN):
            parents = [parent for lineage in level if (parent := lineage.parent)]
            kinds = {(p.api_version, p.kind) for p in parents if p.uid not in self._known} - listed
            for found in await asyncio.gather(*(self._list(*kind) for kind in kinds)):
                self._known |= {lineage.uid: lineage for lineage in found}
            listed |= kinds
            above = (self._known.setdefault(parent.uid, None) for parent in parents)
            level = list({lineage.uid: lineage for lineage in above if lineage}.values())

    def top(self, kind: str, lineage: Lineage) -> Top:
        for _ in range(_LONGEST_CHAIN):
            if (parent := lineage.parent) is None:
                break
            if (above := self._known.get(parent.uid)) is None:
                return Top(lineage.namespace, parent.kind, parent.name)
            kind, lineage = parent.kind, above
        if (release := lineage.annotations) and release.name:
            return Top(release.namespace or lineage.namespace, HELM, release.name)
        return Top(lineage.namespace, kind, lineage.name)

    async def _list(self, api_version: str, kind: str) -> list[Lineage]:
        group, _, version = api_version.rpartition("/")
        # An owner reference is anyone's text, and it is about to become part of a path.
        if not re.fullmatch(r"[a-z0-9][-a-z0-9.]*/[a-z][-a-z0-9]*", api_version):
            return []
        try:
            resource = await resolve(self._client, KindRef(kind, group, version))
            scope = Scope(self._namespace)
            return await list_all(
                self._client, replace(resource, metadata_only=True), scope, read_lineage
            )
        except ApiError:
            return []
