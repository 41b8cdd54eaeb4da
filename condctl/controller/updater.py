"""Brings a target's published conditions in line with the decided ones."""

import asyncio
import contextlib
import math
import time
from collections.abc import Awaitable

from msgspec.structs import replace

from condctl.conditions.state import Result
from condctl.config.rules import Destination
from condctl.controller.controller import Requeue, Runtime
from condctl.controller.heartbeat import Heartbeat
from condctl.controller.ownership import seconds_until_first_ready
from condctl.controller.recorder import Ceded, Recorder, Repaired
from condctl.controller.rules import ServedRules
from condctl.controller.served import KeptTarget, Phase, ServedRule, Trigger
from condctl.heartbeat.leaderelection import Leadership
from condctl.kube.client import read_reply
from condctl.kube.discovery import is_allowed
from condctl.kube.errors import ApiError, Conflict, Forbidden, Invalid, NotFound, UnreadableReply
from condctl.model import managed_fields, ownership
from condctl.model.conditions import READY, Condition
from condctl.model.targets import SHARD_LABEL, Target, read_target_with_spec
from condctl.model.text import CondctlError
from condctl.selection.queries import companion_labels
from condctl.selection.rbac import Right
from condctl.status.crd_schema import FIELD_SHAPES
from condctl.status.plan import (
    Fields,
    Plan,
    Written,
    after_write,
    changed_by_replica,
    fields_for,
    has_news,
    plan_for,
    pruned_fields,
    stamp,
    undelivered,
    unwritable_fields,
    with_fields,
)
from condctl.status.writer import StatusWriter, conflict_pause, needs_adoption
from condctl.telemetry.logs import log
from condctl.telemetry.supervisor import Pulse

# This is time for this replica's watch to bring the event that another one has already acted on.
_PEERS_GRACE = 1.0
# A write that waits for the heartbeat asks again after this long.
_ASK_AGAIN = 0.1
_REVIEW_RIGHTS_EVERY = 10.0
# Losing a race is routine. This many losses in a row count as one failed write, so that a write
# that never wins is logged, and its target is reported as stale like any that cannot be written.
_CONFLICTS_PER_FAILURE = 10
_RETRY_ADOPTION_AFTER = 1.0
_AT_ONCE = Requeue(0.0)


class StatusUpdater:
    """A `Requeue` that is settled says that the decided statuses and reasons are published."""

    def __init__(
        self,
        runtime: Runtime,
        rules: ServedRules,
        recorder: Recorder,
        leadership: Leadership,
        heartbeat: Heartbeat,
        *,
        dry_run: bool,
    ) -> None:
        self._client, self._metrics, self._dry_run = runtime.client, runtime.metrics, dry_run
        self._rules, self._recorder = rules, recorder
        self._leadership, self._heartbeat = leadership, heartbeat
        self._was_refused = asyncio.Event()

    async def update(self, tracked: KeptTarget, result: Result, *, is_backing_off: bool) -> Requeue:
        patience = seconds_until_first_ready(tracked, result, time.time())
        own = self._withhold(tracked, result.conditions, has_ready=patience <= 0)
        requeue = await self._update(tracked, replace(result, conditions=own), is_backing_off)
        return replace(requeue, after=min(requeue.after, patience)) if patience > 0 else requeue

    def _withhold(
        self, tracked: KeptTarget, decided: tuple[Condition, ...], *, has_ready: bool
    ) -> tuple[Condition, ...]:
        """It returns the conditions to write, and keeps the others for the metrics."""
        write_state = tracked.write_state
        own = tuple(c for c in decided if tracked.writes(c.type) and (has_ready or c.type != READY))
        if len(own) == len(decided):
            write_state.withheld = ()
            return decided
        for name, manager in tracked.theirs.items():
            if tracked.served.first_word_on(name):
                self._recorder.record(tracked, Ceded(name, manager))
        # What the object holds of these types is not condctl's, so it gives no transition time.
        known = (
            *(write_state.written.conditions if write_state.written else ()),
            *write_state.withheld,
        )
        before = {condition.type: condition for condition in known}
        others = [condition for condition in decided if condition not in own]
        withheld = stamp(others, before, tracked.target, tracked.acted_on, time.time())
        counted = {condition.type: condition for condition in write_state.withheld}
        self._recorder.record_changes(tracked, counted, [c for c in withheld if c.type in counted])
        write_state.withheld = withheld
        return own

    async def _update(self, tracked: KeptTarget, result: Result, is_backing_off: bool) -> Requeue:
        served, write_state, sent_against = (
            tracked.served,
            tracked.write_state,
            tracked.status_object,
        )
        if self._dry_run or tracked.rule.to is Destination.METRICS:
            return self._pretend(tracked, result)
        if served.obstacle:
            return self._obstructed(tracked, result)
        if is_backing_off and write_state.phase is Phase.FAILING:
            # Its news reaches the metrics now, and the server at its retry.
            _note_undelivered(tracked, result)
            return Requeue()
        try:
            if tracked.rule.to is Destination.COMPANION and not sent_against.uid:
                return await self._create_companion(tracked)
            try:
                if _has_changed_shard(tracked):
                    return await self._relabel_companion(tracked)
                requeue = await self._attempt(tracked, result)
            except Conflict as conflict:
                return await self._read_afresh(tracked, sent_against, conflict)
        except CondctlError as error:
            _note_undelivered(tracked, result)
            return self._failed(tracked, error)
        write_state.conflicts = 0
        return requeue

    async def review_rights(self, _: Pulse) -> None:
        """An instance that may not patch gives way, and so must ask to learn that it may again."""
        while True:
            await self._was_refused.wait()
            self._was_refused.clear()
            for served in self._rules:
                with contextlib.suppress(ApiError):
                    await self._review(served)
            if any(served.refused for served in self._rules):
                self._was_refused.set()
            await asyncio.sleep(_REVIEW_RIGHTS_EVERY)

    async def _review(self, served: ServedRule) -> None:
        if (target := served.refused) is None:
            return
        kind, is_made = served.status_resource, bool(target.uid)
        plural = kind.plural + ("/status" if kind.has_status and is_made else "")
        right, verb = (
            Right(target.namespace, kind.group, plural, ()),
            "patch" if is_made else "create",
        )
        allowed = await is_allowed(self._client, right, verb, target.name if is_made else "")
        served.refused = None if allowed else target
        if allowed != served.may_patch:
            served.may_patch = allowed
            self._heartbeat.wake()

    def _plan(self, tracked: KeptTarget, result: Result) -> Plan:
        crd_schema, written = tracked.served.crd_schema, tracked.write_state.written
        return plan_for(tracked, result.conditions, crd_schema, written, time.time())

    def _pretend(self, tracked: KeptTarget, result: Result) -> Requeue:
        """For a dry run, and for a rule whose conditions go only into the metrics."""
        if tracked.served.obstacle:
            return Requeue()
        conditions = self._plan(tracked, result).conditions
        self._recorder.record_changes(tracked, tracked.published(), conditions)
        tracked.write_state.written = Written(conditions, tracked.served.crd_schema)
        tracked.write_state.fire(Trigger.AGREE)
        return Requeue(is_settled=True)

    def _obstructed(self, tracked: KeptTarget, result: Result) -> Requeue:
        """The target is still judged, so that its outage reaches an alert."""
        write_state = tracked.write_state
        missing = undelivered(result.conditions, tracked.status_object, tracked.served.crd_schema)
        counted = {(c.type, c.status) for c in write_state.undelivered}
        if any((c.type, c.status) not in counted for c in missing):
            self._metrics.writes.labels("error").inc()
        write_state.written, write_state.undelivered = None, missing
        write_state.fire(Trigger.FAIL)
        return Requeue()

    async def _attempt(self, tracked: KeptTarget, result: Result) -> Requeue:
        served, write_state, target = tracked.served, tracked.write_state, tracked.status_object
        now = time.monotonic()
        if (plan := self._plan_beside_peers(tracked, result, now)) is None:
            return _AT_ONCE
        last, stands = write_state.written, plan.at > -math.inf
        if (
            plan.repair
            and last
            and not tracked.rule.owns_status
            and self._rules.count_overwrites(tracked, last)
        ):
            return _AT_ONCE
        unwritable = unwritable_fields(tracked.rule, target, served.crd_schema)
        for key, remedy in unwritable.items():
            if served.first_word_on(remedy):
                log.warning(f"cannot write {key}", remedy=remedy)
        fields = fields_for(tracked, result, served.dropped_fields | unwritable.keys())
        plan = with_fields(plan, fields.digest, fields.changed, last)
        if (
            last
            and last.altered is not None
            and undelivered(last.conditions, target, served.crd_schema)
        ):
            # The server took the last write, and stored something else.
            plan, stands = replace(plan, at=-math.inf), False
        if plan.at == math.inf:
            self._agree(tracked, plan)
        # The writer of what is about to be undone may outrank this instance.
        is_disputed = write_state.phase in (Phase.DEFERRING, Phase.CONTESTING)
        if is_disputed and not self._heartbeat.has_looked_since(write_state.peer_wrote_at):
            return Requeue(_ASK_AGAIN)
        must_adopt = not write_state.is_adopted and needs_adoption(target, tracked.rule)
        adopt_at = write_state.adopt_not_before if must_adopt else math.inf
        if (allowed := max(min(adopt_at, plan.at), write_state.not_before)) > now:
            return Requeue(allowed - now, is_settled=stands)
        if (term := self._leadership.time_left()) <= 0:
            return _AT_ONCE
        try:
            # A write that is still waiting for a connection when the term ends is never sent.
            async with asyncio.timeout(term if term < math.inf else None):
                if adopt_at <= now:
                    return await self._adopt(tracked)
                requeue = await self._write(tracked, plan, fields)
        except TimeoutError:
            return _AT_ONCE
        return replace(requeue, after=min(requeue.after, adopt_at - now))

    def _plan_beside_peers(self, tracked: KeptTarget, result: Result, now: float) -> Plan | None:
        """Another condctl's write is first given time to prove right. None: that time begins."""
        plan, write_state = self._plan(tracked, result), tracked.write_state
        last, overruled = write_state.written, write_state.overruled
        if write_state.phase is Phase.DEFERRING and now >= write_state.not_before:
            write_state.overruled = None
            write_state.fire(Trigger.CONTEST)
            if plan.at < math.inf and overruled and overruled.says(result.conditions):
                # The two disagree for good, so from here on it is a fight like any other.
                write_state.written = overruled
                return self._plan(tracked, result)
        elif (
            write_state.phase in (Phase.WRITTEN, Phase.FAILING)
            and plan.repair
            and last
            and changed_by_replica(tracked.status_object, last)
        ):
            write_state.peer_wrote_at = now
            if not last.is_in_a_fight(now):
                write_state.overruled, write_state.not_before = last, now + _PEERS_GRACE
                write_state.fire(Trigger.DEFER)
                return None
            write_state.fire(Trigger.CONTEST)
        return plan

    def _agree(self, tracked: KeptTarget, plan: Plan) -> None:
        write_state, crd_schema = tracked.write_state, tracked.served.crd_schema
        write_state.fire(Trigger.AGREE)
        if (written := write_state.written) is None or written.crd_schema != crd_schema:
            write_state.written = Written(plan.conditions, crd_schema, fields=plan.fields)
        elif (written.conditions, written.fields) != (plan.conditions, plan.fields):
            write_state.written = replace(written, conditions=plan.conditions, fields=plan.fields)
        if write_state.written is not written:
            _note_authorship(tracked, plan, tracked.target, tracked.target)

    async def _write(self, tracked: KeptTarget, plan: Plan, fields: Fields) -> Requeue:
        served, write_state, rule, target = (
            tracked.served,
            tracked.write_state,
            tracked.rule,
            tracked.status_object,
        )
        crd_schema, last, before = served.crd_schema, write_state.written, tracked.published()
        stored = await self._take(
            tracked, self._writer(tracked).write(target, rule, crd_schema, plan, fields)
        )
        for key in pruned_fields(target, stored, fields.changed):
            served.dropped_fields.add(key)
            remedy = f"add status.{key} to the CRD, as {FIELD_SHAPES[key][1]}; then restart"
            log.warning(f"cannot write {key}", remedy=remedy)
        # A record from long before a transition is taken for another instance's, so it is renewed.
        tracked.changed = True
        write_state.written = after_write(plan, rule, stored, crd_schema, last, time.monotonic())
        _note_authorship(tracked, plan, target, stored)
        write_state.undelivered = ()
        if write_state.written.altered is not None:
            served.schema.doubt()
            write_state.undelivered = undelivered(plan.conditions, stored, crd_schema)
        if plan.repair:
            rival = managed_fields.likely_rival(target.claims, [c.type for c in plan.conditions])
            if last and changed_by_replica(target, last):
                rival = managed_fields.MANAGER
            again = not tracked.first_warning_of(f"rival {rival}")
            self._recorder.record(tracked, Repaired(rival, again))
        self._recorder.record_changes(tracked, before, plan.conditions)
        if write_state.undelivered:
            lost = ", ".join(condition.type for condition in write_state.undelivered)
            cause = f"the server did not store {lost} as sent; look for a webhook, or at the CRD"
            return self._failed(tracked, CondctlError(cause))
        write_state.fire(Trigger.AGREE)
        self._metrics.writes.labels("written").inc()
        # The watch will bring nothing newer than the reply, so what came with it is judged now.
        return Requeue(0.0 if has_news(plan, target, stored) else math.inf, is_settled=True)

    async def _create_companion(self, tracked: KeptTarget) -> Requeue:
        target = tracked.target
        # For a target that is being deleted, the garbage collector would only take it again.
        if is_wanted := not target.deleting and self._leadership.is_leading:
            writer = self._writer(tracked)
            await self._take(
                tracked, writer.provide_companion(tracked.resource, target, tracked.rule)
            )
        tracked.write_state.written = None
        return _AT_ONCE if is_wanted else Requeue()

    async def _relabel_companion(self, tracked: KeptTarget) -> Requeue:
        about = (tracked.status_object, tracked.resource, tracked.target, tracked.rule)
        try:
            await self._take(tracked, self._writer(tracked).adopt_companion(*about))
        except Forbidden as error:
            # The conditions matter more than that a reader can tell who keeps them.
            log.warning("cannot label the companion with its shard", error=str(error))
            tracked.write_state.is_adopted = True
        return _AT_ONCE

    async def _adopt(self, tracked: KeptTarget) -> Requeue:
        try:
            await self._take(
                tracked, self._writer(tracked).adopt(tracked.status_object, tracked.rule)
            )
            log.info("took over the ownership of its conditions")
        except Conflict:
            # Moving ownership takes the resourceVersion lock, which it may never win against a
            # busy operator. It steps back, so that the conditions are written in the meantime.
            self._metrics.writes.labels("conflict").inc()
            tracked.write_state.adopt_not_before = time.monotonic() + _RETRY_ADOPTION_AFTER
            return _AT_ONCE
        except (Forbidden, Invalid, UnreadableReply) as error:
            # The conditions matter more than who is on record as their owner.
            log.warning("cannot move the ownership of conditions", error=str(error))
        tracked.write_state.is_adopted = True
        return _AT_ONCE

    async def _read_afresh(
        self, tracked: KeptTarget, sent_against: Target, conflict: Conflict
    ) -> Requeue:
        """After a conflict the target is judged again, so that no old value is ever resent."""
        self._metrics.writes.labels("conflict").inc()
        tracked.write_state.conflicts += 1
        await asyncio.sleep(conflict_pause(tracked.write_state.conflicts))
        reading = self._writer(tracked).read(sent_against.namespace, sent_against.name)
        fresh = await self._take(tracked, reading)
        if fresh.uid != sent_against.uid:
            return Requeue()
        if fresh.version == sent_against.version and tracked.write_state.conflicts > 1:
            # Nobody else has written, so this is a refusal, and trying at once would be a loop.
            raise Invalid(str(conflict), conflict.status)
        if tracked.write_state.conflicts % _CONFLICTS_PER_FAILURE == 0:
            raise CondctlError(
                f"another writer changed the object during each of {_CONFLICTS_PER_FAILURE} "
                "attempts in a row; write.strategy: apply needs a pause in the other writes, "
                "and write.strategy: patch does not"
            )
        return _AT_ONCE

    def _failed(self, tracked: KeptTarget, error: CondctlError) -> Requeue:
        served, write_state = tracked.served, tracked.write_state
        write_state.failures += 1
        write_state.fire(Trigger.FAIL)
        # A target that was just deleted is no failure: its watch is about to say so.
        is_gone = tracked.key.uid not in served.targets
        if not (is_gone or (isinstance(error, NotFound) and write_state.failures == 1)):
            self._metrics.writes.labels("error").inc()
            log.error("cannot write the status", error=str(error))
            if isinstance(error, Invalid | NotFound) and write_state.failures <= 2:
                served.schema.doubt()
        if isinstance(error, Forbidden):
            served.refused = tracked.status_object
            self._was_refused.set()
        if isinstance(error, ApiError) and error.retry_after:
            write_state.not_before = time.monotonic() + error.retry_after
        return Requeue(has_failed=True)

    def _writer(self, tracked: KeptTarget) -> StatusWriter:
        resource, crd_schema = tracked.served.status_resource, tracked.served.crd_schema
        return StatusWriter(self._client, resource, write_version=crd_schema.write_version)

    async def _take(self, tracked: KeptTarget, request: Awaitable[bytes]) -> Target:
        if tracked.rule.to is Destination.TARGET:
            return self._rules.take_reply(tracked, await request)
        lost_before = tracked.companions_lost
        try:
            companion = read_reply(read_target_with_spec, await request)
        except NotFound:
            # No watch shows the deletion of one that was made and deleted between two lists.
            tracked.lose_companion()
            raise
        # A reply that the watch has overtaken must not bring back a companion that is gone.
        if tracked.companions_lost == lost_before:
            tracked.take_companion(companion)
        return companion


def _has_changed_shard(tracked: KeptTarget) -> bool:
    if not tracked.companion or tracked.write_state.is_adopted:
        return False
    wanted = companion_labels(tracked.resource.kind, str(tracked.rule.selector))
    return wanted.get(SHARD_LABEL) != tracked.companion.labels.get(SHARD_LABEL)


def _note_authorship(tracked: KeptTarget, plan: Plan, before: Target, after: Target) -> None:
    """Keep the proof that these entries are condctl's, for when its rule stops declaring them."""
    if tracked.rule.shares_the_status:
        types = [condition.type for condition in plan.conditions]
        record = ownership.after_write(tracked.authorship, before, after, types)
        tracked.changed |= record != tracked.authorship
        tracked.authorship = record


def _note_undelivered(tracked: KeptTarget, result: Result) -> None:
    crd_schema = tracked.served.crd_schema
    decided = [condition for condition in result.conditions if crd_schema.holds(condition.type)]
    tracked.write_state.undelivered = undelivered(decided, tracked.status_object, crd_schema)
