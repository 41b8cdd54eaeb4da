"""The only module that writes to a target. Each write is guarded by what it was computed from."""

import contextlib
import time
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from condctl.config.rules import Rule
from condctl.kube.client import Requester, decode_reply, read_reply
from condctl.kube.errors import Conflict, NotFound
from condctl.kube.flowcontrol import backoff
from condctl.model import managed_fields
from condctl.model.managed_fields import MANAGER
from condctl.model.meta import Resource
from condctl.model.targets import SHARD_LABEL, Target, read_target
from condctl.model.text import CondctlError, format_time
from condctl.selection.queries import companion_labels, companion_name
from condctl.selection.rbac import CLUSTER_EVENTS_NAMESPACE
from condctl.status import patch
from condctl.status.crd_schema import CrdSchema
from condctl.status.patch import Json
from condctl.status.plan import Fields, Plan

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

    async def provide_companion(self, owner: Resource, target: Target, rule: Rule) -> bytes:
        """Make it, or adopt the one that an earlier object of the target's name has left."""
        namespace = target.namespace or rule.namespace.strip("*") or CLUSTER_EVENTS_NAMESPACE
        head = {"apiVersion": self._resource.api_version, "kind": self._resource.kind}
        names = [companion_name(kind, target.name) for kind in (owner.kind, str(owner.ref))]
        for name in names:
            body = head | {"metadata": {"name": name, **_companion_metadata(owner, target, rule)}}
            with contextlib.suppress(Conflict):
                path = self._resource.path(namespace)
                return await self._client.request("POST", path, query=self._options, body=body)
            found = read_reply(read_target, await self.read(namespace, name))
            parent = found.parent
            is_anothers = parent and (parent.group, parent.kind) != (owner.group, owner.kind)
            if found.is_companion and not is_anothers:
                await self._confirm_owner(owner, target)
                return await self.adopt_companion(found, owner, target, rule)
        raise CondctlError(f"other objects have both names for its companion: {', '.join(names)}")

    async def _confirm_owner(self, owner: Resource, target: Target) -> None:
        """The deletion that made an orphan may not have been seen, and would now take it along."""
        reply = await self._client.request("GET", owner.path(target.namespace, target.name))
        stored = read_reply(read_target, reply)
        if stored.deleting or stored.uid != target.uid:
            raise NotFound(f"{owner.kind} {target.path} has been deleted", 404)

    async def adopt_companion(
        self, companion: Target, owner: Resource, target: Target, rule: Rule
    ) -> bytes:
        wanted = _companion_metadata(owner, target, rule)
        others = {key: value for key, value in companion.labels.items() if key != SHARD_LABEL}
        wanted["labels"] = others | wanted["labels"]
        changes = [{"op": "add", "path": f"/metadata/{k}", "value": v} for k, v in wanted.items()]
        path = self._resource.path(companion.namespace, companion.name)
        return await self._patch(path, patch.lock(companion.uid, companion.version) + changes)

    async def delete_companion(self, companion: Target) -> None:
        path = self._resource.path(companion.namespace, companion.name)
        await self._client.request("DELETE", path, body={"preconditions": {"uid": companion.uid}})

    async def write(
        self, target: Target, rule: Rule, crd_schema: CrdSchema, plan: Plan, fields: Fields
    ) -> bytes:
        """Send a plan by the rule's strategy. `run` and `check` both come here."""
        padding = crd_schema.padding(format_time(time.time()))
        entries = [crd_schema.render(condition) | padding for condition in plan.conditions]
        # An apply cannot be relied on to remove anything, because another manager may share it.
        if rule.strategy != "apply" or plan.dropped:
            return await self.patch_conditions(target, entries, plan.dropped, fields.changed)
        own = dict(fields.wanted)
        # An apply of the versions would take over other writers' entries in that list.
        if (
            not rule.owns_status
            and own.pop("versions", None) is not None
            and "versions" in fields.changed
        ):
            versions = {"versions": fields.changed["versions"]}
            # The apply below is locked to this patch's reply. Locking the patch too keeps the
            # pair from overwriting a change that was made after `target` was read.
            body = patch.lock(target.uid, target.version)
            body += patch.conditions_patch(target, [], (), versions)
            reply = await self._patch(self._status_path(target.namespace, target.name), body)
            target = read_reply(read_target, reply)
        # The server turns an object whose last field an apply removes into a null.
        return await self._apply_conditions(
            target, entries, {k: v for k, v in own.items() if v != {}}
        )

    async def patch_conditions(
        self,
        target: Target,
        wanted: Sequence[Json],
        dropped: Collection[str] = (),
        fields: Mapping[str, Any] | None = None,
    ) -> bytes:
        body = patch.conditions_patch(target, wanted, dropped, fields or {})
        return await self._patch(self._status_path(target.namespace, target.name), body)

    async def _apply_conditions(
        self, target: Target, wanted: Sequence[Json], fields: Mapping[str, Any]
    ) -> bytes:
        body = patch.apply_body(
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
            changes = patch.difference(current["status"], status, "/status")
        if not changes:
            return current
        body = patch.lock(meta["uid"], meta["resourceVersion"]) + changes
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
        after = managed_fields.move_ownership(before, heir, rule.written_types, rule.adopt_from)
        if after == before:
            return stored
        move = {"op": "replace", "path": "/metadata/managedFields", "value": after}
        # The status subresource would accept this and ignore it.
        path = self._resource.path(target.namespace, target.name)
        return await self._patch(path, [*patch.lock(target.uid, meta["resourceVersion"]), move])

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


def _companion_metadata(owner: Resource, target: Target, rule: Rule) -> Json:
    """The garbage collector deletes a companion with its target."""
    reference = {"apiVersion": owner.api_version, "kind": owner.kind, "name": target.name}
    return {
        "labels": companion_labels(owner.kind, str(rule.selector)),
        "ownerReferences": [reference | {"uid": target.uid}],
    }


def needs_adoption(target: Target, rule: Rule) -> bool:
    ours = _OPERATIONS[rule.strategy]
    return any(
        managed_fields.is_former_owner(claim.manager, claim.operation, rule.adopt_from, ours)
        and not claim.types.isdisjoint(rule.written_types)
        for claim in target.claims
    )
