"""What a rollout changes in the pod template. Only images are given by value."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any

from condctl.core.model.nesting import dig

_MOST = 12
_FREE_KEYS = ("labels", "annotations", "nodeSelector")
_DEPLOYMENT_REVISION = "deployment.kubernetes.io/revision"
Json = dict[str, Any]


def changes(template: Any, revisions: Sequence[Json], serving: Collection[str]) -> list[str]:
    """Compare with the revision that ready pods still run, or else with the latest other one.

    `revisions` are ReplicaSets or ControllerRevisions, and `serving` the ready pods' revisions.
    """

    def rank(revision: Json) -> tuple[bool, int, str]:
        name = str(dig(revision, "metadata", "name"))
        number = str(
            revision.get("revision")
            or dig(revision, "metadata", "annotations", _DEPLOYMENT_REVISION)
        )
        is_serving = any(label and name.endswith(label) for label in serving)
        return is_serving, int(number) if number.isdecimal() and len(number) < 19 else 0, name

    for revision in sorted(revisions, key=rank, reverse=True):
        before = dig(revision.get("data") or revision, "spec", "template")
        if found := list(_differences(before, template, "")) if before else []:
            found.sort(key=lambda line: ".image: " not in line)
            more = len(found) - _MOST
            return [*found[:_MOST], f"and {more} more"] if more > 1 else found
    return []


def owner_uids(revision: Json) -> set[str]:
    owners = dig(revision, "metadata", "ownerReferences")
    return {str(dig(owner, "uid")) for owner in owners} if isinstance(owners, list) else set()


def _differences(before: Any, after: Any, path: str) -> Iterator[str]:
    # The server's own additions to a revision, and how it prints an empty field, are no change.
    empty: tuple[object, ...] = (None, {}, [])
    if before == after or (before in empty and after in empty):
        return
    if path in ("$patch", "metadata.labels[pod-template-hash]"):
        return
    old, new = _members(before, path), _members(after, path)
    # A whole probe or container that comes or goes is one change. A list's entries are each one.
    is_named = isinstance(before or after, list) or path.endswith(("metadata", *_FREE_KEYS))
    is_entry = (before in empty or after in empty) and not is_named
    if old is not None and new is not None and not is_entry and ".env[" not in path:
        below = [
            line
            for key in old | new
            for line in _differences(old.get(key), new.get(key), f"{path}{key}".lstrip("."))
        ]
        yield from below or [f"{_short(path)} reordered"] * isinstance(after, list)
    elif before in empty or after in empty:
        yield f"{_short(path)} {'added' if before in empty else 'removed'}"
    elif path.endswith("].image") and "ontainers[" in path:
        yield f"{_short(path)}: {before} -> {after}"
    else:
        yield f"{_short(path)} changed"


def _members(value: Any, path: str) -> dict[str, Any] | None:
    """The parts of a mapping, or of a list whose items have names, by how a path goes on."""
    if value is None:
        return {}
    if isinstance(value, dict):
        free = path.endswith(_FREE_KEYS)
        return {f"[{key}]" if free else f".{key}": item for key, item in value.items()}
    if isinstance(value, list) and all(dig(item, "name") for item in value):
        named = {f"[{item['name']}]": item for item in value}
        return named if len(named) == len(value) else None
    return None


def _short(path: str) -> str:
    return path.removeprefix("spec.")
