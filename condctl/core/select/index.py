"""Finds a query's workloads, and a workload's queries, without a scan.

Both give candidates, which the query itself must still match.
"""

from collections.abc import Iterator
from typing import Generic, TypeVar

from msgspec import Struct

from condctl.core.model.names import ALL_NAMESPACES
from condctl.core.model.workloads import Workload
from condctl.core.select.queries import Query
from condctl.core.select.store import Store

W = TypeVar("W")

# No label key can be one of these.
_NAME, _OWNER, _RELEASE, _ANY = ":name", ":owner", ":release", ":any"


class _Axis(Struct, frozen=True):
    """A store's index function: by the value of one label, or by one of the four above."""

    spans_namespaces: bool
    by: str

    def __call__(self, workload: Workload) -> list[str]:
        if self.by == _OWNER:
            values = [*workload.owners]
        elif self.by == _RELEASE:
            values = [workload.release] if workload.release else []
        elif self.by in (_NAME, _ANY):
            values = [workload.name if self.by == _NAME else ""]
        else:
            values = [workload.labels[self.by]] if self.by in workload.labels else []
        return _qualify(values, self.spans_namespaces or self.by == _OWNER, workload.namespace)


def candidates(store: Store[Workload], query: Query) -> list[Workload]:
    axis, keys = _anchor(query)
    return [workload for key in keys for workload in store.by_index(axis, key)]


class Routes(Generic[W]):
    """Who is to be told of a change to a store's workloads."""

    def __init__(self, store: Store[Workload]) -> None:
        self._store = store
        self._watchers: dict[_Axis, dict[str, list[W]]] = {}

    def __bool__(self) -> bool:
        return bool(self._watchers)

    def __iter__(self) -> Iterator[W]:
        for by_key in self._watchers.values():
            for watchers in by_key.values():
                yield from watchers

    def add(self, query: Query, watcher: W) -> None:
        axis, keys = _anchor(query)
        for key in keys:
            self._watchers.setdefault(axis, {}).setdefault(key, []).append(watcher)

    def remove(self, query: Query, watcher: W) -> None:
        axis, keys = _anchor(query)
        by_key = self._watchers[axis]
        for key in keys:
            by_key[key].remove(watcher)
            if not by_key[key]:
                del by_key[key]
        if not by_key:
            del self._watchers[axis]
            self._store.drop_index(axis)

    def concerned(self, old: Workload | None, new: Workload | None) -> list[W]:
        found = (
            watcher
            for axis, by_key in self._watchers.items()
            for workload in filter(None, (old, new))
            for key in axis(workload)
            for watcher in by_key.get(key, ())
        )
        return list(dict.fromkeys(found))


def _anchor(query: Query) -> tuple[_Axis, list[str]]:
    # An object that is no workload may be of a kind that has no namespace.
    source = query.entry.source
    wide = query.namespace == ALL_NAMESPACES or bool(source and not source.known_resource)
    by, values = (_NAME, [query.name]) if query.name else (_OWNER, sorted(query.owners))
    if query.release:
        by, values = _RELEASE, [query.release]
    if query.selector is not None:
        equalities = [r for r in query.selector.requirements if r.operator == "in"]
        # One that was filled in from the target, or that names an instance, singles out the fewest.
        written = (query.entry.selector or query.selector).requirements
        equalities.sort(key=lambda r: (r in written, "instance" not in r.key))
        by, values = (equalities[0].key, [*equalities[0].values]) if equalities else (_ANY, [""])
    return _Axis(wide, by), _qualify(values, wide or by == _OWNER, query.namespace)


def _qualify(values: list[str], unique: bool, namespace: str) -> list[str]:
    return values if unique else [f"{namespace}/{value}" for value in values]
