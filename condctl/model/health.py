"""The state of an object that is not a workload."""

from collections.abc import Iterable, Mapping
from enum import StrEnum
from typing import Any, TypeVar

from msgspec import Struct

from condctl.model.text import parse_time, printable, shorten

T = TypeVar("T")


class Health(StrEnum):
    """Of several signs on one object, the first in this order decides."""

    SUSPENDED = "Suspended"
    FAILED = "Failed"
    IN_PROGRESS = "InProgress"
    CURRENT = "Current"
    UNKNOWN = "Unknown"


_RANK = {health: rank for rank, health in enumerate(Health)}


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
    # The type of the condition that says so, if a condition does.
    condition: str = ""

    @classmethod
    def by(cls, health: Health, condition: Mapping[str, Any], *, is_final: bool = False) -> "Sign":
        """The sign that one condition gives."""
        name, status, reason = (
            shown(condition.get(key) or "") for key in ("type", "status", "reason")
        )
        why = f"{name} is {status or False}" + (f" for {reason}" if reason else "")
        detail = one_line(str(condition.get("message") or ""))
        since = parse_time(condition.get("lastTransitionTime")) or 0.0
        return cls(health, why, detail, since, is_final, condition=name)

    def __str__(self) -> str:
        return f"{self.why}: {self.detail}" if self.why and self.detail else self.why or self.detail


CURRENT = Sign(Health.CURRENT)


def shown(value: object) -> str:
    return printable(shorten(str(value), 60))


def one_line(text: str) -> str:
    """A controller's message, made safe and short enough to quote."""
    return printable(shorten(" ".join(text.split()), 300))


def worst(signs: Iterable[Sign], default: T) -> Sign | T:
    """Of two that are equally bad, a final one is best, and then one that explains itself."""
    return min(
        signs,
        key=lambda sign: (_RANK[sign.health], not sign.is_final, not sign.detail),
        default=default,
    )
