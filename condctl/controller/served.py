"""A rule that `run` has in force, a target that it keeps, and how far its status is written."""

from collections import Counter
from enum import Enum, auto

from condctl.cache.source import Source
from condctl.conditions.history import History
from condctl.config.rules import Destination, Rule
from condctl.controller.ownership import Overwrites
from condctl.controller.schemas import SchemaWatcher
from condctl.controller.targets import Tracked, WorkloadScopes
from condctl.model.conditions import Condition
from condctl.model.meta import OPERATOR_STATUSES, Resource
from condctl.model.targets import Target
from condctl.status.crd_schema import CrdSchema
from condctl.status.plan import Written


class Phase(Enum):
    # This instance has the word, and has not yet compared its conditions with the object's.
    UNWRITTEN = auto()
    WRITTEN = auto()
    # The object lacks a decided status or reason, and the last write did not change that.
    FAILING = auto()
    # Another replica holds the Lease.
    FOLLOWING = auto()
    # An instance that outranks this one keeps the same conditions.
    YIELDING = auto()
    # Another condctl has written something else, which gets a moment to prove right.
    DEFERRING = auto()
    # That write will be undone, unless the next heartbeat shows its writer to outrank this one.
    CONTESTING = auto()


class Trigger(Enum):
    LEAD = auto()
    STAND_BY = auto()
    YIELD = auto()
    AGREE = auto()
    FAIL = auto()
    DEFER = auto()
    CONTEST = auto()


_WRITING = (Phase.UNWRITTEN, Phase.WRITTEN, Phase.FAILING, Phase.DEFERRING, Phase.CONTESTING)
# A trigger that has no row for a phase leaves it as it is.
TRANSITIONS: dict[tuple[Phase, Trigger], Phase] = {
    (source, trigger): destination
    for sources, trigger, destination in (
        ((Phase.FOLLOWING, Phase.YIELDING), Trigger.LEAD, Phase.UNWRITTEN),
        ((*_WRITING, Phase.YIELDING), Trigger.STAND_BY, Phase.FOLLOWING),
        ((*_WRITING, Phase.FOLLOWING), Trigger.YIELD, Phase.YIELDING),
        (_WRITING, Trigger.AGREE, Phase.WRITTEN),
        (_WRITING, Trigger.FAIL, Phase.FAILING),
        # Another condctl has written something else, which gets a second to prove right.
        ((Phase.WRITTEN, Phase.FAILING), Trigger.DEFER, Phase.DEFERRING),
        # That write is to be undone, after one more look at the heartbeat.
        ((Phase.WRITTEN, Phase.FAILING, Phase.DEFERRING), Trigger.CONTEST, Phase.CONTESTING),
    )
    for source in sources
}
_OTHERS_WRITE = (Phase.FOLLOWING, Phase.YIELDING, Phase.DEFERRING)


class WriteState:
    __slots__ = (
        "adopt_not_before",
        "conflicts",
        "failures",
        "is_adopted",
        "not_before",
        "overruled",
        "overwrites",
        "peer_wrote_at",
        "phase",
        "undelivered",
        "withheld",
        "written",
    )

    def __init__(self) -> None:
        self.phase = Phase.UNWRITTEN
        self.written: Written | None = None
        # The decided conditions that the object does not show, because a write failed.
        self.undelivered: tuple[Condition, ...] = ()
        # Those that are left to another writer. Only the metrics show them.
        self.withheld: tuple[Condition, ...] = ()
        self.overwrites: Overwrites | None = None
        # What this instance had written when it began to defer, and when it saw the other's write.
        self.overruled: Written | None = None
        self.peer_wrote_at = 0.0
        # Both count the attempts in a row.
        self.failures = self.conflicts = 0
        # The server, or a peer's grace, allows no write before this time.
        self.not_before = 0.0
        # The ownership of its conditions has been moved, or cannot be.
        self.is_adopted = False
        # A move of ownership that has lost a race is not tried again before this time.
        self.adopt_not_before = 0.0

    @property
    def follows(self) -> bool:
        """Another instance has the word, so the faults that it published are taken over."""
        return self.phase in _OTHERS_WRITE

    def fire(self, trigger: Trigger) -> None:
        self.phase = TRANSITIONS.get((self.phase, trigger), self.phase)
        if self.phase is Phase.WRITTEN or self.follows:
            self.undelivered, self.failures = (), 0
        if self.follows:
            self.written, self.withheld = None, ()


class ServedRule:
    def __init__(
        self,
        rule: Rule,
        resource: Resource,
        schema: SchemaWatcher,
        source: Source,
        scopes: WorkloadScopes,
    ) -> None:
        self.rule, self.name, self.resource = rule, rule.selection, resource
        self.schema, self.source, self.scopes = schema, source, scopes
        self.crd_schema = CrdSchema()
        # Why the schema does not let this rule write.
        self.obstacle = ""
        # The fields beside the conditions that the server has been seen to prune.
        self.dropped_fields: set[str] = set()
        # Its targets share this, so it is changed in place.
        self.theirs: dict[str, str] = {}
        # What has been said of the rule as a whole, so that it is said once.
        self.told: set[str] = set()
        # A write to this object was forbidden, and whether the server says that a right is lacking.
        self.refused: Target | None = None
        self.may_patch = True
        # How many of its targets name each kind that --need-kind does not allow.
        self.lacking: Counter[str] = Counter()
        # The other rules that would own one of this rule's conditions on the same object.
        self.neighbours: list[Rule] = []
        self.targets: dict[str, KeptTarget] = {}

    @property
    def status_resource(self) -> Resource:
        """The kind that its conditions are written to."""
        return OPERATOR_STATUSES if self.rule.to is Destination.COMPANION else self.resource

    def first_word_on(self, topic: str) -> bool:
        is_first = topic not in self.told
        self.told.add(topic)
        return is_first

    def clashing_rule(self, target: Target) -> Rule | None:
        """Another rule that selects this target for the same conditions."""
        return next((rule for rule in self.neighbours if rule.selects(target)), None)


class KeptTarget(Tracked):
    __slots__ = ("first_word_by", "renew_at", "rests_until", "served", "told", "write_state")

    def __init__(self, served: ServedRule, target: Target) -> None:
        super().__init__(served.rule, served.resource, target, served.source, served.scopes)
        # All of a rule's targets share the one string.
        self.key, self.served, self.write_state = (
            self.key._replace(rule=served.name),
            served,
            WriteState(),
        )
        self.first_word_by, self.theirs = 0.0, served.theirs
        if self.theirs:
            self.read_own_status()
        # Until then, only what may change Available has it evaluated again.
        self.rests_until = 0.0
        # While a clock runs, its record is due again at this time, to say that it was watched.
        self.renew_at: float | None = None
        # The latest warnings about this target, so that each is given once.
        self.told: tuple[str, ...] = ()

    def published(self) -> dict[str, Condition]:
        """What condctl stands by, even if another writer has just erased it."""
        if written := self.write_state.written:
            return {
                condition.type: condition
                for condition in (*self.write_state.withheld, *written.conditions)
            }
        return self.status_object.published()

    def history(self) -> History:
        return (
            History(self.published(), self.rule.prefix)
            if self.write_state.written
            else super().history()
        )

    def first_warning_of(self, topic: str) -> bool:
        if topic in self.told:
            return False
        self.told = (*self.told[-7:], topic)
        return True
