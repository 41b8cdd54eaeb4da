"""Whether the decided conditions, and the fields beside them, need a write, and when."""

import json
import math
from collections.abc import Collection, Mapping, Sequence
from itertools import islice
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from condctl.conditions.state import Result
from condctl.conditions.tracker import Tracker, versions_of
from condctl.config.operatorstatus import resolve_defaults, stored_extras
from condctl.config.rules import Destination, Rule
from condctl.model import ownership
from condctl.model.conditions import RANK, Condition, Judgement, known_reason
from condctl.model.managed_fields import written_by_condctl
from condctl.model.meta import dig
from condctl.model.targets import Target
from condctl.model.text import InputError, format_time, parse_time
from condctl.status.crd_schema import FIELD_SHAPES, CrdSchema
from condctl.status.patch import Json, stored_entries, stored_status, type_of

_MOST_ROWS, _MOST_VERSIONS = 50, 100


def _wanted_fields(rule: Rule, target: Target, judgements: Sequence[Judgement]) -> dict[str, Any]:
    if not rule.owns_status:
        return {"observedGeneration": target.generation} if rule.observed_generation else {}
    try:
        defaults, computed = resolve_defaults(target) if rule.reads_spec else ({}, {})
    except InputError:
        # A copy of a spec that is too large could keep the conditions from being stored.
        defaults, computed = stored_extras(target).get("defaults", {}), {}
    worst_first = sorted(
        judgements, key=lambda j: (not j.degraded.holds, bool(j.available.holds), str(j.label))
    )
    return {
        "observedGeneration": target.generation,
        "defaults": defaults,
        "computed": computed,
        "workloads": [_row(judgement) for judgement in worst_first[:_MOST_ROWS]],
    }


def _wanted_versions(rule: Rule, target: Target, versions: Mapping[str, str]) -> dict[str, Any]:
    """The stored list with condctl's entries set. One whose version is unknown stays as it is."""
    stored = stored_status(target).get("versions")
    entries = [e for e in stored or () if not rule.owns_status or str(dig(e, "name")) in versions]
    places = {str(dig(entry, "name")): i for i, entry in reversed(list(enumerate(entries)))}
    for name, version in islice(versions.items(), _MOST_VERSIONS):
        index = places.get(name)
        if version and index is None:
            entries.append({"name": name, "version": version})
        elif version and index is not None:
            entries[index] = entries[index] | {"version": version}
    return {"versions": entries} if entries or stored else {}


def unwritable_fields(rule: Rule, target: Target, crd_schema: CrdSchema) -> dict[str, str]:
    """Why each field that the rule asks for cannot be kept on this object, with the remedy."""
    asked = {
        "versions": rule.versions or rule.owns_status,
        "observedGeneration": rule.observed_generation,
    }
    unfit = set(crd_schema.unfit_fields)
    if asked["versions"] and not isinstance(stored_status(target).get("versions"), list | None):
        unfit.add("versions")
    if not crd_schema.subresource:
        unfit.add("observedGeneration")
    return {
        key: f"status.{key} must be {FIELD_SHAPES[key][1]}; make it so, or remove write.{key}"
        for key in sorted(unfit)
        if asked[key]
    }


def changed_fields(target: Target, wanted: dict[str, Any]) -> dict[str, Any]:
    stored = stored_status(target) if wanted else {}
    return {key: value for key, value in wanted.items() if stored.get(key, {}) != value}


def pruned_fields(sent_against: Target, stored: Target, sent: dict[str, Any]) -> set[str]:
    """The optional fields of a write that the server's reply, `stored`, does not hold."""
    pruned = FIELD_SHAPES.keys() & changed_fields(stored, sent)
    if "versions" in pruned:
        # Other writers may have changed their entries meanwhile, so only condctl's are compared.
        before, after = (stored_status(t).get("versions") or () for t in (sent_against, stored))
        kept = [(dig(entry, "name"), dig(entry, "version")) for entry in after]
        own = [entry for entry in sent["versions"] if entry not in before]
        if all((entry["name"], entry["version"]) in kept for entry in own):
            pruned.remove("versions")
    return pruned


def _row(judgement: Judgement) -> dict[str, str]:
    # No counts: they would cost a write for every pod of a scale-up.
    available, progressing, degraded = (
        judgement.available,
        judgement.progressing,
        judgement.degraded,
    )
    reasons = [degraded.reason] if degraded.holds else [available.reason, progressing.reason]
    return {
        "kind": judgement.label.kind,
        "name": judgement.label.name[:253] or "(owned)",
        "available": available.status,
        "progressing": progressing.status,
        "degraded": degraded.status,
        "reason": min(reasons, key=RANK.__getitem__).value,
    }


class Fields(Struct, frozen=True):
    wanted: dict[str, Any]
    # Those that the object does not have as wanted.
    changed: dict[str, Any]
    # It changes only with what condctl decides, and not with other writers' versions.
    digest: int


def fields_for(tracker: Tracker, result: Result, without: Collection[str] = ()) -> Fields:
    rule, target = tracker.rule, tracker.status_object
    wanted = _wanted_fields(rule, target, list(result.workloads.values()))
    wanted = {key: value for key, value in wanted.items() if key not in without}
    has_versions = (rule.versions or rule.owns_status) and "versions" not in without
    versions = versions_of(tracker) if has_versions else {}
    digest = hash(json.dumps([wanted, versions], sort_keys=True)) if wanted or versions else 0
    if has_versions:
        wanted |= _wanted_versions(rule, target, versions)
    return Fields(wanted, changed_fields(target, wanted), digest)


MESSAGE_INTERVAL = 5.0
# Repairs wait 0, 0.1, 0.2, 0.4 ... 5 s: seven writes in the first ten seconds of a fight.
_FIRST_REPAIR_DELAY, _LONGEST_REPAIR_DELAY = 0.1, 5.0
FIGHT_IS_OVER_AFTER = 30.0


class Written(Struct, frozen=True, gc=False):
    """What condctl last wrote to a target, or found there and agreed with."""

    conditions: tuple[Condition, ...]
    crd_schema: CrdSchema
    written_at: float = -math.inf
    # What the server made of it, where that was something else.
    altered: tuple[Json, ...] | None = None
    repairs: int = 0
    repaired_at: float = -math.inf
    # A digest of what was decided for the fields beside the conditions.
    fields: int = 0

    @property
    def next_repair_at(self) -> float:
        delay = _FIRST_REPAIR_DELAY * 2.0 ** min(self.repairs - 1, 10)
        return self.repaired_at + min(_LONGEST_REPAIR_DELAY, delay)

    def is_in_a_fight(self, now: float) -> bool:
        return now - self.repaired_at < FIGHT_IS_OVER_AFTER

    def says(self, decided: Sequence[Condition]) -> bool:
        """Whether it has these statuses and reasons, whatever the messages."""
        verdicts = {(c.type, c.status, c.reason) for c in decided}
        return all((c.type, c.status, c.reason) in verdicts for c in self.conditions)

    @property
    def latest_transition(self) -> float:
        return parse_time(max((c.since for c in self.conditions), default="")) or 0.0


class Plan(Struct, frozen=True, gc=False):
    conditions: tuple[Condition, ...]
    # The earliest time to write. Infinity: there is nothing to write.
    at: float
    dropped: tuple[str, ...] = ()
    # Someone has erased or overwritten what condctl wrote.
    repair: bool = False
    # The same goes for a field beside the conditions.
    repairs_fields: bool = False
    # The digest that `Written` will hold.
    fields: int = 0


def plan_write(
    decided: Sequence[Condition],
    rule: Rule,
    target: Target,
    crd_schema: CrdSchema,
    last: Written | None,
    wall: float,
    *,
    acted_on: int | None = None,
    dropped: tuple[str, ...] = (),
) -> Plan:
    """Any of the rule's types that are not among the `decided` are left to others.

    `acted_on` is the operator's observedGeneration, and `dropped` has the types to remove.
    """
    entries, types = _own_entries(target, rule), {condition.type for condition in decided}
    if last and not types.issuperset(condition.type for condition in last.conditions):
        last = replace(
            last, conditions=tuple(c for c in last.conditions if c.type in types), altered=None
        )
    if last:
        before = {condition.type: condition for condition in last.conditions}
    else:
        before = {e["type"]: Condition.from_entry(e) for e in reversed(entries)}
    fitting = [condition for condition in decided if crd_schema.holds(condition.type)]
    conditions = stamp(fitting, before, target, acted_on, wall)
    at = (last.next_repair_at if last else -math.inf) if dropped else math.inf

    if last is None:
        wanted = [crd_schema.render(condition) for condition in conditions]
        # An entry without its reason was never condctl's, however well the rest agrees.
        foreign = "reason" in crd_schema.kept and any(
            "reason" not in e and any(w["type"] == e["type"] and "reason" in w for w in wanted)
            for e in entries
        )
        if foreign or not _intact(entries, wanted):
            at = -math.inf
        return Plan(conditions, at, dropped)

    sent = [crd_schema.render(condition) for condition in last.conditions]
    if last.crd_schema != crd_schema:
        # The schema has changed, and may now keep fields that it used to prune.
        wanted = [crd_schema.render(condition) for condition in conditions]
        complete = all(
            any(w.keys() <= e.keys() for e in entries if e["type"] == w["type"]) for w in wanted
        )
        return Plan(conditions, at if complete and _intact(entries, wanted) else -math.inf, dropped)
    if conditions != last.conditions:
        wanted = [crd_schema.render(condition) for condition in conditions]
        if _without_messages(wanted) != _without_messages(sent):
            at = -math.inf
        elif wanted != sent:
            at = min(at, last.written_at + MESSAGE_INTERVAL)
    repair = not _intact(entries, sent if last.altered is None else last.altered)
    if repair:
        at = min(at, last.next_repair_at)
    return Plan(conditions, at, dropped, repair)


def with_fields(done: Plan, digest: int, differing: Collection[str], last: Written | None) -> Plan:
    """Add the fields beside the conditions. If condctl has no news, someone has undone them."""
    is_repair = False
    if not differing:
        at = math.inf
    elif last and last.fields == digest:
        at, is_repair = last.next_repair_at, True
    elif last and set(differing) == {"workloads"}:
        at = last.written_at + MESSAGE_INTERVAL
    else:
        at = -math.inf
    return replace(done, at=min(done.at, at), repairs_fields=is_repair, fields=digest)


def after_write(
    done: Plan, rule: Rule, stored: Target, crd_schema: CrdSchema, last: Written | None, now: float
) -> Written:
    types = {condition.type for condition in done.conditions}
    entries = [entry for entry in _own_entries(stored, rule) if entry["type"] in types]
    sent = [crd_schema.render(condition) for condition in done.conditions]
    by_type = {entry["type"]: entry for entry in entries}
    as_sent = all(want.items() <= by_type.get(want["type"], {}).items() for want in sent)
    repairs, repaired_at = (last.repairs, last.repaired_at) if last else (0, -math.inf)
    if done.repair or done.repairs_fields or (last and done.dropped):
        repairs, repaired_at = (repairs + 1 if now - repaired_at < FIGHT_IS_OVER_AFTER else 1), now
    altered = None if as_sent else tuple(entries)
    return Written(done.conditions, crd_schema, now, altered, repairs, repaired_at, done.fields)


def has_news(done: Plan, sent_against: Target, stored: Target) -> bool:
    """Whether more has changed than the conditions that were sent, as it can without a lock."""
    types = {condition.type for condition in done.conditions}

    def the_rest(target: Target) -> tuple[Target, list[Any]]:
        others = [entry for entry in stored_entries(target) if type_of(entry) not in types]
        return replace(target, version="", claims=(), conditions_json=None), others

    return the_rest(sent_against) != the_rest(stored)


def undelivered(
    decided: Sequence[Condition], target: Target, crd_schema: CrdSchema
) -> tuple[Condition, ...]:
    """The conditions whose status or reason a reader of the object does not get."""
    stored = target.published()

    def is_shown(condition: Condition) -> bool:
        found, reason = stored.get(condition.type), crd_schema.render(condition).get("reason")
        if found is None or found.status != condition.status:
            return False
        return reason is None or found.reason in (reason, "")

    return tuple(condition for condition in decided if not is_shown(condition))


def plan_for(
    tracker: Tracker,
    decided: Sequence[Condition],
    crd_schema: CrdSchema,
    last: Written | None,
    wall: float,
) -> Plan:
    """The plan for one target, which also removes what its rule has written and no longer does."""
    rule, holder = tracker.rule, tracker.status_object
    kept = [condition.type for condition in decided]
    return plan_write(
        decided,
        rule,
        holder,
        crd_schema,
        last,
        wall,
        acted_on=tracker.acted_on if rule.to is Destination.TARGET else None,
        dropped=ownership.leftovers(holder, rule.prefix, kept, tracker.authorship.written),
    )


def changed_by_replica(target: Target, last: Written) -> bool:
    """Whether it was another condctl, or a write whose reply was lost, that made a difference."""
    published = target.published()
    pairs = [(mine, published.get(mine.type)) for mine in last.conditions]
    found = [(mine, theirs) for mine, theirs in pairs if theirs]
    if len(found) < len(pairs):
        return False
    if target.claims:
        return written_by_condctl(target.claims, [mine.type for mine in last.conditions])
    # An object created with no fields has no managedFields. A replica's conditions are then known
    # by their reasons, and by not being the stale copy that a careless writer puts back.
    return all(
        known_reason(theirs.reason) and theirs.since >= mine.since for mine, theirs in found
    ) and any(theirs.status != mine.status or theirs.since != mine.since for mine, theirs in found)


def _own_entries(target: Target, rule: Rule) -> list[Json]:
    types = rule.types
    return [entry for entry in stored_entries(target) if type_of(entry) in types]


def stamp(
    decided: Sequence[Condition],
    before: Mapping[str, Condition],
    target: Target,
    acted_on: int | None,
    wall: float,
) -> tuple[Condition, ...]:
    # A CRD may default the operator's field to -1, which a condition's schema would refuse.
    generation = target.generation if acted_on is None else max(0, acted_on)
    stamped, now = [], ""
    for new in decided:
        old = before.get(new.type)
        if old and old.status == new.status and old.is_dated:
            since = old.since
        else:
            since = now = now or format_time(wall)
        stamped.append(Condition(new.type, new.status, new.reason, new.message, since, generation))
    return tuple(stamped)


def _intact(entries: Sequence[Json], expected: Sequence[Json]) -> bool:
    for wanted in expected:
        found = [entry for entry in entries if entry["type"] == wanted["type"]]
        if found != [wanted] and (len(found) != 1 or not _agrees(found[0], wanted)):
            return False
    return True


def _agrees(entry: Json, wanted: Json) -> bool:
    """A field that is merely absent is no disagreement: its writer does not know of it."""
    if entry.get("status") != wanted.get("status"):
        return False
    for key in ("reason", "message", "observedGeneration", "lastTransitionTime"):
        found, value = entry.get(key), wanted.get(key)
        if found is None or value is None or found == value:
            continue
        if key != "lastTransitionTime" or parse_time(found) != parse_time(value):
            return False
    return True


def _without_messages(entries: Sequence[Json]) -> list[dict[str, Any]]:
    return [entry | {"message": ""} for entry in entries]
