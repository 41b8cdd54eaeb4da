"""Judges the workloads of an entry as one, by their sums."""

from msgspec.structs import replace

from condctl.core.judge.record import query_key
from condctl.core.judge.result import Assessment
from condctl.core.judge.timers import Timers
from condctl.core.judge.tracker import Tracker
from condctl.core.kinds.protocol import Tally
from condctl.core.model import messages
from condctl.core.model.conditions import Reason
from condctl.core.model.expressions import ExpressionError, evaluate
from condctl.core.model.policy import Policy
from condctl.core.model.verdicts import Judgement, Verdict
from condctl.core.select.queries import Query

_SHORT_OF_PODS = (Reason.REPLICAS_UNAVAILABLE, Reason.SCALING_STALLED)


def assess_pool(tracker: Tracker, query: Query, timers: Timers, result: Assessment) -> None:
    """Its members keep their own faults, so that a message names the one that has it."""
    entry, whole = query.entry, tracker.more()
    label, policy = (
        f"Pool of {query.label(tracker.target.namespace).replace('Owned', 'owned')}",
        entry.policy,
    )
    members = {
        uid: link.kind.tally(link.memory)
        for uid in result.judgements
        if isinstance(uid, str) and (link := tracker.links[uid]).query.entry is entry
    }
    size = sum(member.desired for member in members.values())
    available = sum(member.available for member in members.values())
    desired = _desired(tracker, entry.desired, result)
    wanted = size if desired is None else desired
    is_whole = size >= wanted and not any(member.installing for member in members.values())
    if is_whole and (members or desired == 0) and query_key(query) not in whole.established:
        whole.established |= {query_key(query)}
        tracker.changed = True
    established = query_key(query) in whole.established
    tolerated = available >= wanted - policy.tolerated(wanted) and bool(policy.tolerated(wanted))
    scaling = Verdict.about(label, False, Reason.SCALING)
    for uid, member in members.items():
        judgement = replace(result.judgements[uid], optional=True)
        result.judgements[uid] = _as_member(judgement, member, established, tolerated)
    progressing = Verdict(False, Reason.AS_EXPECTED, messages.clause(label, messages.IS_UP_TO_DATE))
    if size != wanted:
        progressing = scaling if established else Verdict.about(label, True, Reason.ROLLING_OUT)
    degraded = Verdict(False, Reason.AS_EXPECTED, messages.clause(label, messages.IS_HEALTHY))
    short = size < wanted - policy.tolerated(wanted)
    if short and timers.has_lasted(label, Reason.SCALING_STALLED, policy.degraded_after):
        degraded = Verdict.about(
            label, True, Reason.SCALING_STALLED, f"{size} of {wanted} asked for"
        )
        progressing = scaling
    serving = _available(label, available, wanted, policy)
    result.judgements[query] = Judgement(label, serving, progressing, degraded, entry.optional)


def _desired(tracker: Tracker, expression: str, result: Assessment) -> int | None:
    try:
        return max(0, evaluate(expression, tracker.target.whole(), int)) if expression else None
    except ExpressionError as error:
        result.complaints.append(f"desired: {error}")
        return None


def _as_member(own: Judgement, member: Tally, established: bool, tolerated: bool) -> Judgement:
    label = own.label
    if member.installing and established:
        own = replace(own, progressing=Verdict.about(label, False, Reason.SCALING))
        if own.degraded.reason is Reason.PROGRESS_DEADLINE_EXCEEDED:
            causes = own.degraded.message.partition("): ")[2]
            own = replace(
                own, degraded=Verdict.about(label, True, Reason.SCALING_STALLED, causes=causes)
            )
    if tolerated and own.degraded.reason in _SHORT_OF_PODS:
        well = Verdict(False, Reason.AS_EXPECTED, messages.clause(label, messages.IS_HEALTHY))
        own = replace(own, degraded=well)
    return own


def _available(label: str, available: int, wanted: int, policy: Policy) -> Verdict:
    if wanted == 0:
        return Verdict.about(label, policy.zero_is_available, Reason.SCALED_TO_ZERO)
    if available == 0:
        return Verdict.about(label, False, Reason.NO_PODS_AVAILABLE, f"0 of {wanted}")
    if available < policy.min_available:
        counts = f"{available} of {wanted} available, {policy.min_available} needed"
        return Verdict.about(label, False, Reason.BELOW_MINIMUM_AVAILABLE, counts)
    return Verdict(True, Reason.AS_EXPECTED, messages.clause(label, messages.IS_AVAILABLE))
