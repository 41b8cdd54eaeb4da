"""The checkpoint as a whole: each target's record, and the parts that they are stored in."""

import base64
import zlib
from collections.abc import Mapping

import msgspec
from msgspec import Struct

from condctl.core.judge.recall import Flaw
from condctl.core.model.errors import CondctlError
from condctl.core.select.rights import CHECKPOINT_PARTS

FORMAT = 1
FORMAT_KEY, DATA_KEY = "condctl.io/checkpoint-format", "condctl.io/checkpoint"
# The API server allows 256 KiB for all of an object's annotations.
LARGEST_PART = 240 * 1024
_LARGEST_UNPACKED = 16 * 2**20
# A record whose target has not turned up in this long after a start or a reload is given up.
_UNCLAIMED_FOR = 600.0
# Another node may have stamped a transition by a clock that is a little ahead.
_TOLERANCE = 60.0

# When a record was made, in milliseconds since the epoch, and the record.
Records = dict[bytes, tuple[int, bytes]]


class UnusablePart(CondctlError):
    def __init__(self, flaw: Flaw, message: str) -> None:
        super().__init__(message)
        self.flaw = flaw


class Part(Struct, frozen=True, array_like=True):
    """What one Lease holds. This is a stored format."""

    # How many parts the checkpoint has.
    count: int
    records: Records


def pack(part: Part) -> dict[str, str]:
    data = base64.b64encode(zlib.compress(msgspec.msgpack.encode(part)))
    return {FORMAT_KEY: str(FORMAT), DATA_KEY: data.decode()}


def unpack(annotations: Mapping[str, str]) -> Part:
    version = annotations.get(FORMAT_KEY, "")
    if version.isascii() and version.isdigit() and int(version[:9]) > FORMAT:
        raise UnusablePart(Flaw.TOO_NEW, f"it has format {version[:9]}, of a newer release")
    try:
        inflater = zlib.decompressobj()
        data = inflater.decompress(base64.b64decode(annotations[DATA_KEY]), _LARGEST_UNPACKED)
        part = msgspec.msgpack.decode(data, type=Part)
        if version == str(FORMAT) and inflater.eof and 1 <= part.count <= CHECKPOINT_PARTS:
            return part
    except (KeyError, RecursionError, ValueError, zlib.error):
        pass
    raise UnusablePart(Flaw.DAMAGED, "its annotations cannot be decoded")


class Ledger:
    def __init__(self) -> None:
        self.count = 1
        # The parts that differ from what is stored, longest waiting first.
        self.dirty: dict[int, None] = {}
        self._records: Records = {}
        # The records that no target is using, and since when.
        self._unclaimed: dict[bytes, float] = {}

    def take_in(self, part: Part, now: float) -> None:
        self.count = max(self.count, part.count)
        for key, record in part.records.items():
            if key and record[0] > self._records.get(key, (0,))[0]:
                self._records[key], self._unclaimed[key] = record, now

    def claim(self, key: bytes) -> tuple[float, bytes] | None:
        """The record that an earlier process or rule left for a target, and its time."""
        if self._unclaimed.pop(key, None) is None:
            return None
        if not self._unclaimed:
            self._unclaimed = {}  # An emptied dict keeps its size.
        milliseconds, record = self._records[key]
        return milliseconds / 1000, record

    def put(self, key: bytes, record: bytes, wall: float, not_before: float = 0.0) -> None:
        """A record that is the same is stored again only if it dates from before `not_before`."""
        milliseconds, stored = self._records.get(key, (0, b""))
        self._unclaimed.pop(key, None)
        if not record:
            self.remove(key)
        elif stored != record or milliseconds / 1000 < not_before - _TOLERANCE:
            self._records[key] = (round(wall * 1000), record)
            self.mark(key[0] % self.count)

    def remove(self, key: bytes) -> None:
        self._unclaimed.pop(key, None)
        if self._records.pop(key, None):
            self.mark(key[0] % self.count)

    def leave(self, key: bytes, now: float) -> None:
        """Keep a record for whichever rule takes over its target."""
        if key in self._records:
            self._unclaimed[key] = now

    def part(self, index: int, now: float) -> Part:
        for key in [key for key, since in self._unclaimed.items() if now - since > _UNCLAIMED_FOR]:
            self.remove(key)
        own = {key: record for key, record in self._records.items() if key[0] % self.count == index}
        return Part(self.count, own)

    def spread(self) -> bool:
        """Use more parts, if there are any left."""
        if self.count >= CHECKPOINT_PARTS:
            return False
        self.count = min(2 * self.count, CHECKPOINT_PARTS)
        self.touch()
        return True

    def mark(self, index: int) -> None:
        self.dirty[index] = None

    def touch(self) -> None:
        """The first part tells a reader how many there are, so it is written last."""
        self.dirty = dict.fromkeys(reversed(range(self.count)))

    def next_dirty(self) -> int:
        index = next(iter(self.dirty))
        del self.dirty[index]
        return index


def trimmed(part: Part) -> Part:
    """A part without the third of its records that have been unchanged for longest."""
    newest = sorted(part.records.items(), key=lambda item: item[1][0], reverse=True)
    return Part(part.count, dict(newest[: len(newest) * 2 // 3]))
