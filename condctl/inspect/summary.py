"""A target's published conditions, as one row for each prefix."""

from collections.abc import Mapping

from msgspec import Struct

from condctl.heartbeat.staleness import Heartbeats, Liveness, liveness
from condctl.inspect.subjects import UNDECODABLE
from condctl.model.conditions import (
    AVAILABLE,
    DEGRADED,
    FALSE,
    MAIN_TYPES,
    ROLLOUT_REASONS,
    SUSPENDED_REASONS,
    TRUE,
    UNKNOWN,
    Condition,
    Reason,
)
from condctl.model.meta import Resource
from condctl.model.targets import Target

NONE = "<none>"


class Summary(Struct, frozen=True):
    kind: str
    namespace: str
    name: str
    prefix: str
    available: str
    progressing: str
    degraded: str
    # Of the condition that says the most.
    reason: str
    message: str
    since: str
    # No live instance keeps these conditions. None: it cannot be told.
    stale: bool | None = None
    # Who keeps them, or why nobody does, or why it cannot be told.
    reporter: str = ""

    @property
    def unhealthy(self) -> bool:
        return (
            self._is_bad(AVAILABLE, self.available)
            or self._is_bad(DEGRADED, self.degraded)
            or bool(self.stale)
        )

    def _is_bad(self, name: str, status: str) -> bool:
        # The reason is Available's own if that is False, unless Degraded is bad anyway.
        return Condition(name, status, self.reason).is_bad

    def urgency(self) -> tuple[object, ...]:
        """Sorts worst first."""
        well = (
            self.available != FALSE or self.reason in SUSPENDED_REASONS,
            self.degraded != TRUE,
            not self.stale,
            self.available == TRUE,
            self.progressing != TRUE,
        )
        return (*well, self.reason == Reason.AS_EXPECTED, self.kind, self.namespace, self.name)


def summarise(resource: Resource, target: Target, heartbeats: Heartbeats) -> list[Summary]:
    published = target.published()
    if target.is_undecodable:
        published = {
            t: Condition(t, UNKNOWN, Reason.UNREADABLE, f"It {UNDECODABLE}") for t in MAIN_TYPES
        }
    # A lone type such as BackupAvailable is the operator's own, not a prefix.
    prefixes = [
        prefix
        for prefix in sorted({name.removesuffix(MAIN_TYPES[0]) for name in published} | {""})
        if sum(prefix + name in published for name in MAIN_TYPES) >= (2 if prefix else 1)
    ]
    return [
        _summary(
            resource.kind, target, prefix, published, liveness(heartbeats, resource, target, prefix)
        )
        for prefix in prefixes or [""]
    ]


def _summary(
    kind: str, target: Target, prefix: str, published: Mapping[str, Condition], live: Liveness
) -> Summary:
    available, progressing, degraded = (
        published.get(prefix + name) or Condition(name, NONE) for name in MAIN_TYPES
    )
    if degraded.status == TRUE or (
        degraded.reason == Reason.UNREADABLE and available.status != FALSE
    ):
        telling = degraded
    elif available.status != FALSE and (
        progressing.status == TRUE
        or progressing.reason in (*ROLLOUT_REASONS, *SUSPENDED_REASONS, Reason.SCALING)
    ):
        telling = progressing
    else:
        telling = available
    statuses = (available.status, progressing.status, degraded.status)
    return Summary(
        kind,
        target.namespace,
        target.name,
        prefix,
        *statuses,
        telling.reason,
        telling.message,
        telling.since,
        live.stale,
        live.detail,
    )
