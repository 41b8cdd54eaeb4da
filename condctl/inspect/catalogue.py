"""The objects of one look, indexed so that judging many targets does not scan them for each."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from condctl.core.model.workloads import Workload
from condctl.core.select.index import Index
from condctl.core.select.queries import Query


class Catalogue:
    def __init__(self, things: Iterable[Workload] = ()) -> None:
        # Each object has its position, so that what is found keeps the order of a file.
        self._things: dict[object, dict[str, tuple[int, Workload]]] = defaultdict(dict)
        self._indexes: dict[object, Index[None]] = defaultdict(Index)
        self._by_owner: dict[str, list[Workload]] = defaultdict(list)
        self._count = 0
        self.add(things)

    def add(self, things: Iterable[Workload]) -> None:
        for thing in things:
            self._count += 1
            self._things[thing.source][thing.uid] = self._count, thing
            self._indexes.pop(thing.source, None)
            if thing.source is None:
                for owner in thing.owners:
                    self._by_owner[owner].append(thing)

    def __iter__(self) -> Iterator[Workload]:
        """It yields the workloads, without the objects that are only needed or in between."""
        return (workload for _, workload in self._things[None].values())

    def owned_by(self, uid: str) -> list[Workload]:
        return self._by_owner.get(uid, [])

    def candidates(self, queries: Iterable[Query]) -> list[Workload]:
        found: dict[int, Workload] = {}
        for query in queries:
            things, index = self._things[query.entry.source], self._indexes[query.entry.source]
            uids = index.watch(query, None, (thing for _, thing in things.values()))
            found.update(things[uid] for uid in uids)
        return [found[position] for position in sorted(found)]
