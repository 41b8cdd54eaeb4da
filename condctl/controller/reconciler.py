"""The reconciler of `run`: it hands each result to the status updater, and then the checkpoint."""

import math
import time

from msgspec.structs import replace

from condctl.cache.source import Event
from condctl.checkpoint import restore
from condctl.conditions.state import Result
from condctl.controller.checkpointer import Checkpointer
from condctl.controller.controller import Controller, Requeue
from condctl.controller.heartbeat import Heartbeat
from condctl.controller.recorder import Clashed, Complained, Recorder, Removed, Superseded
from condctl.controller.rules import ServedRules
from condctl.controller.served import KeptTarget, Phase, Trigger
from condctl.controller.updater import StatusUpdater
from condctl.heartbeat.leaderelection import Leadership
from condctl.model.conditions import TRUE
from condctl.telemetry.logs import is_debugging, log
from condctl.workloads.related import Purpose

_FIRST_WORD = 2.0
# An evaluation takes time for each object. A pause in step with that keeps a stream of events under
# one large target from taking the whole process, however many workloads it has.
_REST_FOR_EACH, _LONGEST_REST = 0.0005, 1.0


class StatusReconciler:
    def __init__(
        self,
        controller: Controller[KeptTarget],
        rules: ServedRules,
        updater: StatusUpdater,
        recorder: Recorder,
        checkpointer: Checkpointer,
        heartbeat: Heartbeat,
        leadership: Leadership,
    ) -> None:
        self._controller, self._rules, self._updater = controller, rules, updater
        self._recorder, self._checkpointer = recorder, checkpointer
        self._heartbeat, self._leadership = heartbeat, leadership

    def handle(self, event: Event) -> None:
        self._rules.handle(event)

    async def prepare(self) -> None:
        # These wait only after a start, or a change of rules or role, and for seconds at most.
        if not self._checkpointer.is_loaded:
            targets = self._controller.targets.values()
            await self._checkpointer.load(
                judged_before=any(t.history().published_at for t in targets)
            )
        await self._heartbeat.claim()

    async def reconcile(self, tracked: KeptTarget) -> Requeue:
        controller, write_state = self._controller, tracked.write_state
        if other := tracked.served.clashing_rule(tracked.target):
            self._recorder.record(tracked, Clashed(tracked.rule.shared_types(other)[0]))
            write_state.fire(Trigger.STAND_BY)
            return Requeue()
        if (wait := controller.seconds_until_judgeable(tracked)) > 0:
            log.debug("not judged, because a source that it needs is not synced")
            return Requeue(wait)
        now, was_urgent = time.monotonic(), tracked.is_urgent
        if now < tracked.rests_until and not was_urgent:
            return Requeue(tracked.rests_until - now)
        is_writer = self._take_role(tracked)
        if (result := controller.evaluate(tracked)) is None:
            tracked.is_urgent |= was_urgent
            return Requeue()
        if is_debugging():
            _log_result(tracked, result, is_writer)
        for workload in tracked.state.removed if is_writer else ():
            self._recorder.record(tracked, Removed(workload))
        tracked.state.removed = ()
        requeue = await self._publish(tracked, result) if is_writer else Requeue(is_settled=True)
        others = len(tracked.state.workloads) + len(tracked.state.needs) - 1
        rest = min(others * _REST_FOR_EACH, _LONGEST_REST)
        tracked.rests_until = now + rest if requeue.is_settled else 0.0
        # A write that has lost a race keeps its place at the front.
        tracked.is_urgent |= was_urgent and requeue.after == 0
        wait = min(result.wait, requeue.after)
        if (
            requeue.is_settled
            and controller.targets.get(tracked.key) is tracked
            and not tracked.is_torn
        ):
            running = bool(result.deadlines)
            wait = min(
                wait,
                self._checkpointer.note(tracked, controller.evidence(tracked), running=running),
            )
        return replace(requeue, after=wait)

    def _take_role(self, tracked: KeptTarget) -> bool:
        """It returns whether this instance is the target's writer."""
        write_state = tracked.write_state
        if not self._leadership.is_leading:
            trigger = Trigger.STAND_BY
        elif superior := self._heartbeat.superior(tracked):
            trigger = Trigger.YIELD
            if write_state.phase is not Phase.YIELDING:
                self._recorder.record(tracked, Superseded(superior.name, superior.because))
        else:
            trigger = Trigger.LEAD
        was_following = write_state.follows
        write_state.fire(trigger)
        if not tracked.begun:
            self._checkpointer.begin(tracked, self._controller.evidence(tracked))
            _share_missing_operator(tracked)
        elif was_following or write_state.follows:
            restore.follow_leader(tracked, tracked.history())
        return trigger is Trigger.LEAD

    async def _publish(self, tracked: KeptTarget, result: Result) -> Requeue:
        for complaint in result.complaints:
            self._recorder.record(tracked, Complained(complaint))
        if (hesitation := _hesitation(tracked, result)) > 0:
            return Requeue(hesitation)
        is_backing_off = self._controller.queue.is_backing_off(tracked.key)
        return await self._updater.update(tracked, result, is_backing_off=is_backing_off)


def _share_missing_operator(tracked: KeptTarget) -> None:
    """No object says since when a deleted operator has been gone, but an older target knows."""
    missing = tracked.state.missing
    for query in [query for query in missing if query.entry.purpose is Purpose.OPERATOR]:
        others = (other for other in tracked.served.targets.values() if other is not tracked)
        known = next(filter(None, (other.state.missing.get(query) for other in others)), None)
        if known and not missing[query].expired:
            missing[query] = known


def _log_result(tracked: KeptTarget, result: Result, is_writer: bool) -> None:
    log.debug(
        "judged",
        conditions={c.type: f"{c.status} {c.reason}" for c in result.conditions},
        workloads=len(tracked.state.workloads),
        clocks=sorted({d.reason.value for ds in result.deadlines.values() for d in ds}),
        again_in=round(result.wait, 3) if result.wait < math.inf else None,
        writer=is_writer,
    )


def _hesitation(tracked: KeptTarget, result: Result) -> float:
    """The first word on a target waits a little for its pods, or it might be taken back."""
    if not result.pods_pending or tracked.write_state.written is not None:
        return 0.0
    decided = result.conditions[0]
    published = tracked.published().get(decided.type)
    # A change of Available does not wait. With nothing published, only good news does.
    if decided.status != (published.status if published else TRUE) and not result.is_in_doubt:
        return 0.0
    tracked.first_word_by = tracked.first_word_by or time.monotonic() + _FIRST_WORD
    return tracked.first_word_by - time.monotonic()
