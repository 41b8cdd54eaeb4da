"""Finds a query's workloads, and a workload's queries, without a scan."""

from collections.abc import Iterable, Iterator
from typing import Generic, TypeVar

from condctl.core.model.names import ALL_NAMESPACES
from condctl.core.model.workloads import Workload
from condctl.core.select.queries import Query

W = TypeVar("W")
# Whether it spans namespaces, and a label key or one of these, which no label key can be.
Axis = tuple[bool, str]
_NAME, _OWNER, _RELEASE, _ANY = ":name", ":owner", ":release", ":any"


class _Table(Generic[W]):
    def __init__(self) -> None:
        # Lists, because nearly all hold one item, and a set is three times the size.
        self.uids: dict[str, list[str]] = {}
        self.watchers: dict[str, list[W]] = {}


class Index(Generic[W]):
    """Gives candidates, which the query itself must still match."""

    def __init__(self) -> None:
        self._tables: dict[Axis, _Table[W]] = {}

    def __bool__(self) -> bool:
        return bool(self._tables)

    def watch(self, query: Query, watcher: W, cached: Iterable[Workload]) -> list[str]:
        """Register the query, and return the uids of the workloads that it may match."""
        axis, tokens = _anchor(query)
        if axis not in self._tables:
            self._tables[axis] = _Table()
            for workload in cached:
                self._file(axis, workload)
        table = self._tables[axis]
        for token in tokens:
            table.watchers.setdefault(token, []).append(watcher)
        return [uid for token in tokens for uid in table.uids.get(token, ())]

    def unwatch(self, query: Query, watcher: W) -> None:
        axis, tokens = _anchor(query)
        for token in tokens:
            _remove(self._tables[axis].watchers, token, watcher)
        if not self._tables[axis].watchers:
            del self._tables[axis]

    def update(self, old: Workload | None, new: Workload | None) -> dict[W, None]:
        """File the change, and return those who may care about it."""
        moved = (
            not (old and new)
            or old.labels != new.labels
            or old.owners != new.owners
            or old.release != new.release
        )
        watchers: dict[W, None] = {}
        for axis, table in self._tables.items():
            if old and moved:
                for token in _tokens(axis, old):
                    _remove(table.uids, token, old.uid)
                    watchers.update(dict.fromkeys(table.watchers.get(token, ())))
            if new:
                if moved:
                    self._file(axis, new)
                for token in _tokens(axis, new):
                    watchers.update(dict.fromkeys(table.watchers.get(token, ())))
        return watchers

    def watchers(self) -> Iterator[W]:
        for table in self._tables.values():
            for watchers in table.watchers.values():
                yield from watchers

    def _file(self, axis: Axis, workload: Workload) -> None:
        for token in _tokens(axis, workload):
            self._tables[axis].uids.setdefault(token, []).append(workload.uid)


def _anchor(query: Query) -> tuple[Axis, list[str]]:
    # An object that is no workload may be of a kind that has no namespace.
    source = query.entry.source
    wide = query.namespace == ALL_NAMESPACES or bool(source and not source.known_resource)
    by, values = (_NAME, [query.name]) if query.name else (_OWNER, [*query.owners])
    if query.release:
        by, values = _RELEASE, [query.release]
    if query.selector is not None:
        equalities = [r for r in query.selector.requirements if r.operator == "in"]
        # One that was filled in from the target, or that names an instance, singles out the fewest.
        written = (query.entry.selector or query.selector).requirements
        equalities.sort(key=lambda r: (r in written, "instance" not in r.key))
        by, values = (equalities[0].key, [*equalities[0].values]) if equalities else (_ANY, [""])
    return (wide, by), _qualify(values, wide or by == _OWNER, query.namespace)


def _tokens(axis: Axis, workload: Workload) -> list[str]:
    wide, by = axis
    if by == _OWNER:
        values = [*workload.owners]
    elif by == _RELEASE:
        values = [workload.release] * bool(workload.release)
    elif by in (_NAME, _ANY):
        values = [workload.name if by == _NAME else ""]
    else:
        values = [workload.labels[by]] if by in workload.labels else []
    return _qualify(values, wide or by == _OWNER, workload.namespace)


def _qualify(values: list[str], unique: bool, namespace: str) -> list[str]:
    return values if unique else [f"{namespace}/{value}" for value in values]


def _remove(lists: dict[str, list[W]], token: str, item: W) -> None:
    lists[token].remove(item)
    if not lists[token]:
        del lists[token]
