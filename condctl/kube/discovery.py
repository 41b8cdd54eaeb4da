"""What the cluster says of a kind. Any authenticated user may ask; no right to CRDs is needed."""

import asyncio
from typing import Any

from msgspec import Raw, Struct

from condctl.core.kinds.related import Source
from condctl.core.model.errors import InputError
from condctl.core.model.metadata import Wire
from condctl.core.model.nesting import shallow
from condctl.core.model.resources import KindRef, Resource
from condctl.core.publish.shape import Shape, read_shape
from condctl.kube.client import Client, decode_reply
from condctl.kube.errors import ApiError, NotFound, UnreadableReply


class _Version(Wire):
    version: str


class _Group(Wire):
    name: str
    versions: list[_Version]


class _Groups(Wire):
    groups: list[_Group]


class _Listed(Wire):
    name: str
    kind: str
    namespaced: bool
    singular_name: str = ""
    short_names: list[str] | None = None


class _Resources(Wire):
    resources: list[_Listed]


class _Components(Struct):
    schemas: dict[str, Raw]


class _OpenApi(Struct):
    components: _Components


class _Kinds(Struct, rename={"kinds": "x-kubernetes-group-version-kind"}):
    kinds: list[dict[str, str]] | None = None


async def resolve(client: Client, ref: KindRef) -> Resource:
    if ref.group is not None and ref.version:
        groups = [_Group(ref.group, [_Version(ref.version)])]
    else:
        listed = decode_reply(await client.request("GET", "/apis"), _Groups).groups
        groups = [group for group in listed if ref.may_be_in(group.name)]
    answers = await asyncio.gather(
        *(_search(client, g, ref) for g in groups), return_exceptions=True
    )
    found = [answer for answer in answers if isinstance(answer, Resource)]
    for group, answer in zip(groups, answers, strict=True):
        # The group that was named in full wins, and its failure must not lead to another.
        if group.name == ref.group and isinstance(answer, BaseException):
            raise answer
    found = [resource for resource in found if resource.group == ref.group] or found
    if len(found) > 1:
        raise InputError(f"{ref} is ambiguous; name one of {', '.join(map(str, found))}")
    if found:
        return found[0]
    for answer in answers:
        # One broken aggregated API should not hide the answer about all the others.
        if isinstance(answer, BaseException) and (
            ref.group is not None or not isinstance(answer, ApiError)
        ):
            raise answer
    version = f" in version {ref.version}" if ref.version else ""
    raise NotFound(
        f"the cluster serves no {ref}{version} as a custom resource; is its CRD installed?", 404
    )


async def resolve_source(client: Client, source: Source) -> Resource:
    return source.known_resource or source.narrowed(await resolve(client, source.ref))


async def _search(client: Client, group: _Group, ref: KindRef) -> Resource | None:
    # The server lists a group's versions best first.
    for version in (entry.version for entry in group.versions):
        try:
            reply = await client.request(
                "GET", f"/apis/{group.name}/{version}" if group.name else f"/api/{version}"
            )
        except NotFound:
            continue
        listed = decode_reply(reply, _Resources).resources
        for item in listed:
            names = (item.name, item.kind.lower(), item.singular_name, *(item.short_names or ()))
            if "/" not in item.name and ref.name.lower() in names:
                has_status = any(other.name == f"{item.name}/status" for other in listed)
                return Resource(
                    group.name, version, item.name, item.kind, item.namespaced, has_status
                )
    return None


async def learn_shape(client: Client, resource: Resource) -> Shape:
    reply = await client.request("GET", f"/openapi/v3/apis/{resource.api_version}")
    wanted = {"group": resource.group, "version": resource.version, "kind": resource.kind}
    # A group's document can run to megabytes, so only the one schema is parsed.
    try:
        document = decode_reply(reply, _OpenApi)
    except UnreadableReply:
        # Another CRD of the group may be nested too deeply to read.
        document = decode_reply(shallow(reply), _OpenApi)
    for schema in document.components.schemas.values():
        if wanted in (decode_reply(schema, _Kinds).kinds or ()):
            return read_shape(decode_reply(schema, dict[str, Any]), subresource=resource.has_status)
    raise NotFound(f"the cluster publishes no schema for {resource} yet", 404)
