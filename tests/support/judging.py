"""The judge, driven by hand."""

import json

from msgspec.structs import replace

from condctl.core.judge import recall
from condctl.core.judge.assessment import assess
from condctl.core.judge.evidence import UNREAD, PodList
from condctl.core.judge.history import History
from condctl.core.judge.record import encode_record, record_name
from condctl.core.judge.tracker import Tracker
from condctl.core.model.clocks import Moment
from condctl.core.model.targets import Target
from condctl.core.publish import publication
from condctl.core.publish.ledger import Ledger, pack, unpack
from condctl.core.publish.shape import Shape

EPOCH = 1_700_000_000.0
TARGET = Target("ns", "main", "uid", "1", 1, {})


class Judge:
    """One condctl for one target, with the conditions and the checkpoint that outlive it.

    `cluster` has `now`, `workloads()` and `pods_of(workload)`. Its time 0 is `EPOCH`.
    """

    def __init__(self, rule, cluster, *, checkpoint=True, shape=None, target=TARGET):
        self.rule, self.cluster, self.target = rule, cluster, target
        self.checkpoint, self.shape = checkpoint, shape or Shape()
        self.stored, self.flaws, self.writes, self._origin = None, [], 0, 0.0
        self.start()

    def start(self):
        # Each process has a monotonic clock of its own.
        self._origin += 12345
        self.tracker, self._ledger = Tracker(self.rule, self.target), Ledger()
        if self.stored:
            self._ledger.take_in(unpack(self.stored), 0)
        for workload in self.cluster.workloads():
            self.tracker.see(workload, self.moment(), self.history)
        saved = self._ledger.claim(record_name(self.tracker))
        self.flaws += filter(None, [recall.begin(self.tracker, self.history(), self, saved)])
        self.look()

    def history(self):
        return History.found_on(self.target, self.rule.prefix)

    def moment(self, query=None):
        return Moment(self.cluster.now + self._origin, self.cluster.now + EPOCH)

    def is_unreadable(self, query):
        return query.kind in self.cluster.forbidden

    def pods(self, workload, *, needed):
        return PodList(self.cluster.pods_of(workload)) if needed else UNREAD

    def see(self, workload):
        self.tracker.see(workload, self.moment(), self.history)
        self.look()

    def assess(self):
        return assess(self.tracker, self)

    def look(self):
        while (assessment := self.assess()).wait == 0:
            pass
        self.assessment = assessment
        assert assessment.overdue == []
        self.wait, wall = assessment.wait, self.moment().wall
        plan = publication.plan(
            assessment.conditions, self.rule, self.target, self.shape, None, wall
        )
        self.conditions = {condition.type: condition for condition in plan.conditions}
        rendered = json.dumps([self.shape.render(c) for c in plan.conditions]).encode()
        self.writes += rendered != self.target.conditions_json
        self.target = replace(self.target, conditions_json=rendered)
        if self.checkpoint:
            record = encode_record(self.tracker, self.moment)
            self._ledger.put(record_name(self.tracker), record, wall, plan_time(plan))
            if self._ledger.dirty:
                self.stored = pack(self._ledger.part(self._ledger.next_dirty(), 0))

    @property
    def state(self):
        return "".join(condition.status[0] for condition in self.conditions.values())

    @property
    def reasons(self):
        return [condition.reason for condition in self.conditions.values()]


def plan_time(plan):
    return publication.Written(plan.conditions, Shape()).latest_transition
