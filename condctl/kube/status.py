"""The only module that writes to a target. Each write is guarded by what it was computed from."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from condctl.core.config.rules import Rule
from condctl.core.model import ownership
from condctl.core.model.ownership import MANAGER
from condctl.core.model.resources import Resource
from condctl.core.model.targets import COMPANION_LABEL, Target
from condctl.core.publish import patches
from condctl.core.publish.patches import Json
from condctl.core.select.related import companion_name
from condctl.kube.client import Requester, decode_reply
from condctl.kube.errors import Conflict
from condctl.kube.pacing import backoff

_JSON_PATCH = "application/json-patch+json"
_APPLY = "application/apply-patch+yaml"
_OPERATIONS = {"patch": "Update", "apply": "Apply"}


def conflict_pause(conflicts: int) -> float:
    """Short, because a lock is won by being quick, and random, so that rivals fall out of step."""
    return backoff(conflicts, first=0.005, cap=0.1)


class StatusWriter:
    """Each method returns the object as the server stored it."""

    def __init__(
        self,
        client: Requester,
        resource: Resource,
        manager: str = MANAGER,
        *,
        dry_run: bool = False,
    ) -> None:
        """With `dry_run`, the server checks a status write as usual, and does not store it."""
        self._client, self._resource, self._manager = client, resource, manager
        # The default only adds warnings about pruned fields, and makes the server decode twice.
        # condctl finds out what was pruned from the reply, and the schema is enforced either way.
        self._options = {"fieldManager": manager, "fieldValidation": "Ignore"}
        self._options |= {"dryRun": "All"} if dry_run else {}
        self._subresource = "status" if resource.has_status else ""

    async def read(self, namespace: str, name: str) -> bytes:
        return await self._client.request("GET", self._resource.path(namespace, name))

    async def create_companion(self, owner: Resource, target: Target, namespace: str) -> bytes:
        """The garbage collector deletes it with its target."""
        reference = {"apiVersion": owner.api_version, "kind": owner.kind, "name": target.name}
        metadata = {
            "name": companion_name(owner.kind, target.name),
            "labels": {COMPANION_LABEL: owner.kind.lower()[:63]},
            "ownerReferences": [reference | {"uid": target.uid}],
        }
        head = {"apiVersion": self._resource.api_version, "kind": self._resource.kind}
        return await self._client.request(
            "POST",
            self._resource.path(namespace),
            query=self._options,
            body=head | {"metadata": metadata},
        )

    async def delete_companion(self, companion: Target) -> None:
        path = self._resource.path(companion.namespace, companion.name)
        await self._client.request("DELETE", path, body={"preconditions": {"uid": companion.uid}})

    async def patch_conditions(
        self,
        target: Target,
        wanted: Sequence[Json],
        dropped: Collection[str] = (),
        fields: Mapping[str, Any] | None = None,
    ) -> bytes:
        body = patches.conditions_patch(target, wanted, dropped, fields or {})
        return await self._patch(self._status_path(target.namespace, target.name), body)

    async def apply_conditions(
        self, target: Target, wanted: Sequence[Json], fields: Mapping[str, Any]
    ) -> bytes:
        body = patches.apply_body(
            target, self._resource.api_version, self._resource.kind, wanted, fields
        )
        return await self._client.request(
            "PATCH",
            self._status_path(target.namespace, target.name),
            query=self._options | {"force": "true"},
            body=body,
            content_type=_APPLY,
        )

    async def replace_status(self, current: Json, status: Json) -> Json:
        """Send the difference, under a lock on the version that `current` was read at."""
        meta = current["metadata"]
        if current.get("status") is None:
            changes = [{"op": "add", "path": "/status", "value": status}] if status else []
        else:
            changes = patches.difference(current["status"], status, "/status")
        if not changes:
            return current
        body = patches.lock(meta["uid"], meta["resourceVersion"]) + changes
        path = self._status_path(meta.get("namespace", ""), meta["name"])
        return dict(decode_reply(await self._patch(path, body), Json))

    async def adopt(self, target: Target, rule: Rule) -> bytes:
        """Move ownership of the rule's conditions. It is one write, so it cannot be half done."""
        stored = await self.read(target.namespace, target.name)
        meta = decode_reply(stored, Json)["metadata"]
        if meta["uid"] != target.uid:
            raise Conflict("the target was replaced", 409)
        heir = {
            "manager": self._manager,
            "operation": _OPERATIONS[rule.strategy],
            "apiVersion": self._resource.api_version,
        } | ({"subresource": self._subresource} if self._subresource else {})
        before = meta.get("managedFields") or []
        after = ownership.move_ownership(before, heir, rule.types, rule.adopt_from)
        if after == before:
            return stored
        move = {"op": "replace", "path": "/metadata/managedFields", "value": after}
        # The status subresource would accept this and ignore it.
        path = self._resource.path(target.namespace, target.name)
        return await self._patch(path, [*patches.lock(target.uid, meta["resourceVersion"]), move])

    def _status_path(self, namespace: str, name: str) -> str:
        return self._resource.path(namespace, name, self._subresource)

    async def _patch(self, path: str, body: list[Json]) -> bytes:
        return await self._client.request(
            "PATCH",
            path,
            query=self._options,
            body=body,
            content_type=_JSON_PATCH,
        )


def needs_adoption(target: Target, rule: Rule) -> bool:
    ours = _OPERATIONS[rule.strategy]
    return any(
        ownership.is_former_owner(claim.manager, claim.operation, rule.adopt_from, ours)
        and not claim.types.isdisjoint(rule.types)
        for claim in target.claims
    )
