"""A pool: workloads that are judged as one, by their sums."""

import math
from collections.abc import Mapping

from msgspec.structs import replace

from condctl.conditions.deadlines import Timers
from condctl.conditions.state import Result, State, query_key
from condctl.conditions.tracker import Tracker
from condctl.model.conditions import (
    IS_AVAILABLE,
    IS_HEALTHY,
    IS_UP_TO_DATE,
    Judgement,
    Label,
    Reason,
    Verdict,
)
from condctl.model.expressions import ExpressionError, evaluate
from condctl.model.workloads import Policy
from condctl.selection.queries import Query
from condctl.workloads.protocol import Tally

_SHORT_OF_PODS = (Reason.REPLICAS_UNAVAILABLE, Reason.SCALING_STALLED)


def judge_pool(tracker: Tracker, query: Query, timers: Timers, result: Result) -> None:
    """Its members keep their own faults, so that a message names the one that has it."""
    entry, state = query.entry, result.state
    label = Label("Pool", f"of {query.label(tracker.target.namespace).in_sentence}")
    policy = entry.policy
    members = {
        uid: link.kind.tally(link.memory)
        for uid in result.workloads
        if isinstance(uid, str) and (link := state.workloads[uid]).query.entry is entry
    }
    size = sum(member.desired for member in members.values())
    available = sum(member.available for member in members.values())
    desired = _desired(tracker, entry.desired, result)
    wanted = size if desired is None else desired
    is_whole = size >= wanted and not any(member.installing for member in members.values())
    if is_whole and (members or desired == 0):
        state.established |= {query_key(query)}
    established = query_key(query) in state.established
    tolerated = available >= wanted - policy.tolerated(wanted) and bool(policy.tolerated(wanted))
    scaling = Verdict.about(label, False, Reason.SCALING)
    updated = _follow_images(state, members, is_whole)
    pods = {uid: member for uid, member in members.items() if member.family}
    has_lost_one = any(_has_lost_pods(result, uid) for uid in pods)
    for uid, member in members.items():
        judgement = replace(result.workloads[uid], optional=True)
        result.workloads[uid] = _as_member(
            judgement, member, established and uid not in updated, tolerated
        )
    progressing = Verdict(False, Reason.AS_EXPECTED, label, IS_UP_TO_DATE)
    if size != wanted:
        progressing = scaling if established else Verdict.about(label, True, Reason.ROLLING_OUT)
    degraded = Verdict(False, Reason.AS_EXPECTED, label, IS_HEALTHY)
    short = size < wanted - policy.tolerated(wanted)
    if short and timers.has_lasted(label, Reason.SCALING_STALLED, policy.degraded_after):
        degraded = Verdict.about(
            label, True, Reason.SCALING_STALLED, f"{size} of {wanted} asked for"
        )
        progressing = scaling
    if updated:
        counts = f"{len(updated)} of {wanted} updated"
        progressing, late = (
            Verdict.about(label, True, Reason.ROLLING_OUT, counts),
            Reason.PROGRESS_DEADLINE_EXCEEDED,
        )
        # A new pod that is starting has a deadline of its own.
        is_moving = any(members[uid].installing for uid in updated)
        if timers.has_lasted(label, late, policy.progress_deadline, is_excused=is_moving):
            degraded = Verdict.about(label, True, late, counts)
        if degraded.reason is late or any(
            result.workloads[uid].degraded.reason is late for uid in updated
        ):
            progressing = Verdict.about(label, False, late, counts)
    # A pod that is made in place of a lost one is an attempt, until it is ready.
    lost = Reason.REPLICAS_UNAVAILABLE
    is_short = available < wanted - policy.tolerated(wanted)
    unready = (result.workloads[uid] for uid, pod in pods.items() if pod.available < pod.desired)
    if is_short and any(pod.degraded.reason is lost for pod in unready):
        # A pod's own clock can have begun before the pool's, and ends with that pod.
        timers.run_out(label, lost)
    elif is_short and not has_lost_one and timers.is_running(label, lost):
        if timers.has_lasted(label, lost, policy.degraded_after) and not degraded.holds:
            degraded = Verdict.about(label, True, lost, f"{available} of {wanted} available")
    elif is_short and has_lost_one:
        timers.has_lasted(label, lost, policy.degraded_after)
    serving = _available(label, available, wanted, policy)
    down = (
        result.workloads[uid]
        for uid, member in members.items()
        if member.available < member.desired
    )
    is_growing = size < wanted and not degraded.holds
    routine_until = min(
        (one.routine_until for one in down), default=math.inf if is_growing else 0.0
    )
    result.workloads[query] = Judgement(
        label, serving, progressing, degraded, entry.optional, routine_until=routine_until
    )


def _has_lost_pods(result: Result, uid: str) -> bool:
    reasons = (
        result.workloads[uid].degraded.reason,
        *(d.reason for d in result.deadlines.get(uid, ())),
    )
    return Reason.REPLICAS_UNAVAILABLE in reasons


def _follow_images(state: State, members: Mapping[str, Tally], is_whole: bool) -> set[str]:
    """The pods that are replacing others with new images, for as long as that is under way."""
    known, updated = dict(state.pod_templates or {}), set()
    for family in {member.family for member in members.values()} - {0}:
        own = {uid: member for uid, member in members.items() if member.family == family}
        before = {template for template, its in known.items() if its == family}
        present = {member.template for member in own.values()}
        new = {uid for uid, member in own.items() if member.template not in before}
        is_over = is_whole and not before <= present and all(own[uid].available for uid in new)
        if before and new and not is_over:
            updated |= new
        elif new:
            known = {t: its for t, its in known.items() if its != family} | dict.fromkeys(
                present, family
            )
    state.pod_templates = known or None
    return updated


def _desired(tracker: Tracker, expression: str, result: Result) -> int | None:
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
            causes = own.degraded.causes
            own = replace(
                own, degraded=Verdict.about(label, True, Reason.SCALING_STALLED, causes=causes)
            )
    if tolerated and own.degraded.reason in _SHORT_OF_PODS:
        well = Verdict(False, Reason.AS_EXPECTED, label, IS_HEALTHY)
        own = replace(own, degraded=well)
    return own


def _available(label: Label, available: int, wanted: int, policy: Policy) -> Verdict:
    if wanted == 0:
        return Verdict.about(label, policy.zero_is_available, Reason.SCALED_TO_ZERO)
    if available == 0:
        return Verdict.about(label, False, Reason.NO_PODS_AVAILABLE, f"0 of {wanted}")
    if available < policy.needed(wanted):
        counts = f"{available} of {wanted} available, {policy.needed(wanted)} needed"
        return Verdict.about(label, False, Reason.BELOW_MINIMUM_AVAILABLE, counts)
    return Verdict(True, Reason.AS_EXPECTED, label, IS_AVAILABLE)
