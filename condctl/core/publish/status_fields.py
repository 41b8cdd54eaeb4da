"""The fields beside the conditions: versions, and all the rest of an OperatorStatus's status."""

from collections.abc import Mapping, Sequence
from itertools import islice
from typing import Any

from condctl.core.config.operator_spec import resolve_defaults, stored_extras
from condctl.core.config.rules import Rule
from condctl.core.model.conditions import RANK
from condctl.core.model.errors import InputError
from condctl.core.model.nesting import dig
from condctl.core.model.targets import Target
from condctl.core.model.verdicts import Judgement

_MOST_ROWS, _MOST_VERSIONS = 50, 100


def wanted_fields(rule: Rule, target: Target, judgements: Sequence[Judgement]) -> dict[str, Any]:
    if not rule.owns_status:
        return {}
    try:
        defaults, computed = resolve_defaults(target) if rule.reads_spec else ({}, {})
    except InputError:
        # A copy of a spec that is too large could keep the conditions from being stored.
        defaults, computed = stored_extras(target).get("defaults", {}), {}
    worst_first = sorted(
        judgements, key=lambda j: (not j.degraded.holds, bool(j.available.holds), j.label)
    )
    return {
        "observedGeneration": target.generation,
        "defaults": defaults,
        "computed": computed,
        "workloads": [_row(judgement) for judgement in worst_first[:_MOST_ROWS]],
    }


def wanted_versions(rule: Rule, target: Target, versions: Mapping[str, str]) -> dict[str, Any]:
    """The stored list with condctl's entries set. One whose version is unknown stays as it is."""
    stored = _stored(target).get("versions")
    if not isinstance(stored, list | None):
        return {}
    entries = [e for e in stored or () if not rule.owns_status or str(dig(e, "name")) in versions]
    places = {str(dig(entry, "name")): i for i, entry in reversed(list(enumerate(entries)))}
    for name, version in islice(versions.items(), _MOST_VERSIONS):
        index = places.get(name)
        if version and index is None:
            entries.append({"name": name, "version": version})
        elif version and index is not None:
            entries[index] = entries[index] | {"version": version}
    return {"versions": entries} if entries or stored else {}


def _stored(target: Target) -> dict[str, Any]:
    status = target.whole().get("status") if target.whole_json else stored_extras(target)
    return status if isinstance(status, dict) else {}


def changed_fields(target: Target, wanted: dict[str, Any]) -> dict[str, Any]:
    stored = _stored(target) if wanted else {}
    return {key: value for key, value in wanted.items() if stored.get(key, {}) != value}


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
        "available": available.status,
        "progressing": progressing.status,
        "degraded": degraded.status,
        "reason": min(reasons, key=RANK.__getitem__).value,
    }
