"""Paged lists."""

from collections.abc import AsyncIterator, Callable
from typing import TypeVar

from msgspec import Raw, field

from condctl.core.model.metadata import Wire
from condctl.core.model.resources import Resource
from condctl.core.select.scopes import Scope
from condctl.kube.client import Client, decode_reply, readable_reply

T = TypeVar("T")
# A page is held whole while it is decoded: 100 Deployments come to nearly 1 MiB.
PAGE_SIZE = 100
LIST_TIMEOUT = 30.0


class _ListMeta(Wire):
    resource_version: str
    next_page: str = field(name="continue", default="")


class Page(Wire):
    metadata: _ListMeta
    items: list[Raw] | None


def scope_query(scope: Scope) -> dict[str, str]:
    query = {"labelSelector": str(scope.selector)} if scope.selector else {}
    return query | ({"fieldSelector": f"metadata.name={scope.name}"} if scope.name else {})


async def pages(
    client: Client, resource: Resource, scope: Scope, *, exempt: bool = False
) -> AsyncIterator[Page]:
    query = scope_query(scope) | {"limit": str(PAGE_SIZE)}
    while True:
        path = resource.path(scope.namespace)
        page = decode_reply(
            await client.request("GET", path, query=query, timeout=LIST_TIMEOUT, exempt=exempt),
            Page,
        )
        yield page
        if not page.metadata.next_page:
            return
        query["continue"] = page.metadata.next_page


async def list_all(
    client: Client, resource: Resource, scope: Scope, read: Callable[[Raw], T]
) -> list[T]:
    with readable_reply():
        return [
            read(item) async for page in pages(client, resource, scope) for item in page.items or ()
        ]
