"""What the controller holds for one target under one rule."""

from condctl.controller.runtime import TargetKey
from condctl.core.config.rules import Rule
from condctl.core.judge.history import History
from condctl.core.judge.tracker import Tracker
from condctl.core.model.conditions import Condition
from condctl.core.model.targets import Target
from condctl.core.publish.publication import Written


class Tracked(Tracker):
    """A tracker, and how far its conditions and its record have been written."""

    __slots__ = (
        "adopted",
        "conflicts",
        "failures",
        "first_word_by",
        "follows",
        "is_urgent",
        "key",
        "overruled",
        "quiet_until",
        "renew_at",
        "rival_seen_at",
        "told",
        "undelivered",
        "written",
        "yields",
    )

    def __init__(self, key: TargetKey, rule: Rule, target: Target) -> None:
        super().__init__(rule, target)
        self.key = key
        self.written: Written | None = None
        # The decided conditions that the object does not show, because a write failed.
        self.undelivered: tuple[Condition, ...] = ()
        # What this instance had written when another condctl wrote something else.
        self.overruled: Written | None = None
        # When that write was first seen, for as long as it is neither accepted nor undone.
        self.rival_seen_at = 0.0
        # Another instance, which outranks this one, keeps the same conditions.
        self.yields = False
        # The ownership of its conditions has been moved, or cannot be.
        self.adopted = False
        # Another replica has been writing, so the faults that it published are taken over.
        self.follows = False
        # Available may be about to change, so it goes before targets with lesser news.
        self.is_urgent = False
        self.first_word_by = 0.0
        self.failures = self.conflicts = 0
        # There is no write before this time: the server said to wait, or another replica writes.
        self.quiet_until = 0.0
        # While a clock runs, its record is due again at this time, to say that it was watched.
        self.renew_at: float | None = None
        # The latest warnings about this target, so that each is given once.
        self.told: tuple[str, ...] = ()

    def published(self) -> dict[str, Condition]:
        """What condctl stands by, even if another writer has just erased it."""
        if self.written:
            return {condition.type: condition for condition in self.written.conditions}
        return self.bearer.published()

    def stand_back(self) -> None:
        """Another instance has the word on this target, or has had it."""
        self.written, self.undelivered, self.follows = None, (), True

    def history(self) -> History:
        if self.written:
            return History(self.published(), self.rule.prefix)
        return History.found_on(self.bearer, self.rule.prefix)

    def first_warning_of(self, topic: str) -> bool:
        if topic in self.told:
            return False
        self.told = (*self.told[-7:], topic)
        return True
