"""Keeps the cost of an event the same, however many workloads its target has.

Each workload's last judgement is kept, and made again only after an event or when a clock is due.
Workloads that are judged alike form a group. A message names five workloads at most, so the first
few of each group and a count of the rest give the same conditions as all of them would.
"""

import itertools
import math
from bisect import bisect_left, insort
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from typing import TypeVar

from msgspec import Struct
from msgspec.structs import replace

from condctl.core.judge.link import Link
from condctl.core.judge.result import Assessment
from condctl.core.kinds.protocol import Tally
from condctl.core.model.verdicts import Judgement
from condctl.core.select.queries import Query

T = TypeVar("T", tuple[str, str], tuple[float, str])
# Up to this many workloads, judging them all is as cheap as keeping groups.
FEW = 12
# This sorts after every uid.
_LAST = "\U0010ffff"


class Likeness(Struct, frozen=True, gc=False):
    """All that the judge asks of a workload, apart from its name and its counts."""

    # The queries that find it, or their stand-ins.
    matched: tuple[Query, ...]
    verdicts: Hashable
    installing: bool
    has_clock: bool
    waits_for_pods: bool
    # The uid of a workload that has a clock of the target's, and so must stand for itself.
    apart: str


class Group:
    def __init__(self, likeness: Likeness) -> None:
        self.likeness = likeness
        self.desired = self.available = 0
        # Both are sorted. The first has each label and uid, the second each due time and uid.
        self.names: list[tuple[str, str]] = []
        self.due: list[tuple[float, str]] = []


class Member(Struct, frozen=True):
    group: Group
    judgement: Judgement
    tally: Tally
    labels: dict[str, str]
    matched: tuple[Query, ...]
    due: float


class Groups:
    def __init__(self, uids: list[str]) -> None:
        # The workloads that have changed, joined or left since they were last judged.
        self.touched = dict.fromkeys(uids)
        self.members: dict[str, Member] = {}
        self._groups: dict[Likeness, Group] = {}
        # These two are kept until a workload comes or goes, or gets another template or labels:
        # the target's versions, and its generation when its roster was last followed.
        self.versions: dict[str, str] | None = None
        self.roster_generation: int | None = None
        # How many members each entry finds, by its id, and the required entries that find none.
        self.found: Counter[int] = Counter()
        self.unmatched: list[Query] | None = None

    def __iter__(self) -> Iterator[Group]:
        return iter(self._groups.values())

    def possibly_named(self, labels: list[str]) -> list[str]:
        """The uids with these labels, and those that have changed since they were placed."""
        uids = dict(self.touched)
        for group, label in itertools.product(self, labels):
            first, end = (bisect_left(group.names, (label, uid)) for uid in ("", _LAST))
            uids.update((uid, None) for _, uid in group.names[first:end])
        return list(uids)

    def take_due(self, now: Callable[[Query], float]) -> list[str]:
        """The uids to judge again. Each entry's workloads go by the clock of their own watch."""
        uids, self.touched = self.touched, {}
        for group in self:
            if group.due:
                end = bisect_left(group.due, (now(group.likeness.matched[0]), _LAST))
                uids.update((uid, None) for _, uid in group.due[:end])
        return list(uids)

    def place(
        self, link: Link, likeness: Likeness, judgement: Judgement, tally: Tally, due: float
    ) -> None:
        uid, labels = link.workload.uid, link.workload.labels
        before = self._remove(uid)
        if (group := self._groups.get(likeness)) is None:
            group = self._groups[likeness] = Group(likeness)
        self.members[uid] = after = Member(group, judgement, tally, labels, link.matched, due)
        group.desired += tally.desired
        group.available += tally.available
        insort(group.names, (judgement.label, uid))
        if due < math.inf:
            insort(group.due, (due, uid))
        if before is None or _shape(before) != _shape(after):
            self.versions = self.roster_generation = None
        if before is None or before.matched is not link.matched:
            self._count(link.matched, 1)
            self._count(before.matched if before else (), -1)

    def drop(self, uid: str) -> None:
        if member := self._remove(uid):
            self.versions = self.roster_generation = None
            self._count(member.matched, -1)

    def report(self, result: Assessment, now: Callable[[Query], float], shown: int) -> None:
        """Give the first `shown` of each group, the last of which also stands for the rest."""
        for group in self:
            for _, uid in group.names[:shown]:
                result.judgements[uid] = self.members[uid].judgement
            if (others := len(group.names) - shown) > 0:
                result.judgements[uid] = replace(result.judgements[uid], others=others)
            likeness = group.likeness
            result.has_kept_clock |= likeness.has_clock
            result.pods_pending |= likeness.waits_for_pods
            if group.due:
                left = group.due[0][0] - now(likeness.matched[0])
                result.wait = min(result.wait, max(0.0, left))

    def _count(self, matched: tuple[Query, ...], change: int) -> None:
        for entry in (id(query.entry) for query in matched):
            if entry not in self.found:
                self.unmatched = None
            self.found[entry] += change
            if not self.found[entry]:
                del self.found[entry]
                self.unmatched = None

    def _remove(self, uid: str) -> Member | None:
        if member := self.members.pop(uid, None):
            group = member.group
            group.desired -= member.tally.desired
            group.available -= member.tally.available
            _discard(group.names, (member.judgement.label, uid))
            if member.due < math.inf:
                _discard(group.due, (member.due, uid))
            if not group.names:
                del self._groups[group.likeness]
        return member


def _shape(member: Member) -> object:
    tally, matched = member.tally, member.matched
    return (
        tally.template,
        tally.version,
        tally.installing,
        tally.desired > 0,
        member.labels,
        matched,
    )


def _discard(items: list[T], item: T) -> None:
    del items[bisect_left(items, item)]
