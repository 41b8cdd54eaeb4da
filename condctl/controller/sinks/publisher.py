"""What the reconciler hands its result to, and the sink that writes nothing."""

import math
import time
from typing import Protocol

from msgspec import Struct

from condctl.controller.served import ServedRule
from condctl.controller.sinks.announcements import Announcer
from condctl.controller.tracked import Tracked
from condctl.core.judge.result import Assessment
from condctl.core.publish import publication
from condctl.core.publish.publication import Plan, Written


class Outcome(Struct, frozen=True, gc=False):
    # In how many seconds to look again.
    wait: float = math.inf
    # The decided statuses and reasons are the published ones, though a message may still be due.
    stands: bool = False
    # The write failed, and the queue says when to try again.
    failed: bool = False


class Publisher(Protocol):
    async def publish(
        self, served: ServedRule, tracked: Tracked, assessment: Assessment
    ) -> Outcome: ...


class UnwrittenSink:
    """For a dry run, and for a rule whose conditions go only into the metrics."""

    def __init__(self, announcer: Announcer) -> None:
        self._announcer = announcer

    async def publish(
        self, served: ServedRule, tracked: Tracked, assessment: Assessment
    ) -> Outcome:
        if served.obstacle:
            return Outcome()
        conditions = plan_for(served, tracked, assessment).conditions
        self._announcer.tell_changes(served, tracked, tracked.published(), conditions)
        tracked.written = Written(conditions, served.shape)
        return Outcome(stands=True)


def plan_for(served: ServedRule, tracked: Tracked, assessment: Assessment) -> Plan:
    return publication.plan(
        assessment.conditions,
        served.rule,
        tracked.bearer,
        served.shape,
        tracked.written,
        time.time(),
    )
