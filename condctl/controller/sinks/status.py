"""Brings a target's published conditions in line with the decided ones."""

import asyncio
import json
import math
import time
from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from condctl.controller.runtime import Runtime
from condctl.controller.served import ServedRule
from condctl.controller.sinks.announcements import Announcer, Repaired
from condctl.controller.sinks.bearers import Bearers
from condctl.controller.sinks.publisher import Outcome, plan_for
from condctl.controller.tracked import Tracked
from condctl.core.config.rules import Destination
from condctl.core.judge.result import Assessment
from condctl.core.judge.versions import versions_of
from condctl.core.model import ownership
from condctl.core.model.errors import CondctlError
from condctl.core.model.targets import Target
from condctl.core.model.text import format_time
from condctl.core.publish import publication
from condctl.core.publish.publication import Plan, Written
from condctl.core.publish.status_fields import changed_fields, wanted_fields, wanted_versions
from condctl.kube.errors import ApiError, Conflict, Forbidden, Invalid, NotFound, UnreadableReply
from condctl.kube.status import conflict_pause, needs_adoption
from condctl.telemetry.logs import log

# This is time for this replica's watch to bring the event that another one has already acted on.
_REPLICA_GRACE = 1.0
# A write that waits for the heartbeat asks again after this long.
_ASK_AGAIN = 0.1
# A write that is accepted and then stripped is tried again after 2, 4, 8 and at most this many s.
_LONGEST_RESEND = 60.0


class StatusSink:
    def __init__(
        self,
        runtime: Runtime,
        announcer: Announcer,
        offer: Callable[[ServedRule, Tracked, bytes], Target],
        term_left: Callable[[], float],
        knows_peers_since: Callable[[float], bool],
    ) -> None:
        self._bearers, self._metrics = Bearers(runtime.client, offer), runtime.metrics
        self._announcer, self._term_left = announcer, term_left
        self._knows_peers_since = knows_peers_since

    async def publish(
        self, served: ServedRule, tracked: Tracked, assessment: Assessment
    ) -> Outcome:
        if served.obstacle:
            return self._obstructed(served, tracked, assessment)
        sent_against = tracked.bearer
        try:
            if served.rule.to is Destination.COMPANION and not sent_against.uid:
                return await self._create_companion(served, tracked)
            try:
                outcome = await self._attempt(served, tracked, assessment)
            except Conflict as conflict:
                return await self._read_afresh(served, tracked, sent_against, conflict)
        except CondctlError as error:
            decided = [c for c in assessment.conditions if served.shape.holds(c.type)]
            tracked.undelivered = publication.undelivered(decided, tracked.bearer, served.shape)
            return self._failed(served, tracked, error)
        tracked.conflicts = 0
        return outcome

    def _obstructed(self, served: ServedRule, tracked: Tracked, assessment: Assessment) -> Outcome:
        """The target is still judged, so that its outage reaches an alert."""
        missing = publication.undelivered(assessment.conditions, tracked.bearer, served.shape)
        counted = {(c.type, c.status) for c in tracked.undelivered}
        if any((c.type, c.status) not in counted for c in missing):
            self._metrics.writes.labels("error").inc()
        tracked.written, tracked.undelivered = None, missing
        return Outcome()

    async def _attempt(
        self, served: ServedRule, tracked: Tracked, assessment: Assessment
    ) -> Outcome:
        rule, target, now = served.rule, tracked.bearer, time.monotonic()
        if (plan := self._plan_beside_replicas(served, tracked, assessment, now)) is None:
            return Outcome(0.0)
        last, stands = tracked.written, plan.at > -math.inf
        wanted = wanted_fields(rule, target, list(assessment.judgements.values()))
        has_versions = (rule.versions or rule.owns_status) and not served.drops_versions
        versions = versions_of(tracked) if has_versions else {}
        # The list that is written holds other writers' entries too, and those are no news.
        digest = hash(json.dumps([wanted, versions], sort_keys=True)) if wanted or versions else 0
        if has_versions:
            wanted |= wanted_versions(rule, target, versions)
        fields = changed_fields(target, wanted)
        plan = publication.with_fields(plan, digest, fields, last)
        at = plan.at
        if (
            last
            and last.altered is not None
            and publication.undelivered(last.conditions, target, served.shape)
        ):
            at = min(at, last.written_at + _resend_after(tracked))
        if at == math.inf:
            self._agree(served, tracked, plan)
        # The writer of what is about to be undone may outrank this instance.
        if tracked.rival_seen_at and not self._knows_peers_since(tracked.rival_seen_at):
            return Outcome(_ASK_AGAIN)
        adopting = not tracked.adopted and needs_adoption(target, rule)
        if (allowed := max(now if adopting else at, tracked.quiet_until)) > now:
            return Outcome(allowed - now, stands=stands)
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
        return Outcome(_resend_after(tracked) if tracked.undelivered else math.inf, stands=True)

    def _plan_beside_replicas(
        self, served: ServedRule, tracked: Tracked, assessment: Assessment, now: float
    ) -> Plan | None:
        """Another condctl's write is first given time to prove right. None: that time begins."""
        plan = plan_for(served, tracked, assessment)
        last, overruled = tracked.written, tracked.overruled
        if (
            plan.repair
            and last
            and publication.changed_by_replica(served.rule, tracked.bearer, last)
        ):
            if not last.is_in_a_fight(now):
                tracked.stand_back()
                tracked.overruled, tracked.quiet_until = last, now + _REPLICA_GRACE
                tracked.rival_seen_at = now
                return None
            tracked.rival_seen_at = tracked.rival_seen_at or now
        elif overruled and now >= tracked.quiet_until:
            tracked.overruled = None
            if last is None and plan.at < math.inf and overruled.says(assessment.conditions):
                # The two disagree for good, so from here on it is a fight like any other.
                tracked.written = overruled
                return plan_for(served, tracked, assessment)
        return plan

    def _agree(self, served: ServedRule, tracked: Tracked, plan: Plan) -> None:
        tracked.failures, tracked.undelivered, tracked.overruled = 0, (), None
        tracked.rival_seen_at = 0.0
        if tracked.written is None or tracked.written.shape != served.shape:
            tracked.written = Written(plan.conditions, served.shape, fields=plan.fields)
        elif (tracked.written.conditions, tracked.written.fields) != (plan.conditions, plan.fields):
            tracked.written = replace(
                tracked.written, conditions=plan.conditions, fields=plan.fields
            )

    async def _write(
        self,
        served: ServedRule,
        tracked: Tracked,
        plan: Plan,
        wanted: dict[str, Any],
        changed: dict[str, Any],
    ) -> None:
        rule, shape, target, before = served.rule, served.shape, tracked.bearer, tracked.published()
        last, stored, writer = tracked.written, target, self._bearers.writer(served)
        padding = shape.padding(format_time(time.time()))
        entries = [shape.render(condition) | padding for condition in plan.conditions]
        if rule.strategy == "apply" and not rule.owns_status and changed:
            # An apply of the versions would take over other writers' entries in that list.
            reply = await writer.patch_conditions(target, [], (), changed)
            stored = self._bearers.take(served, tracked, reply)
        # An apply cannot be relied on to remove anything, because another manager may share it.
        if rule.strategy == "apply" and not plan.dropped:
            # The server turns an object whose last field an apply removes into a null.
            fields = {k: v for k, v in wanted.items() if v != {} and rule.owns_status}
            reply = await writer.apply_conditions(stored, entries, fields)
        else:
            reply = await writer.patch_conditions(stored, entries, plan.dropped, changed)
        stored = self._bearers.take(served, tracked, reply)
        self._check_versions(served, stored, changed)
        # A record from long before a transition is taken for another instance's, so it is renewed.
        tracked.changed = True
        tracked.written = publication.after_write(plan, rule, stored, shape, last, time.monotonic())
        tracked.undelivered, tracked.rival_seen_at = (), 0.0
        if tracked.written.altered is not None:
            served.doubt_schema()
            tracked.undelivered = publication.undelivered(plan.conditions, stored, shape)
        if tracked.undelivered:
            lost = ", ".join(condition.type for condition in tracked.undelivered)
            cause = f"the server did not store {lost} as sent; look for a webhook, or at the CRD"
            self._failed(served, tracked, CondctlError(cause))
        else:
            tracked.failures = 0
            self._metrics.writes.labels("written").inc()
        if plan.repair:
            rival = ownership.likely_rival(target.claims, rule.types)
            if last and publication.changed_by_replica(rule, target, last):
                rival = ownership.MANAGER
            again = not tracked.first_warning_of(f"rival {rival}")
            self._announcer.tell(served, tracked, Repaired(rival, again))
        self._announcer.tell_changes(served, tracked, before, plan.conditions)

    def _check_versions(self, served: ServedRule, stored: Target, sent: dict[str, Any]) -> None:
        if "versions" in changed_fields(stored, sent):
            served.drops_versions = True
            remedy = "add status.versions to the CRD, as a list of name and version; then restart"
            log.warning("the server drops versions", kind=str(served.bearer), remedy=remedy)

    async def _create_companion(self, served: ServedRule, tracked: Tracked) -> Outcome:
        # For a target that is being deleted, the garbage collector would only take it again.
        wanted = not tracked.target.deleting and self._term_left() > 0
        if wanted:
            await self._bearers.create_companion(served, tracked)
        tracked.written = None
        return Outcome(0.0 if wanted else math.inf)

    async def _adopt(self, served: ServedRule, tracked: Tracked) -> None:
        try:
            reply = await self._bearers.writer(served).adopt(tracked.bearer, served.rule)
            self._bearers.take(served, tracked, reply)
            log.info("took over the ownership of its conditions")
        except (Forbidden, Invalid, UnreadableReply) as error:
            # The conditions matter more than who is on record as their owner.
            log.warning("cannot move the ownership of conditions", error=str(error))
        tracked.adopted = True

    async def _read_afresh(
        self, served: ServedRule, tracked: Tracked, sent_against: Target, conflict: Conflict
    ) -> Outcome:
        """After a conflict the target is judged again, so that no old value is ever resent."""
        self._metrics.writes.labels("conflict").inc()
        tracked.conflicts += 1
        await asyncio.sleep(conflict_pause(tracked.conflicts))
        reply = await self._bearers.writer(served).read(sent_against.namespace, sent_against.name)
        fresh = self._bearers.take(served, tracked, reply)
        if fresh.uid != sent_against.uid:
            return Outcome()
        if fresh.version == sent_against.version and tracked.conflicts > 1:
            # Nobody else has written, so this is a refusal, and trying at once would be a loop.
            raise Invalid(str(conflict), conflict.status)
        return Outcome(0.0)

    def _failed(self, served: ServedRule, tracked: Tracked, error: CondctlError) -> Outcome:
        tracked.failures += 1
        # A target that was just deleted is no failure: its watch is about to say so.
        gone = tracked.key.uid not in served.targets
        if gone or (isinstance(error, NotFound) and tracked.failures == 1):
            return Outcome(1.0)
        self._metrics.writes.labels("error").inc()
        log.error("cannot write the status", error=str(error))
        if isinstance(error, Invalid | NotFound) and tracked.failures <= 2:
            served.doubt_schema()
        if isinstance(error, ApiError) and error.retry_after:
            tracked.quiet_until = time.monotonic() + error.retry_after
        return Outcome(failed=True)


def _resend_after(tracked: Tracked) -> float:
    return min(_LONGEST_RESEND, 2.0 ** min(tracked.failures, 10))
