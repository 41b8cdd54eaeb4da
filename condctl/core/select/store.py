"""Objects by their uid, with indexes that change only together with them."""

from collections.abc import Callable, Hashable, Sequence
from typing import Generic, Protocol, TypeVar


class Identified(Protocol):
    @property
    def uid(self) -> str: ...


T = TypeVar("T", bound=Identified)
# It gives the keys that an object is filed under.
IndexFunc = Callable[[T], Sequence[Hashable]]


class Store(Generic[T]):
    """An index is built when it is first asked for, and is kept current from then on."""

    def __init__(self) -> None:
        self.items: dict[str, T] = {}
        # The uids are in lists, because nearly all hold one, and a set is three times the size.
        self._indexes: dict[IndexFunc[T], dict[Hashable, list[str]]] = {}

    def by_index(self, index: IndexFunc[T], key: Hashable) -> list[T]:
        if index not in self._indexes:
            built: dict[Hashable, list[str]] = {}
            for item in self.items.values():
                for own in index(item):
                    built.setdefault(own, []).append(item.uid)
            self._indexes[index] = built
        return [self.items[uid] for uid in self._indexes[index].get(key, ())]

    def drop_index(self, index: IndexFunc[T]) -> None:
        self._indexes.pop(index, None)

    def replace(self, items: dict[str, T]) -> None:
        self.items, self._indexes = items, {}

    def put(self, item: T) -> None:
        self._refile(item.uid, self.items.get(item.uid), item)
        self.items[item.uid] = item

    def delete(self, uid: str) -> T | None:
        self._refile(uid, self.items.get(uid), None)
        return self.items.pop(uid, None)

    def _refile(self, uid: str, old: T | None, new: T | None) -> None:
        for index, filed in self._indexes.items():
            before, after = index(old) if old else (), index(new) if new else ()
            if before == after:
                continue
            for key in before:
                filed[key].remove(uid)
                if not filed[key]:
                    del filed[key]
            for key in after:
                filed.setdefault(key, []).append(uid)
