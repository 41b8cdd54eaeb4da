"""Which targets this instance is failing to keep current, and why."""

from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from condctl.controller.served import ServedRule
from condctl.controller.tracked import Tracked
from condctl.controller.watches import Watch
from condctl.core.config.rules import Destination
from condctl.core.model.targets import Target
from condctl.core.publish.heartbeat import Coverage

# A watch that is down for less than this is starting, or is between two connections.
BLIND_AFTER = 10.0
_FAILURES_TO_BELIEVE = 3
_MOST_LISTED = 20


def coverages(served: ServedRule) -> list[Coverage]:
    own = _coverage(served)
    has_companions = served.rule.to is Destination.COMPANION
    return [own, own.of_companions(served.resource.kind)] if has_companions else [own]


def _coverage(served: ServedRule) -> Coverage:
    watches: list[Watch[Any]] = [served.target_watch, *served.watches()]
    found = replace(Coverage.of(served.rule, served.resource), blind=any(map(_blindness, watches)))
    if problem := _rule_problem(served):
        return replace(found, problem=problem)
    unkept = list(unkept_targets(served))
    if len(unkept) > _MOST_LISTED and len(unkept) == len(served.targets) + len(served.set_aside):
        return replace(found, problem=unkept[0][1])
    listed = {target.path: problem for target, problem in unkept[:_MOST_LISTED]}
    return replace(found, unkept=listed, more=len(unkept) > _MOST_LISTED)


def unkept_targets(served: ServedRule) -> Iterator[tuple[Target, str]]:
    """Each problem is worded to follow the instance's name."""
    of_all = _rule_problem(served)
    blind = any(map(_blindness, served.watches()))
    for tracked in served.targets.values():
        suspect = of_all or blind or tracked.failures or served.neighbours
        if suspect and (problem := of_all or _target_problem(served, tracked)):
            yield tracked.target, problem
    for uid in served.set_aside:
        if target := served.target_watch.informer.items.get(uid):
            yield target, "has an internal error"


def _target_problem(served: ServedRule, tracked: Tracked) -> str:
    for _, watch in served.unsynced(tracked):
        if problem := _blindness(watch):
            return problem
    if served.clashing_rule(tracked):
        return "has two rules that select it"
    return "cannot write its status" if tracked.failures >= _FAILURES_TO_BELIEVE else ""


def _rule_problem(served: ServedRule) -> str:
    if served.obstacle:
        return "cannot write conditions under the CRD's schema"
    return _blindness(served.target_watch)


def _blindness(watch: Watch[Any]) -> str:
    is_blind = watch.freshness.down_for() >= BLIND_AFTER and not watch.is_excused
    return f"cannot read {watch.informer}" if is_blind else ""
