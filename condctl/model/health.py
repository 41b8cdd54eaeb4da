"""The state of an object that is not a workload."""

from collections.abc import Iterable, Mapping
from enum import StrEnum
from typing import Any

from msgspec import Struct

from condctl.model.conditions import as_generation
from condctl.model.meta import dig
from condctl.model.text import parse_time, printable, shorten


class Health(StrEnum):
    """Of several signs on one object, the first in this order decides."""

    SUSPENDED = "Suspended"
    FAILED = "Failed"
    IN_PROGRESS = "InProgress"
    CURRENT = "Current"
    UNKNOWN = "Unknown"


class Sign(Struct, frozen=True, gc=False):
    health: Health
    # The field that says so. It holds no free text, so that it stays the same while that holds.
    why: str = ""
    # Its controller's own words. Only a terminal shows them.
    detail: str = ""
    # The time of day since which the object says that this has held, or 0.
    since: float = 0.0
    # It will not change by itself, as when a Job has ended.
    is_final: bool = False
    # It may be so for any time with nothing wrong, as a Job that runs or a claim with no consumer.
    is_routine: bool = False

    @classmethod
    def by(cls, health: Health, condition: Mapping[str, Any], *, is_final: bool = False) -> "Sign":
        """The sign that one condition gives."""
        name, status, reason = (
            shown(condition.get(key) or "") for key in ("type", "status", "reason")
        )
        why = f"{name} is {status or False}" + (f" for {reason}" if reason else "")
        detail = printable(shorten(" ".join(str(condition.get("message") or "").split()), 300))
        return cls(
            health, why, detail, parse_time(condition.get("lastTransitionTime")) or 0.0, is_final
        )

    def __str__(self) -> str:
        return f"{self.why}: {self.detail}" if self.why and self.detail else self.why or self.detail


CURRENT = Sign(Health.CURRENT)


def shown(value: object) -> str:
    return printable(shorten(str(value), 60))


def worst(signs: Iterable[Sign], default: Sign) -> Sign:
    return min(
        signs, key=lambda sign: ([*Health].index(sign.health), not sign.is_final), default=default
    )


def of_stale_status(body: Mapping[str, Any]) -> Sign | None:
    """Whatever a status says, it may be about the spec before."""
    generation = as_generation(dig(body, "metadata", "generation")) or 0
    seen = as_generation(dig(body, "status", "observedGeneration"))
    is_stale = seen is not None and seen < generation
    return (
        Sign(Health.IN_PROGRESS, "its controller has not seen its latest spec")
        if is_stale
        else None
    )
