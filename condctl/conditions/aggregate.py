"""A target's conditions, from the judgements of its workloads."""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from condctl.config.rules import Rule
from condctl.model.conditions import (
    AVAILABLE,
    DEGRADED,
    DELETING,
    FALSE,
    NONE_REQUIRED,
    NOT_MOVING,
    NOT_STALLED,
    PROGRESSING,
    RANK,
    READY,
    ROLLOUT_REASONS,
    SUSPENDED,
    TRUE,
    UNKNOWN,
    Condition,
    Judgement,
    Reason,
    Verdict,
)

_NOT_STALLED = Verdict(False, Reason.AS_EXPECTED, None, NOT_STALLED)


def combine_all(judgements: Sequence[Judgement]) -> dict[str, Verdict]:
    required = [j.available for j in judgements if not j.optional]
    # With nothing but workloads that are yet to come, nothing is known to serve.
    expected = (j.available for j in judgements if _is_expected(j))
    return {
        AVAILABLE: _combine(required or list(expected), decisive=False),
        PROGRESSING: _combine([j.progressing for j in judgements], decisive=True),
        DEGRADED: _combine([j.degraded for j in judgements], decisive=True),
    }


def _is_expected(judgement: Judgement) -> bool:
    available = judgement.available
    return available.holds is None and available.reason is Reason.WORKLOAD_MISSING


def with_fault(degraded: Verdict, fault: Verdict) -> Verdict:
    """Add a fault of the target's own to those of its workloads."""
    return _combine([degraded, fault], decisive=True)


def with_concerns(degraded: Verdict, concerns: Sequence[Judgement]) -> Verdict:
    """One that is not overdue yet is still named, so that the message does not call all well."""

    def as_fault(concern: Judgement) -> Verdict:
        if concern.degraded.holds is not False:
            return concern.degraded
        return replace(concern.degraded, reason=Reason.AS_EXPECTED, noteworthy=True)

    return _combine([degraded, *map(as_fault, concerns)], decisive=True)


def decide(
    rule: Rule,
    judgements: Sequence[Judgement],
    combined: Mapping[str, Verdict] | None = None,
    concerns: Sequence[Judgement] = (),
    awaited: Verdict | None = None,
) -> tuple[Condition, ...]:
    """`combined` is what `combine_all` gave, with any amendments.

    `awaited` says that the operator has yet to act on the latest spec.
    """
    verdicts = [*(combined or combine_all(judgements)).values()]
    if rule.kstatus:
        ready, reconciling, stalled = _kstatus(judgements, *verdicts)
        if concerns and ready.holds is not False:
            ready = _combine([_restate(False, c.available) for c in concerns], decisive=False)
        moving = [c.progressing for c in concerns if c.progressing.holds]
        if moving and not (reconciling.holds or stalled.holds):
            reconciling = _combine(moving, decisive=True)
        # Helm and Flux give up on Stalled, so it must not outlast the arrival of a fix.
        faults = [j for j in (*judgements, *concerns) if j.degraded.holds]
        if stalled.holds and faults and all(j.is_recovering for j in faults):
            reconciling, stalled = stalled, _NOT_STALLED
        if awaited:
            ready = ready if ready.holds is False else _restate(False, awaited)
            reconciling, stalled = reconciling if reconciling.holds else awaited, _NOT_STALLED
        verdicts += [ready, reconciling, stalled]
    return tuple(
        Condition(name, verdict.status, verdict.reason.value, verdict.message)
        for name, verdict in zip(rule.types, verdicts, strict=True)
    )


def suspended(conditions: Sequence[Condition], reason: Reason) -> tuple[Condition, ...]:
    """The conditions of a target that is suspended or being deleted."""
    suspended = reason is Reason.SUSPENDED
    message = SUSPENDED if suspended else DELETING
    available, *others = conditions
    if available.status == FALSE:
        available = Condition(available.type, FALSE, reason.value, message)
    statuses = (TRUE if suspended and c.type == READY else FALSE for c in others)
    return available, *(
        Condition(c.type, s, reason.value, message) for c, s in zip(others, statuses, strict=True)
    )


def undecided(rule: Rule, reason: Reason, message: str) -> tuple[Condition, ...]:
    return tuple(Condition(name, UNKNOWN, reason.value, message) for name in rule.types)


def _combine(verdicts: list[Verdict], *, decisive: bool) -> Verdict:
    """One workload with the `decisive` value decides, even beside one that is unknown."""
    if len(verdicts) == 1:
        return verdicts[0]
    if not verdicts:
        return Verdict(not decisive, Reason.AS_EXPECTED, None, NONE_REQUIRED)
    deciding = (
        [verdict for verdict in verdicts if verdict.holds == decisive]
        or [verdict for verdict in verdicts if verdict.holds is None]
        or verdicts
    )
    notable = [v for v in deciding if v.noteworthy or v.reason is not Reason.AS_EXPECTED]
    listed = sorted(
        notable or deciding, key=lambda v: (RANK[v.reason], f"{v.label or ''} {v.phrase}".lstrip())
    )
    return replace(listed[0], noteworthy=False, parts=tuple(listed))


def _kstatus(
    judgements: Sequence[Judgement], available: Verdict, progressing: Verdict, degraded: Verdict
) -> list[Verdict]:
    rollouts = [
        j.progressing
        for j in judgements
        if j.progressing.holds or j.progressing.reason in ROLLOUT_REASONS
    ]
    down = [
        j.available
        for j in judgements
        if j.available.holds is False
        and not (j.optional or j.available.reason is Reason.SCALED_TO_ZERO)
    ]
    expected = [
        j.available
        for j in judgements
        if j.available.reason is Reason.WORKLOAD_MISSING and not j.degraded.holds
    ]
    unknown = next((j.degraded for j in judgements if j.degraded.holds is None), None)
    # Ready gives the most telling reason, so it can stand for the whole target in a table.
    if degraded.holds:
        ready = _restate(False, degraded)
    elif rollouts or down:
        ready = _restate(False, _combine(rollouts or down, decisive=bool(rollouts)))
    else:
        ready = unknown or _restate(True, available)

    if progressing.holds or expected:
        cause = progressing if progressing.holds else _combine(expected, decisive=False)
        reconciling = _restate(True, cause)
    else:
        reconciling = unknown or Verdict(False, Reason.AS_EXPECTED, None, NOT_MOVING)

    if degraded.holds and not progressing.holds:
        return [ready, reconciling, degraded]
    return [ready, reconciling, unknown if unknown and not progressing.holds else _NOT_STALLED]


def _restate(holds: bool | None, verdict: Verdict) -> Verdict:
    return replace(verdict, holds=holds, noteworthy=False)
