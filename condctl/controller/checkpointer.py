"""Keeps each target's record in the checkpoint, after its conditions and at a bounded rate."""

import asyncio
import contextlib
import math
import time

from condctl.checkpoint import restore
from condctl.checkpoint.format import (
    DATA_KEY,
    LARGEST_PART,
    Checkpoint,
    Flaw,
    UnusablePart,
    encode_record,
    pack,
    record_name,
    trimmed,
)
from condctl.checkpoint.store import CheckpointStore
from condctl.conditions.state import Evidence
from condctl.controller.controller import Runtime
from condctl.controller.served import KeptTarget
from condctl.heartbeat.leaderelection import Leadership
from condctl.kube.errors import ApiError, Forbidden, NotFound
from condctl.kube.flowcontrol import backoff
from condctl.selection.rbac import Leases
from condctl.telemetry.logs import log
from condctl.telemetry.supervisor import LONGEST_STEP, Pulse

# The reply repeats what was sent, so the two together stay under 64 KiB a second.
BYTES_PER_SECOND = 30 * 1024
_SHORTEST_PAUSE = 0.5
_REFUSED_PAUSE = 60.0
# The first conditions wait this long at most for the checkpoint.
_LOAD_TIMEOUT = 3.0
# With the 1 s for releasing the election's Lease, SIGTERM ends the process within 2 s.
_FLUSH_TIMEOUT = 0.7
# A running clock's record is renewed after half of the process's age, within these bounds. So a
# process that is killed has recorded most of the time that it watched, however short its life.
_RENEWAL = (1.0, 30.0)


class Checkpointer:
    def __init__(self, runtime: Runtime, leases: Leases, leadership: Leadership | None) -> None:
        """With no `leadership` it only reads, as in a dry run."""
        self._client, self._metrics, self._leadership = runtime.client, runtime.metrics, leadership
        # An instance that outranks this one writes the same checkpoint.
        self.is_outranked = False
        self._store = CheckpointStore(runtime.client, leases)
        self._former: CheckpointStore | None = None
        # The checkpoints under earlier names, which go once the present one is whole.
        self._outdated: set[Leases] = set()
        # The parts that have not been written under the present name.
        self._unmoved: set[int] = set()
        self._checkpoint = Checkpoint()
        self._loading, self.is_loaded = asyncio.Lock(), not leases.checkpoint
        self._wanted = asyncio.Event()
        self._reported: set[Flaw] = set()
        self._born, self._last_size = time.monotonic(), 0

    def fall_back_on(self, leases: Leases) -> None:
        """A Lease name that has just been pinned finds its checkpoint under the derived one."""
        if leases != self._store.leases:
            self._former = CheckpointStore(self._client, leases)

    async def load(self, *, judged_before: bool) -> None:
        """A first install does not look under a former name, as its rights may not reach there."""
        async with self._loading:
            if self.is_loaded:
                return
            try:
                async with asyncio.timeout(_LOAD_TIMEOUT):
                    await self._read_parts(self._former if judged_before else None)
            except TimeoutError:
                self._report(Flaw.UNREACHABLE, "it could not be read in time")
            self.is_loaded = True

    def begin(self, tracked: KeptTarget, evidence: Evidence) -> None:
        name = _name_of(tracked)
        if flaw := restore.begin(
            tracked, tracked.history(), evidence, self._checkpoint.claim(name)
        ):
            self._checkpoint.remove(name)
            self._report(flaw, f"the record of {tracked.target.path} is not used")

    def note(self, tracked: KeptTarget, evidence: Evidence, *, running: bool) -> float:
        """Call once the target's conditions stand. Returns in how many seconds to call again."""
        if not self._store.leases.checkpoint:
            return math.inf
        now = time.monotonic()
        if tracked.changed or (tracked.renew_at is not None and tracked.renew_at <= now):
            self._put(tracked, evidence)
            tracked.renew_at = None
        if not running:
            tracked.renew_at = None
            return math.inf
        if tracked.renew_at is None:
            tracked.renew_at = now + min(max((now - self._born) / 2, _RENEWAL[0]), _RENEWAL[1])
        return tracked.renew_at - now

    def note_watched(self, tracked: KeptTarget, evidence: Evidence) -> None:
        """Record that a running clock has been watched up to now."""
        if tracked.renew_at is not None and not (tracked.changed or tracked.is_torn):
            self._put(tracked, evidence)

    def hand_over(self, tracked: KeptTarget, evidence: Evidence) -> None:
        if tracked.begun and not tracked.is_torn:
            self._put(tracked, evidence)
            self._checkpoint.leave(_name_of(tracked), time.monotonic())

    def forget(self, tracked: KeptTarget) -> None:
        if tracked.begun:
            self._checkpoint.remove(_name_of(tracked))
            self.wake()

    def move_to(self, leases: Leases) -> None:
        if leases != self._store.leases:
            self._outdated = (self._outdated | {self._store.leases}) - {leases}
            self._unmoved = set(range(self._checkpoint.count))
            self._store = CheckpointStore(self._client, leases)
            self._checkpoint.touch()
            self.wake()

    def wake(self) -> None:
        if self._checkpoint.dirty:
            self._wanted.set()

    async def run(self, pulse: Pulse) -> None:
        failures = 0
        while True:
            pulse.rest()
            await self._wanted.wait()
            self._wanted.clear()
            while self._checkpoint.dirty and self._may_write():
                pulse.expect_within(LONGEST_STEP)
                try:
                    await self._write_next()
                except (Forbidden, NotFound) as error:
                    # It tries again at a later change, so a missing right costs nothing at rest.
                    self._report(Flaw.FORBIDDEN, str(error))
                    await asyncio.sleep(_REFUSED_PAUSE)
                    break
                except ApiError as error:
                    failures += 1
                    self._report(Flaw.UNREACHABLE, str(error))
                    pause = max(backoff(failures, first=1), error.retry_after)
                else:
                    failures, pause = 0, _SHORTEST_PAUSE
                await asyncio.sleep(max(pause, self._last_size / BYTES_PER_SECOND))

    async def flush(self) -> None:
        """Write what is left, once nothing else runs."""
        with contextlib.suppress(ApiError, TimeoutError):
            async with asyncio.timeout(_FLUSH_TIMEOUT):
                while self._checkpoint.dirty and self._may_write():
                    await self._write_next()

    def _may_write(self) -> bool:
        is_leading = self._leadership is not None and self._leadership.is_leading
        return self._store.leases.checkpoint and is_leading and not self.is_outranked

    def _put(self, tracked: KeptTarget, evidence: Evidence) -> None:
        record = encode_record(tracked, evidence.moment)
        written = tracked.write_state.written
        published_at = written.latest_transition if written else 0.0
        self._checkpoint.put(_name_of(tracked), record, time.time(), not_before=published_at)
        tracked.changed = False
        self.wake()

    async def _read_parts(self, former: CheckpointStore | None) -> None:
        index = failures = 0
        while index < self._checkpoint.count:
            try:
                self._checkpoint.take_in(await self._store.read(index), time.monotonic())
            except UnusablePart as error:
                is_absent = index == 0 and error.flaw is Flaw.MISSING
                if (
                    is_absent
                    and former
                    and await former.read_into(self._checkpoint, time.monotonic())
                ):
                    self._checkpoint.touch()
                    return
                self._report(error.flaw, str(error))
            except Forbidden as error:
                self._report(Flaw.FORBIDDEN, str(error))
            except ApiError as error:
                failures += 1
                await asyncio.sleep(max(backoff(failures), error.retry_after))
                continue
            index += 1

    async def _write_next(self) -> None:
        index, self._last_size = self._checkpoint.next_dirty(), 0
        try:
            part = self._checkpoint.part(index, time.monotonic())
            # Compressing a full part takes some 20 ms, which must not hold up a status write.
            while len((packed := await asyncio.to_thread(pack, part))[DATA_KEY]) > LARGEST_PART:
                if self._checkpoint.spread():
                    return
                self._report(Flaw.FULL, "the records that changed longest ago are left out")
                part = trimmed(part)
            self._last_size = len(packed[DATA_KEY])
            await (store := self._store).write(index, packed)
        except BaseException:
            self._checkpoint.mark(index)
            raise
        self._reported -= {Flaw.FORBIDDEN, Flaw.UNREACHABLE}
        self._metrics.checkpoint_bytes.inc(self._last_size)
        if store is self._store:
            self._unmoved.discard(index)
        await self._remove_outdated()

    async def _remove_outdated(self) -> None:
        while self._outdated and not self._unmoved:
            store = CheckpointStore(self._client, self._outdated.pop())
            try:
                for index in range(self._checkpoint.count):
                    with contextlib.suppress(NotFound):
                        await store.remove(index)
            except ApiError as error:
                log.warning(
                    "cannot delete the checkpoint of the former rules",
                    lease=f"{store.leases.namespace}/{store.name(index)}",
                    error=str(error),
                )

    def _report(self, flaw: Flaw, detail: str) -> None:
        if flaw in self._reported:
            return
        self._reported.add(flaw)
        self._metrics.checkpoint_problems.labels(flaw.value).inc()
        # Every first start lacks a checkpoint, so that is no warning.
        (log.info if flaw is Flaw.MISSING else log.warning)(
            "checkpoint not in use; a restart is judged by the published conditions",
            problem=flaw.value,
            lease=f"{self._store.leases.namespace}/{self._store.name(0)}",
            detail=detail,
        )


def _name_of(tracked: KeptTarget) -> str:
    return record_name(tracked.target, tracked.rule.prefix)
