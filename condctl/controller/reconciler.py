"""Brings one target's published conditions in line with the decided ones."""

import asyncio
import contextlib
import math
import time
from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from condctl.controller.announcer import Announcer
from condctl.controller.state import TargetState
from condctl.controller.timekeeper import Timekeeper
from condctl.core.config import operator_status
from condctl.core.kinds.verdicts import Judgement
from condctl.core.model import ownership
from condctl.core.model.errors import CondctlError
from condctl.core.model.text import format_time
from condctl.core.publish import publication
from condctl.core.publish.publication import Plan, Record
from condctl.kube.errors import ApiError, Conflict, Forbidden, Invalid, NotFound
from condctl.kube.pacing import backoff
from condctl.kube.status import conflict_pause, needs_adoption
from condctl.telemetry.logs import log
from condctl.telemetry.metrics import Metrics

# Against eight busy writers an append takes four attempts as a rule. Past this, others get a turn.
_ATTEMPTS = 8
# Time for this replica's watch to bring the event that another one has already acted on.
_REPLICA_GRACE = 1.0


class Reconciler:
    def __init__(
        self,
        timekeeper: Timekeeper,
        announcer: Announcer,
        metrics: Metrics,
        term_left: Callable[[], float],
        *,
        dry_run: bool,
    ) -> None:
        self._timekeeper, self._announcer, self._metrics = timekeeper, announcer, metrics
        self._term_left, self._dry_run = term_left, dry_run

    async def reconcile(self, state: TargetState) -> float:
        """Returns in how many seconds to look again."""
        try:
            for attempt in range(1, _ATTEMPTS + 1):
                try:
                    wait = await self._attempt(state)
                except Conflict:
                    self._metrics.writes.labels("conflict").inc()
                    await asyncio.sleep(conflict_pause(attempt))
                    if not await self._read_afresh(state):
                        return math.inf
                else:
                    return wait
        except CondctlError as error:
            return self._failed(state, error)
        return conflict_pause(_ATTEMPTS)

    async def _attempt(self, state: TargetState) -> float:
        if state.gone or state.watch.kind.blocks(state.rule) or self._clashes(state):
            return math.inf
        leading = self._term_left() > 0
        if not leading:
            # A standby keeps its memory warm, and takes the leader's word for what is published.
            state.record = None
            state.adopt(state.published())
        judgeable, wait = self._timekeeper.advance(state)
        if not (judgeable and leading):
            return wait
        judgements = state.judgements()
        plan = self._plan(state, judgements)
        if self._dry_run:
            self._announcer.changes(state, state.published(), plan.conditions)
            state.record = Record(plan.conditions, state.watch.kind.shape)
            return wait
        return min(wait, await self._publish(state, plan, judgements))

    async def _publish(self, state: TargetState, plan: Plan, judgements: list[Judgement]) -> float:
        now = time.monotonic()
        record = state.record
        if (
            plan.repair
            and record
            and publication.changed_by_replica(state.rule, state.target, record)
        ):
            state.record, state.quiet_until = None, now + _REPLICA_GRACE
            state.adopt(state.published())
            return 0.0
        fields, at = self._fields(state, judgements), plan.at
        if record and fields.keys() == {"workloads"}:
            at = min(at, record.written_at + publication.MESSAGE_INTERVAL)
        elif fields:
            at = now
        if at == math.inf:
            state.failures = 0
            self._agree(state, plan)
        adopting = not state.adopted and needs_adoption(state.target, state.rule)
        if (at := max(now if adopting else at, state.quiet_until)) > now:
            return at - now
        # A write that is still waiting for a connection when the term ends is never sent.
        if (term := self._term_left()) <= 0:
            return 0.0
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(term if term < math.inf else None):
                if not adopting:
                    await self._write(state, plan, fields, judgements)
                    return math.inf
                await self._adopt(state)
        return 0.0

    def _plan(self, state: TargetState, judgements: list[Judgement]) -> Plan:
        decided, shape = state.conditions(judgements), state.watch.kind.shape
        return publication.plan(decided, state.rule, state.target, shape, state.record, time.time())

    def _clashes(self, state: TargetState) -> bool:
        for other in state.watch.kind.neighbours(state.rule):
            if other.selects(state.target):
                self._announcer.clash(state, state.rule.shared_types(other)[0])
                state.record = None
                return True
        return False

    def _fields(self, state: TargetState, judgements: list[Judgement]) -> dict[str, Any]:
        """The status fields beside the conditions that have to change."""
        if not state.rule.kind.is_operator_status:
            return {}
        stored = operator_status.stored_extras(state.target)
        wanted = operator_status.wanted_extras(state.target, judgements)
        return {key: value for key, value in wanted.items() if stored.get(key, {}) != value}

    def _agree(self, state: TargetState, plan: Plan) -> None:
        shape = state.watch.kind.shape
        if state.record is None or state.record.shape is not shape:
            state.record = Record(plan.conditions, shape)
        elif state.record.conditions != plan.conditions:
            state.record = replace(state.record, conditions=plan.conditions)

    async def _write(
        self, state: TargetState, plan: Plan, fields: dict[str, Any], judgements: list[Judgement]
    ) -> None:
        rule, target, watch, before = state.rule, state.target, state.watch, state.published()
        shape = watch.kind.shape
        padding = shape.padding(format_time(time.time()))
        entries = [shape.render(condition) | padding for condition in plan.conditions]
        # An apply cannot be relied on to remove anything, because another manager may share it.
        if rule.strategy == "apply" and not plan.dropped:
            if rule.kind.is_operator_status:
                # The server turns an object whose last field an apply removes into a null.
                wanted = operator_status.wanted_extras(target, judgements)
                fields = {key: value for key, value in wanted.items() if value != {}}
            reply = await watch.writer.apply_conditions(target, entries, fields)
        else:
            reply = await watch.writer.patch_conditions(target, entries, plan.dropped, fields)
        stored = watch.offer(reply, asker=state)
        self._metrics.writes.labels("written").inc()
        state.failures = 0
        state.record = publication.after_write(
            plan, rule, stored, shape, state.record, time.monotonic()
        )
        if state.record.altered is not None:
            watch.kind.doubt_schema()
        if plan.repair:
            self._announcer.repaired(state, ownership.likely_rival(target.claims, rule.types))
        self._announcer.changes(state, before, plan.conditions)

    async def _adopt(self, state: TargetState) -> None:
        try:
            state.watch.offer(await state.watch.writer.adopt(state.target, state.rule), asker=state)
            log.info("took over the ownership of its conditions", **state.identity())
        except (Forbidden, Invalid) as error:
            # The conditions matter more than who is on record as their owner.
            log.warning("cannot move the ownership of conditions", error=str(error))
        state.adopted = True

    async def _read_afresh(self, state: TargetState) -> bool:
        """False if the object is no longer the one that this state is about."""
        reply = await state.watch.writer.read(state.target.namespace, state.target.name)
        return state.watch.offer(reply, asker=state).uid == state.target.uid

    def _failed(self, state: TargetState, error: CondctlError) -> float:
        state.failures += 1
        # A target that was just deleted is no failure: its watch is about to say so.
        if state.gone or (isinstance(error, NotFound) and state.failures == 1):
            return 1.0
        self._metrics.writes.labels("error").inc()
        log.error("cannot write the status", **state.identity(), error=str(error))
        if isinstance(error, Invalid | NotFound) and state.failures <= 2:
            state.watch.kind.doubt_schema()
        if isinstance(error, ApiError) and error.retry_after:
            state.quiet_until = time.monotonic() + error.retry_after
        return backoff(state.failures)
