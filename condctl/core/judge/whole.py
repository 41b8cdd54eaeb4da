"""What a tracker holds for a target that is more than a list of workloads."""

from msgspec import Struct

from condctl.core.kinds.related import Purpose, Related, Source
from condctl.core.model.clocks import Clock
from condctl.core.model.conditions import Reason
from condctl.core.model.targets import Target
from condctl.core.select.queries import Query


class Roster(Struct, frozen=True, array_like=True):
    """The workloads that a Helm release is known to have. This is stored in checkpoints."""

    # Each one's label, with a checksum of its template.
    present: dict[str, int] = {}
    # When each of the others was last known to be there, as a time of day.
    vanished: dict[str, float] = {}
    # Checksums of what only an upgrade changes: the chart's version, and the target's generation.
    marks: tuple[int, ...] = ()
    # When there last was a sign of an upgrade.
    upgraded_at: float = 0.0


class Whole:
    __slots__ = (
        "companion",
        "established",
        "is_held",
        "leads_on",
        "objects",
        "published_fault",
        "queries",
        "roster",
        "timers",
    )

    def __init__(self) -> None:
        self.queries: tuple[Query, ...] = ()
        self.objects: dict[tuple[Source, str], Related] = {}
        # An object has come or gone that other queries depend on.
        self.leads_on = False
        self.companion: Target | None = None
        # By a checksum of what each times.
        self.timers: dict[int, Clock] = {}
        # A fault that no record accounts for, until the timers that could be it have run out.
        self.published_fault: Reason | None = None
        # The pools that have been whole, so that a new member is scaling and not an install.
        self.established: frozenset[int] = frozenset()
        self.roster: Roster | None = None
        # The target was suspended at the last look.
        self.is_held = False

    def see(self, thing: Related) -> bool:
        if not any(query.matches(thing) for query in self.queries):
            return self.forget(thing)
        before = self.objects.get((thing.source, thing.uid))
        self.objects[thing.source, thing.uid] = thing
        self.leads_on |= before is None or before.owners != thing.owners
        if thing.companion:
            self.take_companion(thing.companion)
        return before != thing

    def forget(self, thing: Related) -> bool:
        known = self.objects.pop((thing.source, thing.uid), None) is not None
        self.leads_on |= known
        if self.companion and self.companion.uid == thing.uid:
            self.companion, known = None, True
        return known

    def take_companion(self, companion: Target) -> None:
        """A write's reply is ahead of the watch until that catches up."""
        if not (self.companion and companion.is_older_than(self.companion)):
            self.companion = companion

    def found(self, purpose: Purpose) -> list[Related]:
        return [thing for thing in self.objects.values() if thing.source.purpose is purpose]
