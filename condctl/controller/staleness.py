"""Which targets this instance is failing to keep current, and why."""

from collections.abc import Iterator

from msgspec.structs import replace

from condctl.cache.cache import Cache
from condctl.cache.source import Source
from condctl.config.rules import Destination
from condctl.controller.served import KeptTarget, ServedRule
from condctl.heartbeat import writer_choice
from condctl.heartbeat.format import Coverage

# A source that is not synced for less than this is starting, or is between two connections.
UNSYNCED_AFTER = 10.0
_FAILURES_TO_BELIEVE = 3
_MOST_LISTED = 20


def coverages(served: ServedRule, cache: Cache) -> list[Coverage]:
    own = _coverage(served, cache)
    has_companions = served.rule.to is Destination.COMPANION
    return [own, own.of_companions(served.resource)] if has_companions else [own]


def impairment(served: ServedRule, *, unreadable: bool = False) -> int:
    unwritable = bool(served.obstacle) or not served.may_patch
    return writer_choice.impairment(
        unreadable=unreadable, unwritable=unwritable, lacking=len(served.lacking)
    )


def stale_targets(served: ServedRule, cache: Cache) -> Iterator[tuple[KeptTarget, str]]:
    """Each problem is worded to follow the instance's name."""
    of_all, any_unsynced = _rule_problem(served), any(map(_outage, cache.required()))
    for tracked in served.targets.values():
        problem = of_all or (any_unsynced and _source_problem(tracked)) or _own_problem(tracked)
        if problem:
            yield tracked, problem


def _coverage(served: ServedRule, cache: Cache) -> Coverage:
    stale = list(stale_targets(served, cache))
    unreadable = bool(_outage(served.source)) or any(_source_problem(t) for t, _ in stale)
    weight = impairment(served, unreadable=unreadable)
    found = replace(
        Coverage.of(served.rule, served.resource),
        is_impaired=weight > 0,
        impairment=weight,
        theirs=dict(served.theirs),
    )
    if problem := _rule_problem(served):
        return replace(found, problem=problem)
    if len(stale) > _MOST_LISTED and len(stale) == len(served.targets):
        return replace(found, problem=stale[0][1])
    listed = {tracked.target.path: problem for tracked, problem in stale[:_MOST_LISTED]}
    return replace(found, unkept=listed, more=len(stale) > _MOST_LISTED)


def _rule_problem(served: ServedRule) -> str:
    if served.obstacle:
        return "cannot write conditions under the CRD's schema"
    return _outage(served.source)


def _source_problem(tracked: KeptTarget) -> str:
    return next(filter(None, (_outage(source) for _, source in tracked.unsynced())), "")


def _own_problem(tracked: KeptTarget) -> str:
    if tracked.has_error:
        return "has an internal error"
    if tracked.target.is_undecodable:
        return "cannot decode it"
    if tracked.served.neighbours and tracked.served.clashing_rule(tracked.target):
        return "has two rules that select it"
    return "cannot write its status" if tracked.write_state.failures >= _FAILURES_TO_BELIEVE else ""


def _outage(source: Source) -> str:
    has_lasted = not source.is_synced and source.freshness.down_for() >= UNSYNCED_AFTER
    return f"cannot read {source}" if has_lasted else ""
