"""A workload's memory as a checkpoint holds it.

These structs are a stored format. They are encoded as arrays, so a field may be added at the end,
with a default, but never moved or removed. Times are milliseconds from when it was saved.
"""

import zlib

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from condctl.core.kinds.replicated.memory import Loss, Memory, Origin
from condctl.core.kinds.replicated.replicas import Replicas, Report
from condctl.core.kinds.replicated.rollout import SETTLED, Marks, Phase, Rollout
from condctl.core.model.clocks import Clock, SavedClock
from condctl.core.model.text import shorten


class _Saved(Struct, frozen=True, array_like=True, omit_defaults=True, gc=False):
    pass


class SavedRollout(_Saved, frozen=True):
    phase: Phase
    clock: SavedClock | None
    witnessed: bool
    marks: Marks
    leftover: tuple[Report, str] | None
    spent: int = 0
    resized: bool = False
    joined: int = 0
    replaced_at: int | None = None


class SavedLoss(_Saved, frozen=True):
    clock: SavedClock
    had: int
    left: int
    recovery: SavedClock | None
    origin: Origin
    excused_until: int | None = None
    looping_until: int | None = None
    allowance: int | None = None
    evicted: bool = False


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
    failing: str = ""
    refusal: str = ""
    misscheduled: int = 0
    stranded: int = 0
    former_version: str = ""


encode = msgspec.msgpack.Encoder().encode
decode = msgspec.msgpack.Decoder(SavedMemory).decode


def checksum(text: str) -> int:
    return zlib.crc32(text.encode()) % 0xFFFF + 1 if text else 0


def to_saved(memory: Memory, now: float) -> SavedMemory:
    def clock(running: Clock | None) -> SavedClock | None:
        return SavedClock.of(running, now) if running else None

    def offset(moment: float | None) -> int | None:
        return None if moment is None else round((moment - now) * 1000)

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
            rollout.marks,
            rollout.leftover,
            round(rollout.spent * 1000),
            rollout.resized,
            rollout.joined,
            offset(rollout.replaced_at),
        ),
        loss=None
        if loss is None
        else SavedLoss(
            SavedClock.of(loss.clock, now),
            loss.had,
            loss.left,
            clock(loss.recovery),
            loss.origin,
            offset(loss.excused_until),
            offset(loss.looping_until),
            loss.allowance,
            loss.evicted,
        ),
        growth=clock(memory.growth),
        failure=clock(memory.failure),
        causes=memory.causes,
        failing=memory.failing,
        refusal=shorten(memory.refusal, 500),
        misscheduled=workload.misscheduled,
        stranded=memory.stranded,
        former_version=memory.former_version if rollout.active else "",
    )


def from_saved(saved: SavedMemory, workload: Replicas, now: float) -> Memory:
    """The memory as it was. What was not saved of the workload is taken from it as it is now."""

    def clock(stopped: SavedClock | None) -> Clock | None:
        return stopped.resumed(now) if stopped else None

    def time(offset: int | None) -> float | None:
        return None if offset is None else now + offset / 1000

    rollout, loss = saved.rollout, saved.loss
    return Memory(
        replace(
            workload,
            desired=saved.desired,
            partition=saved.partition,
            misscheduled=saved.misscheduled,
        ),
        reached=saved.reached,
        shrinking=saved.shrinking,
        rollout=SETTLED
        if rollout is None
        else Rollout(
            rollout.phase,
            clock(rollout.clock),
            witnessed=rollout.witnessed,
            marks=rollout.marks,
            spent=rollout.spent / 1000,
            resized=rollout.resized,
            joined=rollout.joined,
            replaced_at=time(rollout.replaced_at),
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
            time(loss.excused_until),
            time(loss.looping_until),
            loss.allowance,
            loss.evicted,
        ),
        growth=clock(saved.growth),
        failure=clock(saved.failure),
        causes=saved.causes,
        failing=saved.failing,
        refusal=saved.refusal,
        stranded=saved.stranded,
        former_version=saved.former_version,
    )
