"""Brings a target's published conditions in line with the decided ones."""

import asyncio
import math
import time
from collections.abc import Callable
from typing import Any, Protocol

from msgspec import Struct
from msgspec.structs import replace

from condctl.controller.runtime import Runtime
from condctl.controller.served import ServedRule
from condctl.controller.sinks.announcements import Announcer, Repaired
from condctl.controller.tracked import Tracked
from condctl.core.judge.result import Assessment
from condctl.core.model import ownership
from condctl.core.model.errors import CondctlError
from condctl.core.model.targets import Target
from condctl.core.model.text import format_time
from condctl.core.publish import publication
from condctl.core.publish.publication import Plan, Written
from condctl.core.publish.status_fields import changed_fields, wanted_fields
from condctl.kube.errors import ApiError, Conflict, Forbidden, Invalid, NotFound
from condctl.kube.pacing import backoff
from condctl.kube.status import StatusWriter, conflict_pause, needs_adoption
from condctl.telemetry.logs import log

# This is time for this replica's watch to bring the event that another one has already acted on.
_REPLICA_GRACE = 1.0


class Outcome(Struct, frozen=True, gc=False):
    # In how many seconds to look again.
    wait: float = math.inf
    # The decided statuses and reasons are the published ones, though a message may still be due.
    stands: bool = False


class Publisher(Protocol):
    async def publish(
        self, served: ServedRule, tracked: Tracked, assessment: Assessment
    ) -> Outcome: ...


class DryRunSink:
    def __init__(self, announcer: Announcer) -> None:
        self._announcer = announcer

    async def publish(
        self, served: ServedRule, tracked: Tracked, assessment: Assessment
    ) -> Outcome:
        conditions = _plan(served, tracked, assessment).conditions
        self._announcer.tell_changes(served, tracked, tracked.published(), conditions)
        tracked.written = Written(conditions, served.shape)
        return Outcome(stands=True)


class StatusSink:
    def __init__(
        self,
        runtime: Runtime,
        announcer: Announcer,
        offer: Callable[[ServedRule, Tracked, bytes], Target],
        term_left: Callable[[], float],
    ) -> None:
        self._client, self._metrics = runtime.client, runtime.metrics
        self._announcer, self._offer, self._term_left = announcer, offer, term_left

    async def publish(
        self, served: ServedRule, tracked: Tracked, assessment: Assessment
    ) -> Outcome:
        try:
            try:
                outcome = await self._attempt(served, tracked, assessment)
            except Conflict:
                return await self._read_afresh(served, tracked)
        except CondctlError as error:
            return Outcome(self._failed(served, tracked, error))
        tracked.conflicts = 0
        return outcome

    async def _attempt(
        self, served: ServedRule, tracked: Tracked, assessment: Assessment
    ) -> Outcome:
        rule, target, last, now = served.rule, tracked.target, tracked.written, time.monotonic()
        plan = _plan(served, tracked, assessment)
        if plan.repair and last and publication.changed_by_replica(rule, target, last):
            tracked.written, tracked.follows = None, True
            tracked.quiet_until = now + _REPLICA_GRACE
            return Outcome(0.0)
        wanted = wanted_fields(rule, target, list(assessment.judgements.values()))
        fields, at = changed_fields(target, wanted), plan.at
        if last and fields.keys() == {"workloads"}:
            at = min(at, last.written_at + publication.MESSAGE_INTERVAL)
        elif fields:
            at = -math.inf
        if at == math.inf:
            self._agree(served, tracked, plan)
        adopting = not tracked.adopted and needs_adoption(target, rule)
        if (allowed := max(now if adopting else at, tracked.quiet_until)) > now:
            return Outcome(allowed - now, stands=plan.at > -math.inf)
        if (term := self._term_left()) <= 0:
            return Outcome(0.0)
        try:
            # A write that is still waiting for a connection when the term ends is never sent.
            async with asyncio.timeout(term if term < math.inf else None):
                if adopting:
                    await self._adopt(served, tracked)
                    return Outcome(0.0)
                await self._write(served, tracked, plan, wanted, fields)
        except TimeoutError:
            return Outcome(0.0)
        return Outcome(stands=True)

    def _agree(self, served: ServedRule, tracked: Tracked, plan: Plan) -> None:
        tracked.failures = 0
        if tracked.written is None or tracked.written.shape != served.shape:
            tracked.written = Written(plan.conditions, served.shape)
        elif tracked.written.conditions != plan.conditions:
            tracked.written = replace(tracked.written, conditions=plan.conditions)

    async def _write(
        self,
        served: ServedRule,
        tracked: Tracked,
        plan: Plan,
        wanted: dict[str, Any],
        changed: dict[str, Any],
    ) -> None:
        rule, shape, target, before = served.rule, served.shape, tracked.target, tracked.published()
        padding = shape.padding(format_time(time.time()))
        entries = [shape.render(condition) | padding for condition in plan.conditions]
        # An apply cannot be relied on to remove anything, because another manager may share it.
        if rule.strategy == "apply" and not plan.dropped:
            # The server turns an object whose last field an apply removes into a null.
            fields = {key: value for key, value in wanted.items() if value != {}}
            reply = await self._writer(served).apply_conditions(target, entries, fields)
        else:
            reply = await self._writer(served).patch_conditions(
                target, entries, plan.dropped, changed
            )
        stored = self._offer(served, tracked, reply)
        self._metrics.writes.labels("written").inc()
        # A record from long before a transition is taken for another instance's, so it is renewed.
        tracked.failures, tracked.changed = 0, True
        tracked.written = publication.after_write(
            plan, rule, stored, shape, tracked.written, time.monotonic()
        )
        if tracked.written.altered is not None:
            served.doubt_schema()
        if plan.repair:
            rival = ownership.likely_rival(target.claims, rule.types)
            again = not tracked.first_warning_of(f"rival {rival}")
            self._announcer.tell(served, tracked, Repaired(rival, again))
        self._announcer.tell_changes(served, tracked, before, plan.conditions)

    async def _adopt(self, served: ServedRule, tracked: Tracked) -> None:
        try:
            reply = await self._writer(served).adopt(tracked.target, served.rule)
            self._offer(served, tracked, reply)
            log.info("took over the ownership of its conditions", **served.identity(tracked))
        except (Forbidden, Invalid) as error:
            # The conditions matter more than who is on record as their owner.
            log.warning("cannot move the ownership of conditions", error=str(error))
        tracked.adopted = True

    async def _read_afresh(self, served: ServedRule, tracked: Tracked) -> Outcome:
        """After a conflict the target is judged again, so that no old value is ever resent."""
        self._metrics.writes.labels("conflict").inc()
        tracked.conflicts += 1
        await asyncio.sleep(conflict_pause(tracked.conflicts))
        target = tracked.target
        reply = await self._writer(served).read(target.namespace, target.name)
        replaced = self._offer(served, tracked, reply).uid != target.uid
        return Outcome(math.inf if replaced else 0.0)

    def _failed(self, served: ServedRule, tracked: Tracked, error: CondctlError) -> float:
        tracked.failures += 1
        # A target that was just deleted is no failure: its watch is about to say so.
        gone = tracked.key.uid not in served.targets
        if gone or (isinstance(error, NotFound) and tracked.failures == 1):
            return 1.0
        self._metrics.writes.labels("error").inc()
        log.error("cannot write the status", **served.identity(tracked), error=str(error))
        if isinstance(error, Invalid | NotFound) and tracked.failures <= 2:
            served.doubt_schema()
        if isinstance(error, ApiError) and error.retry_after:
            tracked.quiet_until = time.monotonic() + error.retry_after
        return backoff(tracked.failures)

    def _writer(self, served: ServedRule) -> StatusWriter:
        return StatusWriter(self._client, served.resource)


def _plan(served: ServedRule, tracked: Tracked, assessment: Assessment) -> Plan:
    return publication.plan(
        assessment.conditions,
        served.rule,
        tracked.target,
        served.shape,
        tracked.written,
        time.time(),
    )
