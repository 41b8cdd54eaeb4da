"""One target's record in the checkpoint. This is a stored format."""

import zlib
from collections.abc import Callable

import msgspec
from msgspec import Raw, Struct
from msgspec.structs import replace

from condctl.core.judge.result import THE_TARGET
from condctl.core.judge.tracker import Tracker
from condctl.core.judge.whole import Roster
from condctl.core.model.clocks import Moment, SavedClock
from condctl.core.select.queries import Query


class TargetRecord(Struct, frozen=True, array_like=True, omit_defaults=True):
    # By `workload_key`. Each is in its own kind's format.
    workloads: dict[int, Raw]
    # By `query_key`.
    missing: dict[int, SavedClock] = {}
    gap: SavedClock | None = None
    # By `workload_key`, which is 0 for the target itself: a generation, and its clock.
    spec_lags: dict[int, tuple[int, SavedClock]] = {}
    timers: dict[int, SavedClock] = {}
    # By `query_key`.
    established_pools: tuple[int, ...] = ()
    roster: Roster | None = None
    # The reasons of Progressing and Degraded that it accounts for. Format 1 did not have them.
    reasons: dict[str, str] | None = None


_encode = msgspec.msgpack.Encoder().encode
decode_record = msgspec.msgpack.Decoder(TargetRecord).decode


def record_name(tracker: Tracker) -> str:
    return f"{tracker.target.uid}/{tracker.rule.prefix}"


# Checksums stand in for names, which keeps a record to about 20 bytes once it is compressed.
def workload_key(uid: str) -> int:
    return zlib.crc32(uid.encode())


def query_key(query: Query) -> int:
    return zlib.crc32(query.label("").encode())


def encode_record(tracker: Tracker, moment: Callable[[Query | None], Moment]) -> bytes:
    """Empty if there is nothing to remember."""
    workloads = {
        workload_key(uid): Raw(link.kind.save(link.memory, moment(link.query).now))
        for uid, link in sorted(tracker.links.items())
    }
    missing = {
        query_key(query): SavedClock.of(clock, moment(query).now)
        for query, clock in tracker.missing.items()
    }
    lags = {
        workload_key(subject): (
            lag.generation,
            SavedClock.of(lag.clock, moment(link.query if link else None).now),
        )
        for subject, lag in (tracker.spec_lags or {}).items()
        if (link := tracker.links.get(subject)) or subject == THE_TARGET
    }
    gap = SavedClock.of(tracker.gap, moment(None).now) if tracker.gap else None
    record = TargetRecord(workloads, missing, gap, lags)
    if whole := tracker.whole:
        timers = {key: SavedClock.of(c, moment(None).now) for key, c in whole.timers.items()}
        pools = tuple(sorted(whole.established))
        record = replace(record, timers=timers, established_pools=pools, roster=whole.roster)
    if record == TargetRecord({}):
        return b""
    return _encode(replace(record, reasons=dict(tracker.reasons or {})))
