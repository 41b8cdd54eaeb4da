"""Sends a target's real write as a server-side dry run, which is checked and not stored."""

import time
from collections.abc import Sequence

from condctl.core.judge.result import Assessment
from condctl.core.judge.tracker import Tracker
from condctl.core.judge.versions import versions_of
from condctl.core.model.errors import CondctlError
from condctl.core.model.resources import Resource
from condctl.core.model.targets import Target
from condctl.core.model.text import format_time
from condctl.core.publish import publication
from condctl.core.publish.shape import Shape
from condctl.core.publish.status_fields import changed_fields, wanted_fields, wanted_versions
from condctl.kube.client import Client, readable_reply
from condctl.kube.errors import Conflict
from condctl.kube.status import StatusWriter

_MOST_TRIED, _ATTEMPTS = 3, 5


def worth_trying(targets: Sequence[Target], types: Sequence[str]) -> list[Target]:
    """A first write has the most to go wrong, so those with no conditions yet come first."""
    return sorted(targets, key=lambda t: types[0] in t.published())[:_MOST_TRIED]


async def try_write(
    client: Client, resource: Resource, shape: Shape, tracker: Tracker, assessment: Assessment
) -> None:
    """It raises the server's refusal, or a Conflict if others keep writing first."""
    rule, target = tracker.rule, tracker.target
    writer = StatusWriter(client, resource, dry_run=True)
    for attempts_left in reversed(range(_ATTEMPTS)):
        plan = publication.plan(assessment.conditions, rule, target, shape, None, time.time())
        padding = shape.padding(format_time(time.time()))
        entries = [shape.render(condition) | padding for condition in plan.conditions]
        fields = wanted_fields(rule, target, list(assessment.judgements.values()))
        if rule.versions or rule.owns_status:
            fields |= wanted_versions(rule, target, versions_of(tracker))
        try:
            if rule.strategy == "apply":
                own = {k: v for k, v in fields.items() if v != {} and rule.owns_status}
                reply = await writer.apply_conditions(target, entries, own)
            else:
                changed = changed_fields(target, fields)
                reply = await writer.patch_conditions(target, entries, plan.dropped, changed)
            break
        except Conflict:
            if not attempts_left:
                raise
            with readable_reply():
                target = rule.reader(await writer.read(target.namespace, target.name))
    with readable_reply():
        stored = rule.reader(reply)
    if lost := publication.undelivered(plan.conditions, stored, shape):
        raise CondctlError(f"it would not store {', '.join(c.type for c in lost)} as sent")
