"""Reads the health of an object of any kind, by the conventions that operators share."""

import re
from collections.abc import Iterator
from enum import StrEnum
from typing import Any

from msgspec import Struct

from condctl.core.model.conditions import FALSE, TRUE, as_generation
from condctl.core.model.nesting import dig
from condctl.core.model.text import printable, shorten

Json = dict[str, Any]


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


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_FAULT = _words(
    "fail failed failure failures failing error errors errored err degraded stalled invalid "
    "unhealthy lost red denied rejected aborted crashed timeout missing orphan orphaned conflict "
    "conflicts unavailable unreachable noncompliant exception"
)
_UNDER_WAY = _words(
    "progress progressing reconciling pending creating updating deploying installing provisioning "
    "initializing starting waiting upgrading rolling issuing restoring scaling terminating "
    "deleting stopping migrating applying yellow scheduling unknown pausing restarting"
)
_HELD = _words("paused suspended stopped hibernated")
_WELL = _words(
    "ready available healthy synced synchronized succeeded success successful complete completed "
    "established installed deployed reconciled accepted programmed resolved applied valid active "
    "running bound compliant admitted provisioned promoted green ok online normal configured"
)
_NEGATION = _words("not no non")
_STATE_KEY = re.compile(r"(?i)(phase|state|status|health|compliant)$")
_COUNTS = (("readyReplicas", "replicas"), ("availableReplicas", "replicas"), ("ready", "size"))
_MOST_CONDITIONS = 200


def by_convention(thing: Json) -> Sign:
    status = thing["status"] if isinstance(thing.get("status"), dict) else {}
    for key in ("suspend", "suspended", "paused"):
        if dig(thing, "spec", key) is True:
            return Sign(Health.SUSPENDED, f"spec.{key} is true")
    generation = as_generation(dig(thing, "metadata", "generation")) or 0
    seen = as_generation(status.get("observedGeneration"))
    if seen is not None and seen < generation:
        return Sign(Health.IN_PROGRESS, "its controller has not seen its latest spec")
    signs = [*_of_conditions(status, generation), *_of_states(status), *_of_counts(status)]
    nothing = Sign(
        Health.UNKNOWN, "its status fits no convention" if status else "it has no status"
    )
    return min(signs, key=lambda sign: [*Health].index(sign.health), default=nothing)


def _split(text: object) -> list[str]:
    """The words of CamelCase or of a phrase. A prefix such as example.com/ is dropped."""
    name = str(text or "")[:200].rpartition("/")[2]
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Za-z][a-z]*", name)]


def _shown(value: object) -> str:
    return printable(shorten(str(value), 60))


def _conditions(status: Json) -> Iterator[Json]:
    """They may be one level down, as for each parent of a route."""
    holders = [status]
    for value in status.values():
        holders += [value] if isinstance(value, dict) else []
        if isinstance(value, list):
            holders += [item for item in value[:_MOST_CONDITIONS] if isinstance(item, dict)]
    for holder in holders:
        if isinstance(found := holder.get("conditions"), list):
            yield from (entry for entry in found[:_MOST_CONDITIONS] if isinstance(entry, dict))


def _of_conditions(status: Json, generation: int) -> Iterator[Sign]:
    for entry in _conditions(status):
        name, value, reason = entry.get("type"), str(entry.get("status")), entry.get("reason")
        health = _of_condition(_split(name), value, set(_split(reason)))
        seen = as_generation(entry.get("observedGeneration"))
        if health is Health.CURRENT and seen and seen < generation:
            yield Sign(Health.IN_PROGRESS, f"{_shown(name)} is about an earlier spec")
        elif health:
            because = f" for {_shown(reason)}" if reason else ""
            yield Sign(health, f"{_shown(name)} is {_shown(value)}{because}")


def _of_condition(name: list[str], value: str, reason: set[str]) -> Health | None:
    negated, last = not _NEGATION.isdisjoint(name), "".join(name[-1:])
    is_fault = (last in _FAULT or "".join(name[:1]) == "invalid") != (
        negated and last in _FAULT | _WELL
    )
    if is_fault:
        return Health.FAILED if value == TRUE else None
    if last in _HELD:
        return Health.SUSPENDED if value == TRUE and len(name) == 1 else None
    if not _UNDER_WAY.isdisjoint(name) and last not in _WELL:
        # A Deployment, and what copies it, stays Progressing once it is done.
        if value == TRUE:
            return None if reason & _WELL else Health.IN_PROGRESS
        return Health.FAILED if reason & {"exceeded", "aborted"} else None
    if last not in _WELL:
        return None
    if value == TRUE and "partially" not in name:
        # Some call a run Complete however it ended, and say how in the reason.
        return Health.FAILED if "failed" in reason and not reason & _NEGATION else Health.CURRENT
    if reason & _HELD:
        return Health.SUSPENDED
    if reason & {"disabled", "skipped"} and len(name) > 1:
        return None  # A part that is switched off is not missed.
    return Health.FAILED if value == FALSE and reason & _FAULT else Health.IN_PROGRESS


def _of_states(status: Json, path: str = "") -> Iterator[Sign]:
    for key, value in status.items():
        if not _STATE_KEY.search(key) or key.startswith(("desired", "previous", "last")):
            continue
        if isinstance(value, dict) and not path:
            yield from _of_states(value, f"{key}.")
        elif isinstance(value, str) and (health := _of_state(_split(value))):
            yield Sign(health, f"{_shown(path + key)} is {_shown(' '.join(value.split()[:1]))}")


def _of_state(words: list[str]) -> Health | None:
    found = set(words)
    if found & _FAULT or "".join(words) in _FAULT:
        return Health.FAILED
    if found & _HELD:
        return Health.SUSPENDED
    if found & _UNDER_WAY or (found & _NEGATION and found & _WELL):
        return Health.IN_PROGRESS
    return Health.CURRENT if "".join(words[-1:]) in _WELL and len(words) < 4 else None


def _of_counts(status: Json) -> Iterator[Sign]:
    if (ready := status.get("ready")) in (True, False, TRUE, FALSE) and type(ready) is not int:
        yield Sign(
            Health.CURRENT if ready in (True, TRUE) else Health.IN_PROGRESS, f"ready is {ready}"
        )
    for part, whole in _COUNTS:
        have, want = status.get(part), status.get(whole)
        if type(have) is int and type(want) is int:
            health = Health.CURRENT if have >= want else Health.IN_PROGRESS
            yield Sign(health, f"{part} is below {whole}" * (have < want))
