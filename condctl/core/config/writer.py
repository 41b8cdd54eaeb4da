"""From a rule's entries back to the config's own format."""

import math
from functools import lru_cache
from typing import Any

from condctl.core.config.rules import Entry
from condctl.core.model.durations import format_duration
from condctl.core.model.policy import Policy


@lru_cache(maxsize=64)
def written_entries(entries: tuple[Entry, ...]) -> tuple[dict[str, Any], ...]:
    return tuple(map(_entry, entries))


def written_policy(policy: Policy) -> dict[str, Any]:
    """The keys that differ from the defaults."""
    defaults = _all_keys(Policy())
    return {key: value for key, value in _all_keys(policy).items() if value != defaults[key]}


def _entry(entry: Entry) -> dict[str, Any]:
    given = {
        "kind": entry.kind,
        "name": entry.name,
        "owned": not entry.name and entry.selector is None,
        "namespace": entry.namespace,
        "optional": entry.optional,
        "policy": written_policy(entry.policy),
    }
    selector = {} if entry.selector is None else {"selector": str(entry.selector)}
    return {key: value for key, value in given.items() if value} | selector


def _all_keys(policy: Policy) -> dict[str, Any]:
    durations = {
        "degradedAfter": policy.degraded_after,
        "progressDeadline": policy.progress_deadline,
        "unavailableAfter": policy.unavailable_after,
        "rolloutDeadline": policy.rollout_deadline,
        "reconcileDeadline": policy.reconcile_deadline,
    }
    return {
        "minAvailable": policy.min_available,
        "scaledToZero": "Available" if policy.zero_is_available else "Unavailable",
        "maxUnavailable": policy.max_unavailable,
    } | {key: format_duration(s) if s < math.inf else None for key, s in durations.items()}
