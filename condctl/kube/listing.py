"""Paged lists."""

from collections.abc import AsyncIterator, Callable
from typing import TypeVar

import msgspec
from msgspec import Raw, field

from condctl.core.model.metadata import Wire
from condctl.core.model.nesting import at_any_depth
from condctl.core.model.resources import Resource
from condctl.core.select.scopes import Scope
from condctl.kube.client import JSON, Client, Lane, readable_reply

T = TypeVar("T")
# A page is held whole while it is decoded: 100 Deployments come to nearly 1 MiB.
PAGE_SIZE = 100
_LARGE_PAGE = 20_000
LIST_TIMEOUT = 30.0


class _ListMeta(Wire):
    resource_version: str
    next_page: str = field(name="continue", default="")


class Page(Wire):
    metadata: _ListMeta
    items: list[Raw] | None


_decode_page = msgspec.json.Decoder(Page).decode


def accepted(resource: Resource, *, watch: bool = False) -> str:
    """There is no fallback to whole objects, so a server that ignores this sends nothing."""
    partial = f"{JSON};as=PartialObjectMetadata{'' if watch else 'List'};g=meta.k8s.io;v=v1"
    return partial if resource.metadata_only else JSON


def scope_query(scope: Scope) -> dict[str, str]:
    query = {"labelSelector": str(scope.selector)} if scope.selector else {}
    fields = ",".join(filter(None, [scope.name and f"metadata.name={scope.name}", scope.fields]))
    return query | ({"fieldSelector": fields} if fields else {})


async def pages(
    client: Client, resource: Resource, scope: Scope, lane: Lane = Lane.LIMITED
) -> AsyncIterator[Page]:
    query = scope_query(scope) | {"limit": str(PAGE_SIZE)}
    while True:
        page = await _page(client, resource, scope, query, lane)
        yield page
        if not page.metadata.next_page:
            return
        query["continue"] = page.metadata.next_page


async def stored_version(client: Client, resource: Resource, scope: Scope) -> str:
    """The version that storage is at. With no label selector, the server reads just one object."""
    query = scope_query(Scope(scope.namespace, scope.name)) | {"limit": "1"}
    page = await _page(client, resource, scope, query, Lane.VITAL)
    return page.metadata.resource_version


async def cached_version(client: Client, resource: Resource, scope: Scope) -> str:
    """The version of the server's watch cache. It ignores a limit, so this asks for one name."""
    query = scope_query(Scope(scope.namespace, scope.name or "none")) | {"resourceVersion": "0"}
    page = await _page(client, resource, scope, query, Lane.VITAL)
    return page.metadata.resource_version


async def list_all(
    client: Client,
    resource: Resource,
    scope: Scope,
    read: Callable[[bytes | Raw], T],
) -> list[T]:
    """For a command that looks once: it spends memory to make few requests."""
    query, found = scope_query(scope) | {"limit": str(_LARGE_PAGE)}, list[T]()
    while True:
        reply = await client.request(
            "GET",
            resource.path(scope.namespace),
            query=query,
            accept=accepted(resource),
            timeout=120,
        )
        with readable_reply():
            page = at_any_depth(_decode_page, reply)
            found += [at_any_depth(read, item) for item in page.items or ()]
        if not page.metadata.next_page:
            return found
        query["continue"] = page.metadata.next_page


async def _page(
    client: Client, resource: Resource, scope: Scope, query: dict[str, str], lane: Lane
) -> Page:
    path = resource.path(scope.namespace)
    reply = await client.request(
        "GET", path, query=query, accept=accepted(resource), timeout=LIST_TIMEOUT, lane=lane
    )
    with readable_reply():
        return at_any_depth(_decode_page, reply)
