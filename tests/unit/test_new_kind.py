"""A kind with no replicas and no pods, added as one class and one row."""

import json
import math

import msgspec
import pytest

from condctl.core.config.rules import Entry, Rule
from condctl.core.kinds.protocol import Details, Tally
from condctl.core.kinds.table import KINDS, workload_kind
from condctl.core.model.clocks import Clock, SavedClock
from condctl.core.model.conditions import Reason
from condctl.core.model.metadata import Metadata
from condctl.core.model.resources import KindRef, Resource
from condctl.core.model.verdicts import Judgement, Verdict
from condctl.core.model.workloads import Workload, identity
from condctl.core.select.rights import Leases, needed_rights
from condctl.inspect.explanation import explain
from condctl.inspect.snapshot import Snapshot
from tests.support.judging import TARGET, Judge
from tests.support.simulation import SimCluster

RULE = Rule(KindRef("Widget"), "ns", workloads=(Entry("Lamp", "hall"),))


class Lamp(Workload, frozen=True, kw_only=True):
    lit: bool


class LampKind:
    """Its memory is the clock of the dark, or None."""

    resource, short_name, has_pods = Resource("example.com", "v1", "lamps", "Lamp"), "lp", False
    revisions = None

    def read(self, data):
        thing = json.loads(data)
        meta = msgspec.convert(thing["metadata"], Metadata)
        return Lamp(**identity("Lamp", meta, b"{}"), lit=thing["lit"])

    def is_settled(self, lamp):
        return lamp.lit

    def first_sight(self, lamp, prior, policy, at):
        return self.observe(None, lamp, policy, at.now)

    def observe(self, dark, lamp, policy, now):
        return None if lamp.lit else dark or Clock(now)

    def is_news(self, before, after):
        return before != after

    def deadlines(self, dark, policy):
        running = dark and not dark.expired
        return [dark.deadline(policy.degraded_after, Reason.REPLICA_FAILURE)] if running else []

    def pods_needed_at(self, dark, policy):
        return math.inf

    def expire(self, dark, pods, policy, at):
        due = min((deadline.at for deadline in self.deadlines(dark, policy)), default=math.inf)
        return dark.run_out() if due <= at.known else dark

    def judge(self, label, dark, policy):
        statuses = (not dark, False, bool(dark and dark.expired))
        return Judgement(label, *(Verdict(holds, Reason.AS_EXPECTED, label) for holds in statuses))

    def save(self, dark, now):
        return msgspec.msgpack.encode(dark and SavedClock.of(dark, now))

    def restore(self, record, gap, lamp, prior, policy, at):
        saved = msgspec.msgpack.decode(record, type=SavedClock | None)
        return self.observe(saved and saved.resumed(at.now), lamp, policy, at.now)

    def tally(self, dark):
        return Tally()

    def details(self, dark, judgement, pods, policy, wall):
        return Details("dark" if dark else "lit")


@pytest.fixture
def lamp(monkeypatch):
    monkeypatch.setitem(KINDS, "Lamp", LampKind())
    metadata = {"name": "hall", "namespace": "ns", "uid": "u"}
    return KINDS["Lamp"].read(json.dumps({"metadata": metadata, "lit": False}))


def test_it_is_judged_and_checkpointed(lamp):
    cluster = SimCluster()
    cluster.workloads = lambda: [lamp]
    [judge] = cluster.judges = [Judge(RULE, cluster)]
    cluster.wait(119)
    judge.start()
    assert judge.state == "FFF"
    cluster.wait(1)
    assert judge.state == "FFT"


def test_it_is_named_explained_and_given_its_rights(lamp):
    look = Snapshot(0)
    [report] = explain("Widget", look.track(RULE, TARGET, [lamp]), look).workloads
    assert (workload_kind(KindRef("lp")), report.name, report.evidence) == (
        "Lamp",
        "Lamp hall",
        "dark",
    )
    rights = needed_rights(
        [RULE], {}, (), Leases("ns", "condctl", checkpoint=False, heartbeat=False)
    )
    assert [(right.resource, right.names) for right in rights] == [("lamps", ("hall",))]
