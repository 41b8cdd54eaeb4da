"""The judge, driven by hand."""

import json

from msgspec.structs import replace

from condctl.checkpoint import restore
from condctl.checkpoint.format import Checkpoint, encode_record, pack, record_name, unpack
from condctl.conditions.evaluate import evaluate
from condctl.conditions.history import History
from condctl.conditions.state import UNREAD, PodList
from condctl.conditions.tracker import Tracker
from condctl.model.clocks import Moment
from condctl.model.ownership import condctl_conditions
from condctl.model.targets import Target
from condctl.status.crd_schema import CrdSchema
from condctl.status.plan import Written, plan_write

EPOCH = 1_700_000_000.0
TARGET = Target("ns", "main", "uid", "1", 1, {})


class Judge:
    """One condctl for one target, with the conditions and the checkpoint that outlive it.

    `cluster` has `now`, `workloads()` and `pods_of(workload)`. Its time 0 is `EPOCH`.
    """

    def __init__(self, rule, cluster, *, checkpoint=True, crd_schema=None, target=TARGET):
        self.rule, self.cluster, self.target = rule, cluster, target
        self.checkpoint, self.crd_schema = checkpoint, crd_schema or CrdSchema()
        self.stored, self.flaws, self.writes, self._origin = None, [], 0, 0.0
        self.start()

    def start(self):
        # Each process has a monotonic clock of its own.
        self._origin, self._planned_for = self._origin + 12345, None
        self.tracker, self._checkpoint = Tracker(self.rule, self.target), Checkpoint()
        self.tracker.requery()
        if self.stored:
            self._checkpoint.take_in(unpack(self.stored), 0)
        for workload in self.cluster.workloads():
            self.tracker.see(workload, self.moment(), self.history)
        saved = self._checkpoint.claim(record_name(self.target, self.rule.prefix))
        self.flaws += filter(None, [restore.begin(self.tracker, self.history(), self, saved)])
        self.look()

    def history(self):
        return History(condctl_conditions(self.target, self.rule.types), self.rule.prefix)

    def moment(self, query=None):
        return Moment(self.cluster.now + self._origin, self.cluster.now + EPOCH)

    def is_unreadable(self, query):
        return query.kind in self.cluster.forbidden

    def is_synced(self, query):
        return not self.is_unreadable(query)

    def pods(self, workload, *, needed):
        return PodList(self.cluster.pods_of(workload)) if needed else UNREAD

    def see(self, workload):
        self.tracker.see(workload, self.moment(), self.history)
        self.look()

    def assess(self):
        before = self.tracker.state.copy()
        result = evaluate(self.tracker, self)
        assert self.tracker.state == before
        self.tracker.commit(result.state)
        return result

    def look(self):
        while (assessment := self.assess()).wait == 0:
            pass
        self.assessment = assessment
        assert assessment.overdue == []
        self.wait, wall = assessment.wait, self.moment().wall
        if (assessment.conditions, self.target) != self._planned_for:
            self._publish(assessment.conditions, wall)
        if self.checkpoint:
            record = encode_record(self.tracker, self.moment)
            self._checkpoint.put(
                record_name(self.target, self.rule.prefix), record, wall, self._transition
            )
            if self._checkpoint.dirty:
                self.stored = pack(self._checkpoint.part(self._checkpoint.next_dirty(), 0))

    def _publish(self, decided, wall):
        plan = plan_write(
            decided,
            self.rule,
            self.target,
            self.crd_schema,
            None,
            wall,
            acted_on=self.tracker.acted_on,
        )
        self.conditions = {condition.type: condition for condition in plan.conditions}
        rendered = json.dumps([self.crd_schema.render(c) for c in plan.conditions]).encode()
        self.writes += rendered != self.target.conditions_json
        self.target = replace(self.target, conditions_json=rendered)
        self._planned_for = decided, self.target
        self._transition = Written(plan.conditions, CrdSchema()).latest_transition

    @property
    def state(self):
        return "".join(condition.status[0] for condition in self.conditions.values())

    @property
    def reasons(self):
        return [condition.reason for condition in self.conditions.values()]
