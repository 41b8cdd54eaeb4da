"""The objects of one look, indexed so that judging many targets does not scan them for each."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from condctl.core.model.workloads import Workload
from condctl.core.select.index import candidates
from condctl.core.select.queries import Query
from condctl.core.select.store import Store


class Catalogue:
    def __init__(self, things: Iterable[Workload] = ()) -> None:
        self._stores: dict[object, Store[Workload]] = defaultdict(Store)
        # What is found keeps the order of a file.
        self._positions: dict[str, int] = {}
        self.add(things)

    def add(self, things: Iterable[Workload]) -> None:
        for thing in things:
            self._positions.setdefault(thing.uid, len(self._positions))
            self._stores[thing.source].put(thing)

    def __iter__(self) -> Iterator[Workload]:
        """It yields the workloads, without the objects that are only needed or in between."""
        return iter(self._stores[None].items.values())

    def owned_by(self, uid: str) -> list[Workload]:
        return self._stores[None].by_index(_owners_of, uid)

    def candidates(self, queries: Iterable[Query]) -> list[Workload]:
        found = {
            (thing.source, thing.uid): thing
            for query in queries
            for thing in candidates(self._stores[query.entry.source], query)
        }
        return sorted(found.values(), key=lambda thing: self._positions[thing.uid])


def _owners_of(workload: Workload) -> tuple[str, ...]:
    return workload.owners
