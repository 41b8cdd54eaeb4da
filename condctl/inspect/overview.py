"""Every workload judged, as one row for each top owner or Helm release."""

from collections import defaultdict
from collections.abc import Sequence
from enum import StrEnum

from msgspec import Struct

from condctl.core.judge.decision import combine_all
from condctl.core.model.conditions import AVAILABLE, DEGRADED, Condition, Reason
from condctl.core.model.text import printable
from condctl.inspect.census import Census, Examined
from condctl.inspect.owners import Owners, Top


class State(StrEnum):
    """Worst first."""

    UNAVAILABLE = "Unavailable"
    DEGRADED = "Degraded"
    # Its pods show a fault, which has not lasted long enough to be Degraded.
    FAILING = "Failing"
    ROLLING_OUT = "RollingOut"
    PAUSED = "Paused"
    # It is scaling, or replacing a pod.
    SCALING = "Scaling"
    HEALTHY = "Healthy"
    SCALED_TO_ZERO = "ScaledToZero"


_RANK = {state: rank for rank, state in enumerate(State)}


class Row(Struct, frozen=True):
    kind: str
    namespace: str
    name: str
    state: State
    available: str
    progressing: str
    degraded: str
    # These three are about its worst workload.
    reason: str
    message: str
    cause: str
    workloads: tuple[str, ...]

    @property
    def unhealthy(self) -> bool:
        statuses = {AVAILABLE: self.available, DEGRADED: self.degraded}
        return any(Condition(name, status, self.reason).is_bad for name, status in statuses.items())


def overview(census: Census, owners: Owners) -> list[Row]:
    groups: dict[Top, list[Examined]] = defaultdict(list)
    for uid, workload in census.workloads.items():
        if not workload.deleting:
            top = owners.top(workload.kind, census.lineages[uid])
            groups[top] += census.examine(census.look.track_alone(workload))[1]
    rows = [_row(top, members) for top, members in sorted(groups.items(), key=lambda g: g[0])]
    return sorted(rows, key=lambda row: _RANK[row.state])


def _row(top: Top, members: Sequence[Examined]) -> Row:
    ranked = sorted(
        members, key=lambda m: (_RANK[_state(m)], not m.details.cause, m.judgement.label)
    )
    worst, state = ranked[0], _state(ranked[0])
    # A workload that is at zero replicas beside others is no outage.
    running = [m.judgement for m in ranked if _state(m) is not State.SCALED_TO_ZERO]
    available, progressing, degraded = combine_all(running or [worst.judgement]).values()
    own = worst.judgement
    telling = next(
        (
            v
            for v in (own.degraded, own.available, own.progressing)
            if v.reason != Reason.AS_EXPECTED
        ),
        own.available,
    )
    cause = printable(worst.details.cause)
    if state not in (State.HEALTHY, State.SCALED_TO_ZERO):
        subject = "" if top.kind == worst.workload.kind and len(members) == 1 else f"{own.label}: "
        counts = telling.message if telling.reason != Reason.AS_EXPECTED else worst.details.evidence
        cause = subject + (cause or counts.removeprefix(f"{own.label} "))
        if troubled := sum(_RANK[_state(m)] <= _RANK[State.FAILING] for m in ranked[1:]):
            cause += f"; and {troubled} more"
    return Row(
        top.kind,
        top.namespace,
        top.name,
        state,
        available.status,
        progressing.status,
        degraded.status,
        telling.reason.value,
        telling.message,
        cause,
        tuple(member.judgement.label for member in ranked),
    )


def _state(member: Examined) -> State:
    judgement = member.judgement
    at_zero = judgement.available.reason is Reason.SCALED_TO_ZERO
    if not (judgement.available.holds or at_zero):
        return State.UNAVAILABLE
    if judgement.degraded.holds:
        return State.DEGRADED
    if member.details.cause:
        return State.FAILING
    if judgement.progressing.holds:
        return State.ROLLING_OUT
    if judgement.progressing.reason in (Reason.PAUSED, Reason.AWAITING_POD_DELETION):
        return State.PAUSED
    if at_zero:
        return State.SCALED_TO_ZERO
    return State.HEALTHY if member.details.complete else State.SCALING
