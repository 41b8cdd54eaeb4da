"""OperatorStatus: its defaults, its effective spec, and the rest of its status."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import msgspec

from condctl.core.config.reader import read_entries
from condctl.core.config.rules import Entry, Policy
from condctl.core.config.validation import Place, validate
from condctl.core.config.written import Spec
from condctl.core.kinds.verdicts import Judgement
from condctl.core.model.conditions import FALSE, RANK, TRUE
from condctl.core.model.durations import format_duration
from condctl.core.model.errors import InputError
from condctl.core.model.names import fill
from condctl.core.model.targets import Target

MOST_ROWS = 50
_POLICY = Policy()
BUILT_IN: dict[str, Any] = {
    "workloads": [{"selector": "app.kubernetes.io/instance={name}"}],
    "policy": {
        "degradedAfter": format_duration(_POLICY.degraded_after),
        "progressDeadline": format_duration(_POLICY.progress_deadline),
        "minAvailable": _POLICY.min_available,
        "scaledToZero": "Available" if _POLICY.zero_is_available else "Unavailable",
    },
}


def fill_defaults(
    spec: dict[str, Any], recorded: Any, built_in: dict[str, Any]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """What was filled in, and the effective spec. A recorded default beats the built-in one."""
    recorded = recorded if isinstance(recorded, dict) else {}
    defaults, computed = {}, dict(spec)
    for key, value in built_in.items():
        given = spec.get(key)
        if isinstance(value, dict) and isinstance(given, dict | None):
            filled, computed[key] = fill_defaults(given or {}, recorded.get(key), value)
            if filled:
                defaults[key] = filled
        elif given is None:
            defaults[key] = computed[key] = recorded.get(key, value)
    return defaults, computed


def stored_extras(target: Target) -> dict[str, Any]:
    """The status as it stands, without the conditions."""
    return dict(msgspec.json.decode(target.extras_json or b"{}"))


def entries(target: Target) -> tuple[Entry, ...]:
    found = _read_spec(msgspec.json.encode(_resolve(target)[1]))
    for index, entry in enumerate(found):
        if fill(entry.namespace, target.name, target.namespace) not in ("", target.namespace):
            raise InputError(
                f"spec.workloads[{index}].namespace: an OperatorStatus sees only its own namespace"
            )
    return found


def wanted_extras(target: Target, judgements: Sequence[Judgement]) -> dict[str, Any]:
    defaults, computed = _resolve(target)
    worst_first = sorted(
        judgements, key=lambda j: (not j.degraded.holds, j.available.holds, j.label)
    )
    return {
        "observedGeneration": target.generation,
        "defaults": defaults,
        "computed": computed,
        "workloads": [_row(judgement) for judgement in worst_first[:MOST_ROWS]],
    }


def _resolve(target: Target) -> tuple[dict[str, Any], dict[str, Any]]:
    spec = msgspec.json.decode(target.spec_json or b"{}") or {}
    if not isinstance(spec, dict):
        raise InputError("spec: expected a mapping")
    return fill_defaults(spec, stored_extras(target).get("defaults"), BUILT_IN)


@lru_cache(maxsize=64)  # Most objects have the same spec, and can share what is read from it.
def _read_spec(computed: bytes) -> tuple[Entry, ...]:
    place = Place(msgspec.json.decode(computed), path="spec")
    return read_entries(validate(place, Spec), place)


def _row(judgement: Judgement) -> dict[str, str]:
    # No counts: they would cost a write for every pod of a scale-up.
    available, progressing, degraded = (
        judgement.available,
        judgement.progressing,
        judgement.degraded,
    )
    reasons = [degraded.reason] if degraded.holds else [available.reason, progressing.reason]
    kind, _, name = judgement.label.removeprefix("Owned ").partition(" ")
    return {
        "kind": kind,
        "name": name[:253] or "(owned)",
        "available": TRUE if available.holds else FALSE,
        "progressing": TRUE if progressing.holds else FALSE,
        "degraded": TRUE if degraded.holds else FALSE,
        "reason": min(reasons, key=RANK.__getitem__).value,
    }
