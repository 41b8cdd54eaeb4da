"""The fields beside the conditions, for a target whose whole status is condctl's."""

from collections.abc import Sequence
from typing import Any

from condctl.core.config.operator_spec import resolve_defaults, stored_extras
from condctl.core.config.rules import Rule
from condctl.core.model.conditions import RANK
from condctl.core.model.errors import InputError
from condctl.core.model.targets import Target
from condctl.core.model.verdicts import Judgement

MOST_ROWS = 50


def wanted_fields(rule: Rule, target: Target, judgements: Sequence[Judgement]) -> dict[str, Any]:
    if not rule.reads_spec:
        return {}
    try:
        defaults, computed = resolve_defaults(target)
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
        "workloads": [_row(judgement) for judgement in worst_first[:MOST_ROWS]],
    }


def changed_fields(target: Target, wanted: dict[str, Any]) -> dict[str, Any]:
    stored = stored_extras(target) if wanted else {}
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
