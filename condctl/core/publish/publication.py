"""Whether the decided conditions need a write, and when."""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from condctl.core.config.rules import Rule
from condctl.core.judge.authorship import abandoned_kstatus, is_ours
from condctl.core.model.conditions import Condition
from condctl.core.model.ownership import written_by_condctl
from condctl.core.model.targets import Target
from condctl.core.model.text import format_time, parse_time
from condctl.core.publish.patches import Json, stored_entries, type_of
from condctl.core.publish.shape import Shape

MESSAGE_INTERVAL = 5.0
# Repairs wait 0, 0.1, 0.2, 0.4 ... 5 s: seven writes in the first ten seconds of a fight.
_FIRST_REPAIR_DELAY, _LONGEST_REPAIR_DELAY = 0.1, 5.0
FIGHT_IS_OVER_AFTER = 30.0


class Written(Struct, frozen=True, gc=False):
    """What condctl last wrote to a target, or found there and agreed with."""

    conditions: tuple[Condition, ...]
    shape: Shape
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


def plan(
    decided: Sequence[Condition],
    rule: Rule,
    target: Target,
    shape: Shape,
    last: Written | None,
    wall: float,
) -> Plan:
    entries = _own_entries(target, rule)
    if last:
        before = {condition.type: condition for condition in last.conditions}
    else:
        before = {e["type"]: Condition.from_entry(e) for e in reversed(entries)}
    conditions = _stamp([c for c in decided if shape.holds(c.type)], before, target, wall)
    dropped = abandoned_kstatus(rule, target)
    at = -math.inf if dropped else math.inf

    if last is None:
        wanted = [shape.render(condition) for condition in conditions]
        # An entry without its reason was never condctl's, however well the rest agrees.
        foreign = "reason" in shape.kept and any(
            "reason" not in e and any(w["type"] == e["type"] and "reason" in w for w in wanted)
            for e in entries
        )
        if foreign or not _intact(entries, wanted):
            at = -math.inf
        return Plan(conditions, at, dropped)

    sent = [shape.render(condition) for condition in last.conditions]
    if last.shape != shape:
        # The schema has changed, and may now keep fields that it used to prune.
        wanted = [shape.render(condition) for condition in conditions]
        complete = all(
            any(w.keys() <= e.keys() for e in entries if e["type"] == w["type"]) for w in wanted
        )
        return Plan(conditions, at if complete and _intact(entries, wanted) else -math.inf, dropped)
    if conditions != last.conditions:
        wanted = [shape.render(condition) for condition in conditions]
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
    done: Plan, rule: Rule, stored: Target, shape: Shape, last: Written | None, now: float
) -> Written:
    entries = _own_entries(stored, rule)
    sent = [shape.render(condition) for condition in done.conditions]
    by_type = {entry["type"]: entry for entry in entries}
    as_sent = all(want.items() <= by_type.get(want["type"], {}).items() for want in sent)
    repairs, repaired_at = (last.repairs, last.repaired_at) if last else (0, -math.inf)
    if done.repair or done.repairs_fields:
        repairs, repaired_at = (repairs + 1 if now - repaired_at < FIGHT_IS_OVER_AFTER else 1), now
    altered = None if as_sent else tuple(entries)
    return Written(done.conditions, shape, now, altered, repairs, repaired_at, done.fields)


def undelivered(
    decided: Sequence[Condition], target: Target, shape: Shape
) -> tuple[Condition, ...]:
    """The conditions whose status or reason a reader of the object does not get."""
    stored = target.published()

    def is_shown(condition: Condition) -> bool:
        found, reason = stored.get(condition.type), shape.render(condition).get("reason")
        if found is None or found.status != condition.status:
            return False
        return reason is None or found.reason in (reason, "")

    return tuple(condition for condition in decided if not is_shown(condition))


def changed_by_replica(rule: Rule, target: Target, last: Written) -> bool:
    """Whether it was another condctl, or a write whose reply was lost, that made a difference."""
    published = target.published()
    pairs = [(mine, published.get(mine.type)) for mine in last.conditions]
    found = [(mine, theirs) for mine, theirs in pairs if theirs]
    if len(found) < len(pairs):
        return False
    if target.claims:
        return written_by_condctl(target.claims, rule.types)
    # An object created with no fields has no managedFields. A replica's conditions are then known
    # by their wording, and by not being the stale copy that a careless writer puts back.
    return all(
        is_ours(theirs, target) and theirs.since >= mine.since for mine, theirs in found
    ) and any(theirs.status != mine.status or theirs.since != mine.since for mine, theirs in found)


def _own_entries(target: Target, rule: Rule) -> list[Json]:
    types = rule.types
    return [entry for entry in stored_entries(target) if type_of(entry) in types]


def _stamp(
    decided: Sequence[Condition], before: Mapping[str, Condition], target: Target, wall: float
) -> tuple[Condition, ...]:
    # A CRD may default the operator's field to -1, which a condition's schema would refuse.
    generation = target.generation if target.acted_on is None else max(0, target.acted_on)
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
        if len(found) != 1 or not _agrees(found[0], wanted):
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
