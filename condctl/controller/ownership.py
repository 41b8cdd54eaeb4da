"""Which condition types of a kind are the operator's, so that condctl leaves them alone.

`model/ownership.py` says who wrote one entry. This module draws the conclusion for the whole kind:
an operator that keeps Ready on one object will want it on the others too.
"""

import math
from collections.abc import Iterable, Mapping

from condctl.conditions.state import Result
from condctl.conditions.tracker import Tracker
from condctl.config.rules import Rule
from condctl.model import ownership
from condctl.model.conditions import KSTATUS_TYPES, READY, TRUE
from condctl.model.managed_fields import MANAGER
from condctl.model.ownership import Author, Record
from condctl.model.targets import Target
from condctl.model.text import parse_time
from condctl.status.crd_schema import CrdSchema
from condctl.status.plan import Written

# An operator may set a first value once, and again after a restart of its own.
_OVERWRITES_TO_CEDE = 3
# A running operator has written its first status within this time of an object's creation.
_FIRST_STATUS_WITHIN = 10.0


# For each type and field manager, the times of the writes to one object that it has undone.
Overwrites = dict[tuple[str, str], set[float]]


class Ownership:
    """What is learnt of one kind. It outlasts the rules, and the objects that showed it."""

    def __init__(self) -> None:
        # The field manager of each type.
        self.theirs: dict[str, str] = {}
        # What other instances have learnt. It counts once an object bears it out.
        self.hearsay: set[str] = set()

    def learn(
        self, target: Target, rule: Rule, crd_schema: CrdSchema, record: Record | None
    ) -> bool:
        """It returns whether this object has shown another type to be theirs.

        An object that this instance has not judged yet has no `record`. Another instance's word
        then settles any entry on it that could be either writer's.
        """
        types = (self.hearsay | set(KSTATUS_TYPES if rule.kstatus else ())) - self.theirs.keys()
        if not types or rule.owns_status:
            return False
        if record is None:
            authors = ownership.authors(target, rule.types, left_to_others=self.hearsay)
        else:
            authors = ownership.authors(target, rule.types, record)
        found = written_by_others(target, authors, types, crd_schema)
        self.theirs |= found
        return bool(found)

    def count_overwrites(self, tracker: Tracker, last: Written, counts: Overwrites) -> bool:
        """Call when a write has been undone. It returns whether that has made a type theirs."""
        ceded, types = {}, [condition.type for condition in last.conditions]
        writers = written_by_others(tracker.target, tracker.authors(), types, last.crd_schema)
        for name, manager in writers.items():
            undone = counts.setdefault((name, manager), set())
            if len(undone) < _OVERWRITES_TO_CEDE:
                undone.add(last.written_at)
            if len(undone) >= _OVERWRITES_TO_CEDE and name not in self.theirs:
                ceded[name] = manager
        self.theirs |= ceded
        return bool(ceded)


def written_by_others(
    target: Target, authors: Mapping[str, Author], types: Iterable[str], crd_schema: CrdSchema
) -> dict[str, str]:
    """Those of these types that another writer has set, with its field manager.

    A default in the CRD can look like anyone's entry, and only the schema tells that it is not.
    """
    found = ownership.other_writers(target, authors, types)
    published = target.published() if found else {}
    return {name: who for name, who in found.items() if published[name] not in crd_schema.defaults}


def seconds_until_first_ready(tracker: Tracker, result: Result, wall: float) -> float:
    """An object gets no Ready of condctl's until its operator has had the chance to set its own.

    Some operators, such as those built on oper8, stop at a Ready that is not theirs, and so never
    show that they have one. Reconciling holds Helm and Flux back meanwhile.
    """
    rule, target = tracker.rule, tracker.target
    if not (rule.kstatus and rule.shares_the_status):
        return 0.0
    if READY in target.published() or any(claim.manager != MANAGER for claim in target.claims):
        return 0.0
    made = [link.workload.created for link in result.state.workloads.values()]
    if made or not result.state.missing:
        is_its_work = any(time >= target.created for time in made)
        return (
            0.0
            if is_its_work
            else (parse_time(target.created) or 0.0) + _FIRST_STATUS_WITHIN - wall
        )
    is_overdue = result.conditions[2].status == TRUE and not result.is_operator_down
    return 0.0 if is_overdue else math.inf
