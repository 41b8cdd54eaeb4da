"""An informer's records, and the handler that is told of each change to them."""

from collections.abc import Callable, Iterable
from typing import Generic, TypeVar

import msgspec
from msgspec import Raw

from condctl.core.model.metadata import Wire
from condctl.core.model.nesting import LEFT_OUT, at_any_depth
from condctl.core.select.store import Identified, Store
from condctl.kube.client import readable_reply
from condctl.kube.errors import error_for

T = TypeVar("T", bound=Identified)


class _Meta(Wire):
    uid: str = ""
    namespace: str = ""
    name: str = ""
    resource_version: str = ""


class _Head(Wire):
    metadata: _Meta


class _Event(Wire):
    type: str
    object: Raw


_decode_event = msgspec.json.Decoder(_Event).decode
_decode_head = msgspec.json.Decoder(_Head).decode


def _head(data: bytes | Raw) -> _Meta:
    with readable_reply():
        return at_any_depth(_decode_head, data).metadata


class Cache(Generic[T]):
    def __init__(
        self,
        read: Callable[[bytes | Raw], T],
        changed: Callable[[T | None, T | None], None],
        skipped: Callable[[str, str], None],
    ) -> None:
        """`skipped` is given an object's path, and what could not be read of it."""
        self.store: Store[T] = Store()
        # The resourceVersion to watch from. Empty: it takes a list first.
        self.version = ""
        self._read, self._changed, self._skipped = read, changed, skipped
        # The record that the handler still has, for each change that it has not yet taken.
        self._owed: dict[str, T | None] = {}

    def records(self, page: Iterable[Raw]) -> dict[str, T]:
        found = {}
        for record in filter(None, map(self._record, page)):
            known = self.store.items.get(record.uid)
            # Sharing what has not changed keeps a relist from doubling the memory.
            found[record.uid] = known if known and known == record else record
        return found

    def replace(self, listed: dict[str, T]) -> None:
        # The store is whole before the handler hears of anything, because the handler reads it.
        before = self.store.items
        self.store.replace(listed)
        gone = {uid: before[uid] for uid in before.keys() - listed.keys()}
        new = {uid: before.get(uid) for uid in listed if before.get(uid) is not listed[uid]}
        self._owed = gone | new | self._owed
        for uid in list(self._owed):
            self._tell(uid)
        self._owed = {}  # An emptied dict keeps its size.

    def apply(self, line: bytes) -> None:
        """Take in one line of a watch. If that fails, `version` stays as it was."""
        with readable_reply():
            event = at_any_depth(_decode_event, line)
        if event.type == "ERROR":
            raise error_for(0, bytes(event.object))
        meta = _head(event.object)
        if event.type == "DELETED":
            if old := self.store.delete(meta.uid):
                self._owed[meta.uid] = old
                self._tell(meta.uid)
        elif event.type != "BOOKMARK":
            self._put(self._record(event.object))
        self.version = meta.resource_version or self.version

    def _put(self, new: T | None) -> None:
        if new and new != (old := self.store.items.get(new.uid)):
            self.store.put(new)
            self._owed[new.uid] = old
            self._tell(new.uid)

    def _tell(self, uid: str) -> None:
        """If the handler fails, the change stays owed, and the next list brings it again."""
        old, new = self._owed[uid], self.store.items.get(uid)
        if old or new:
            self._changed(old, new)
        del self._owed[uid]

    def _record(self, raw: Raw) -> T | None:
        try:
            record = at_any_depth(self._read, raw)
        except Exception as error:  # One bad object must not stop the others.
            # Unreadable is not the same as missing.
            return self.store.items.get(self._skip(raw, f"all of it: {error}"))
        if LEFT_OUT in bytes(raw):
            self._skip(raw, "a part that is nested too deeply")
        return record

    def _skip(self, raw: Raw, what: str) -> str:
        meta = _head(raw)
        self._skipped(f"{meta.namespace}/{meta.name}".lstrip("/"), what)
        return meta.uid
