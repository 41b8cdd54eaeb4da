"""Lets one query stand for all that differ from it only in which workloads they pick."""

from collections.abc import Hashable

from msgspec.structs import replace

from condctl.core.select.queries import Query


class StandIns:
    """A query and its stand-in read the same watch, and judge by the same policy."""

    def __init__(self, queries: tuple[Query, ...]) -> None:
        first: dict[Hashable, Query] = {}
        self._by_id = {id(query): first.setdefault(_manner(query), query) for query in queries}
        self.distinct = tuple(first.values())

    def of(self, queries: tuple[Query, ...]) -> tuple[Query, ...]:
        return tuple([self._by_id[id(query)] for query in queries])


def _manner(query: Query) -> Hashable:
    # Each pool has sums of its own.
    if query.entry.pool:
        return query
    entry = replace(query.entry, name="", selector=None, version_name="")
    return entry, query.kind, query.namespace, query.release
