"""A workload's memory as a checkpoint holds it.

These structs are a stored format. They are encoded as arrays, so a field may be added at the end,
with a default, but never moved or removed.
"""

import zlib

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from condctl.core.kinds.replicated.memory import Loss, Memory, Origin
from condctl.core.kinds.replicated.replicas import Replicas, Report
from condctl.core.kinds.replicated.rollout import SETTLED, Phase, Rollout
from condctl.core.model.clocks import Clock, SavedClock


class _Saved(Struct, frozen=True, array_like=True, omit_defaults=True, gc=False):
    pass


class SavedRollout(_Saved, frozen=True):
    phase: Phase
    clock: SavedClock | None
    witnessed: bool
    updated: int
    readiness: int
    old: int
    leftover: tuple[Report, str] | None


class SavedLoss(_Saved, frozen=True):
    clock: SavedClock
    had: int
    left: int
    recovery: SavedClock | None
    origin: Origin
    # Milliseconds from when it was saved.
    excused_for: int | None


class SavedMemory(_Saved, frozen=True):
    template: int
    # These two are short checksums. 0 means that the controller had not yet said.
    revision: int
    completion: int
    desired: int
    reached: int
    partition: int = 0
    shrinking: bool = False
    rollout: SavedRollout | None = None
    loss: SavedLoss | None = None
    growth: SavedClock | None = None
    failure: SavedClock | None = None
    causes: str = ""


encode = msgspec.msgpack.Encoder().encode
decode = msgspec.msgpack.Decoder(SavedMemory).decode


def checksum(text: str) -> int:
    return zlib.crc32(text.encode()) % 0xFFFF + 1 if text else 0


def to_saved(memory: Memory, now: float) -> SavedMemory:
    def clock(running: Clock | None) -> SavedClock | None:
        return SavedClock.of(running, now) if running else None

    workload, rollout, loss = memory.workload, memory.rollout, memory.loss
    # Until the controller has seen a new template, the revision is that of the one before.
    outrun = rollout.witnessed and not workload.observed
    return SavedMemory(
        template=workload.template,
        revision=0 if outrun else checksum(workload.revision),
        completion=checksum(workload.completion),
        desired=workload.desired,
        reached=memory.reached,
        partition=workload.partition,
        shrinking=memory.shrinking,
        rollout=None
        if rollout.phase is Phase.SETTLED
        else SavedRollout(
            rollout.phase,
            clock(rollout.clock),
            rollout.witnessed,
            rollout.updated,
            rollout.readiness,
            rollout.old,
            rollout.leftover,
        ),
        loss=None
        if loss is None
        else SavedLoss(
            SavedClock.of(loss.clock, now),
            loss.had,
            loss.left,
            clock(loss.recovery),
            loss.origin,
            None if loss.excused_until is None else round((loss.excused_until - now) * 1000),
        ),
        growth=clock(memory.growth),
        failure=clock(memory.failure),
        causes=memory.causes,
    )


def from_saved(saved: SavedMemory, workload: Replicas, now: float) -> Memory:
    """The memory as it was. What was not saved of the workload is taken from it as it is now."""

    def clock(stopped: SavedClock | None) -> Clock | None:
        return stopped.resumed(now) if stopped else None

    rollout, loss = saved.rollout, saved.loss
    return Memory(
        replace(workload, desired=saved.desired, partition=saved.partition),
        reached=saved.reached,
        shrinking=saved.shrinking,
        rollout=SETTLED
        if rollout is None
        else Rollout(
            rollout.phase,
            clock(rollout.clock),
            witnessed=rollout.witnessed,
            updated=rollout.updated,
            readiness=rollout.readiness,
            old=rollout.old,
            leftover=rollout.leftover,
        ),
        loss=None
        if loss is None
        else Loss(
            loss.clock.resumed(now),
            loss.had,
            loss.left,
            clock(loss.recovery),
            loss.origin,
            None if loss.excused_for is None else now + loss.excused_for / 1000,
        ),
        growth=clock(saved.growth),
        failure=clock(saved.failure),
        causes=saved.causes,
    )
