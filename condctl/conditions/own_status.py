"""What the operator itself says in a target's status.

A target is read exactly as any other object is: by its kind's `health` rule if it has one, and
otherwise by the conventions. The one difference is that condctl's own conditions are taken out
first, or two rules on one object could keep each other Degraded for ever.
"""

from collections.abc import Collection, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any

from msgspec import Struct

from condctl.config.rules import Rule
from condctl.model import conventions
from condctl.model.conditions import FALSE, READY, TRUE, Condition, Label, Reason, Verdict
from condctl.model.health import Health, Sign
from condctl.model.ownership import Author
from condctl.model.targets import Target
from condctl.model.text import shorten

Json = dict[str, Any]
# In `conditions.include`, a type with one of these endings is bad when True, and any other type
# is bad when False.
BAD_WHEN_TRUE = ("Degraded", "Stalled", "Failed", "Error")
THE_OPERATOR = Label("The operator")
_NOT_READ = Sign(Health.UNKNOWN)


class OwnStatus(Struct, frozen=True, gc=False):
    # The target's health as any other object's. It is Unknown under `conditions.include`.
    sign: Sign = _NOT_READ
    # One verdict for each thing that the operator reports to be wrong.
    failures: tuple[Verdict, ...] = ()
    # The operator reports a failure in these types, although the rule has condctl write them.
    failing_types: tuple[str, ...] = ()
    # The latest generation that the operator has dealt with, if it says.
    observed_generation: int | None = None
    # Why the `health` rule cannot be evaluated on this target.
    complaint: str = ""


NOTHING_SAID = OwnStatus()


def read_own_status(
    rule: Rule,
    target: Target,
    authors: Mapping[str, Author],
    declared: Collection[str],
    *,
    has_subresource: bool,
) -> OwnStatus:
    """`declared` has the types that condctl writes on the target itself."""
    theirs = _operators_conditions(target, authors, declared)
    # Without the subresource every status write raises the generation, so it would always lag.
    generation = target.generation if has_subresource else 0
    observed = target.acted_on if has_subresource and not rule.observed_generation else None
    if rule.reads_spec or rule.include == ():
        return NOTHING_SAID if observed is None else OwnStatus(observed_generation=observed)

    listed = _bad_listed_conditions(rule, theirs, declared)
    failures = [_verdict_on(condition) for condition in listed]
    sign, complaint, counted = _NOT_READ, "", {condition.type for condition in listed}
    if rule.include is None:
        sign, complaint = _sign_of(rule, target, theirs, generation, observed)
    if sign.health is Health.FAILED:
        if sign.condition not in counted:
            reason, phrase = Reason.OPERATOR_REPORTED, "reports a failure"
            failures.append(Verdict(False, reason, THE_OPERATOR, phrase, sign.why, sign.detail))
        counted |= {entry["type"] for entry in theirs if conventions.is_failure(entry)}
    found = OwnStatus(
        _NOT_READ if sign.health is Health.UNKNOWN else sign,
        tuple(failures),
        tuple(name for name in declared if name in counted),
        conventions.observed_generation(theirs, generation, observed) if has_subresource else None,
        complaint,
    )
    return NOTHING_SAID if found == NOTHING_SAID else found


def _operators_conditions(
    target: Target, authors: Mapping[str, Author], declared: Collection[str]
) -> list[Json]:
    """In a type that condctl is about to overwrite, only a report of a failure counts."""
    types = [name for name, author in authors.items() if not author.is_condctl]
    entries = conventions.conditions_in({"conditions": target.entries()}) if types else ()

    def counts(entry: Json) -> bool:
        if entry["type"] not in declared:
            return True
        return authors[entry["type"]] is Author.ANOTHER_WRITER and conventions.is_failure(entry)

    return [entry for entry in entries if entry.get("type") in types and counts(entry)]


def _sign_of(
    rule: Rule, target: Target, theirs: Sequence[Json], generation: int, observed: int | None
) -> tuple[Sign, str]:
    if not rule.has_health_rule:
        return conventions.judge(target.fields, theirs, generation, observed), ""
    body = target.whole()
    status = body["status"] if isinstance(body.get("status"), dict) else {}
    body["metadata"] = body.get("metadata", {}) | {"generation": generation}
    body["status"] = status | {"conditions": theirs}
    if rule.observed_generation:
        body["status"].pop("observedGeneration", None)
    return rule.own_kind.sign_of(body)


def _bad_listed_conditions(
    rule: Rule, theirs: Sequence[Json], declared: Collection[str]
) -> list[Condition]:
    """The conditions that count by their name alone, whatever their reason is."""
    # Where condctl leaves Ready to the operator, Reconciling and Stalled must still agree with it.
    patterns = (*(rule.include or ()), *([READY] if rule.kstatus and READY not in declared else ()))
    bad = {}
    for entry in theirs if patterns else ():
        condition = Condition.from_entry(entry)
        is_listed = any(fnmatchcase(condition.type, pattern) for pattern in patterns)
        is_bad = condition.status == (TRUE if condition.type.endswith(BAD_WHEN_TRUE) else FALSE)
        if is_listed and is_bad:
            bad[condition.type] = condition
    return [bad[name] for name in sorted(bad)]


def _verdict_on(condition: Condition) -> Verdict:
    label = Label("Condition", shorten(condition.type, 100).replace(";", ","))
    said = condition.message or condition.reason
    return Verdict.about(label, False, Reason.OPERATOR_REPORTED, condition.status, said)
