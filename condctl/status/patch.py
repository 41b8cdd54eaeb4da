"""The bodies of status writes."""

import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from condctl.config.operatorstatus import stored_extras
from condctl.model.managed_fields import MANAGER
from condctl.model.targets import Target
from condctl.model.text import CondctlError

Json = dict[str, Any]
_LIST = "/status/conditions"
_PLAIN_TEXT = re.compile(r"[^<>&\x00-\x1f\x7f-\U0010ffff]*")


def lock(uid: str, version: str) -> list[Json]:
    """Fail unless this is still the same object, and nobody has written to it since."""
    return [
        _same_object(uid),
        {"op": "replace", "path": "/metadata/resourceVersion", "value": version},
    ]


def stored_entries(target: Target) -> list[Any]:
    entries = target.entries()
    if not isinstance(entries, list | None):
        raise CondctlError("status.conditions holds something other than a list; left as it is")
    return entries or []


def stored_status(target: Target) -> Json:
    """The fields of the target's status, as far as its rule has the cache keep them."""
    status = target.whole().get("status") if target.whole_json else stored_extras(target)
    stored = status if isinstance(status, dict) else {}
    return stored if target.acted_on is None else stored | {"observedGeneration": target.acted_on}


def type_of(entry: Any) -> str | None:
    kind = entry.get("type") if isinstance(entry, dict) else None
    return kind if isinstance(kind, str) else None


def conditions_patch(
    target: Target, wanted: Sequence[Json], dropped: Collection[str], fields: Mapping[str, Any]
) -> list[Json]:
    """A JSON Patch that sets and removes these conditions, and touches no other entry.

    A field that is None is removed.
    """
    entries = stored_entries(target)
    if target.conditions_json is None:
        status = {"op": "add", "path": "/status", "value": {"conditions": wanted, **fields}}
        return [*lock(target.uid, target.version), status]
    pending = {entry["type"]: entry for entry in wanted}
    ours = {*pending, *dropped}
    replaced: dict[str, Json] = {}
    changes: list[Json] = []
    removals: list[Json] = []
    for index, entry in enumerate(entries):
        if (kind := type_of(entry)) in ours:
            path = f"{_LIST}/{index}"
            replaced[path] = entry
            if kind in pending:
                changes.append({"op": "replace", "path": path, "value": pending.pop(kind)})
            else:  # Dropped, or a second entry of one type.
                removals.append({"op": "remove", "path": path})
    changes += reversed(removals)
    if entries:
        changes += [{"op": "add", "path": f"{_LIST}/-", "value": e} for e in pending.values()]
    elif pending:
        changes.append({"op": "add", "path": _LIST, "value": wanted})
    changes += [
        {"path": f"/status/{_escape(k)}"}
        | ({"op": "remove"} if v is None else {"op": "add", "value": v})
        for k, v in fields.items()
    ]
    # Testing just its own entries lets a write land while others are writing theirs. An append
    # needs the lock: no test can say that a type is absent from a list.
    if pending or fields or not all(map(_testable, replaced.values())):
        return lock(target.uid, target.version) + changes
    tests = [{"op": "test", "path": path, "value": entry} for path, entry in replaced.items()]
    # Each operation costs the server time, so an entry that stays the same is only tested.
    changes = [step for step in changes if step.get("value") != replaced[step["path"]]]
    return [_same_object(target.uid), *tests, *changes]


def apply_body(
    target: Target, api_version: str, kind: str, wanted: Sequence[Json], fields: Mapping[str, Any]
) -> Json:
    """A server-side apply of these conditions."""
    # All rules and replicas share one manager name, and an apply removes what it leaves out.
    held = {
        t for c in target.claims if (c.manager, c.operation) == (MANAGER, "Apply") for t in c.types
    }
    held -= {entry["type"] for entry in wanted}
    carried = [entry for entry in stored_entries(target) if type_of(entry) in held]
    # On /status the server ignores the uid, so the version guards against a recreated object.
    # Without that subresource it is the uid that keeps a deleted object from coming back.
    metadata = {"name": target.name, "uid": target.uid, "resourceVersion": target.version}
    status = {"conditions": [*wanted, *carried], **fields}
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, "status": status}


def difference(before: Any, after: Any, path: str) -> list[Json]:
    """The operations that turn one JSON value into another. Only safe under `lock`."""
    if isinstance(before, dict) and isinstance(after, dict):
        operations = [
            {"op": "remove", "path": f"{path}/{_escape(k)}"} for k in before if k not in after
        ]
        for key, value in after.items():
            below = f"{path}/{_escape(key)}"
            if key in before:
                operations += difference(before[key], value, below)
            else:
                operations.append({"op": "add", "path": below, "value": value})
        return operations
    if isinstance(before, list) and isinstance(after, list) and len(before) <= len(after):
        pairs = enumerate(zip(before, after, strict=False))
        operations = [op for i, (old, new) in pairs for op in difference(old, new, f"{path}/{i}")]
        return operations + [
            {"op": "add", "path": f"{path}/-", "value": v} for v in after[len(before) :]
        ]
    # To Python True equals 1. To JSON it does not.
    if before == after and isinstance(before, bool) == isinstance(after, bool):
        return []
    return [{"op": "replace", "path": path, "value": after}]


def _same_object(uid: str) -> Json:
    return {"op": "test", "path": "/metadata/uid", "value": uid}


def _escape(key: str) -> str:
    return key.replace("~", "~0").replace("/", "~1")


def _testable(entry: Json) -> bool:
    """The server compares escaped bytes, and only plain text is escaped alike by Go and Python."""
    is_flat = {int, str}.issuperset(map(type, entry.values()))
    return is_flat and bool(_PLAIN_TEXT.fullmatch("".join(map(str, entry.values()))))
