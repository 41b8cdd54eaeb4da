"""A target with many workloads is judged by groups, which must change nothing but the cost."""

import itertools
import random
import sys

import pytest
from msgspec.structs import replace

from condctl.core.config.rules import Destination, Entry, Rule
from condctl.core.judge import links, recall
from condctl.core.judge.assessment import assess
from condctl.core.judge.versions import versions_of
from condctl.core.model.policy import Policy
from condctl.core.model.resources import KindRef
from condctl.core.model.selectors import EVERYTHING
from condctl.core.publish import status_fields
from tests.support.bench import Bench
from tests.support.fake_api import until
from tests.support.judging import Judge
from tests.support.simulation import STRATEGIES, SimCluster, act


class GroupingJudge(Judge):
    """Like `run`, it says which workloads' pods have changed."""

    def start(self):
        self._pods = {}
        super().start()

    def assess(self):
        for uid, link in self.tracker.links.items():
            pods = self.cluster.pods_of(link.workload)
            if self._pods.get(uid) != pods:
                self._pods[uid] = pods and list(pods)
                self.tracker.touch(uid)
        return assess(self.tracker, self, may_group=True)


class ReleasedCluster(SimCluster):
    """One Helm release has made all of its workloads."""

    def add(self, kind, name, **spec):
        judges, self.judges = self.judges, []
        workload = super().add(kind, name, **spec)
        read = workload.read
        workload.read, self.judges = lambda: replace(read(), release="main"), judges
        self.emit(workload)
        return workload


PATIENT = Policy(unavailable_after=30, reconcile_deadline=100, max_unavailable="30%")
ENTRIES = {
    "plain": [Entry("*", selector=EVERYTHING)],
    "patient": [Entry("*", selector=EVERYTHING, policy=PATIENT)],
    "pool": [Entry("*", selector=EVERYTHING, pool=True, policy=PATIENT, version_name="pool")],
    "release": [Entry("*", helm_release="main")],
    "mixed": [
        Entry("StatefulSet", selector=EVERYTHING, optional=True),
        Entry("*", selector=EVERYTHING),
        Entry(name="w1"),
    ],
    "named": [
        *(Entry("*", name=f"w{n}", version_name=f"v{n % 7}") for n in range(1, 25)),
        Entry("*", name="w0", policy=PATIENT),
        Entry(name="w2", optional=True),
    ],
}


def shown(judge):
    rule = replace(judge.rule, to=Destination.COMPANION)
    rows = status_fields.wanted_fields(rule, judge.target, [*judge.assessment.judgements.values()])
    return judge.conditions, rows, versions_of(judge.tracker), judge.assessment.has_running_clock


@pytest.mark.parametrize("entries", ENTRIES.values(), ids=ENTRIES)
def test_groups_change_no_condition_row_or_version(entries, monkeypatch):
    monkeypatch.setattr(status_fields, "MOST_ROWS", links.MOST_LISTED)
    rule = Rule(KindRef("Widget"), "ns", workloads=tuple(entries), kstatus=True)
    counted = 0
    for seed in range(4):
        rng = random.Random(seed)
        kinds = {f"w{n}": rng.choice(["Deployment"] * 4 + list(STRATEGIES)) for n in range(24)}
        cluster = ReleasedCluster(pods_readable=seed != 0, seed=seed)
        cluster.judges = whole, grouped = [
            kind(rule, cluster, checkpoint=False) for kind in (Judge, GroupingJudge)
        ]
        for name, kind in kinds.items():
            cluster.add(kind, name).converge()
        for step in range(150):
            if rng.random() < 0.15:
                cluster.wait(rng.choice([1, 29, 31, 121, 601]))
            else:
                act(cluster, rng, kinds)
            assert shown(grouped) == shown(whole), (seed, step)
            counted += len(grouped.assessment.judgements) < len(whole.assessment.judgements)
    assert counted > 300


WAYS = {
    "selector": lambda size: [Entry(selector=EVERYTHING, policy=Policy(3600))],
    "pool": lambda size: [Entry(selector=EVERYTHING, pool=True, policy=Policy(3600))],
    "names": lambda size: [Entry(name=f"w{n}", policy=Policy(3600)) for n in range(size)],
}


@pytest.mark.parametrize("entries", WAYS.values(), ids=WAYS)
@pytest.mark.parametrize("available", [3, 2], ids=["well", "all short of a pod"])
async def test_an_event_takes_as_many_calls_among_500_workloads_as_among_20(
    logs, entries, available
):
    few, many = [await calls_for_an_event(entries(size), size, available) for size in (20, 500)]
    assert 100 < many < 1.2 * few


async def calls_for_an_event(entries, size, available):
    bench, kind = Bench(), KindRef("Widget", "example.com", "v1")
    bench.start(Rule(kind, "ns", workloads=tuple(entries), versions=True))

    def is_done():
        [tracked] = bench.tracked()
        return not (tracked.groups is None or tracked.groups.touched or tracked.changed)

    def sees(name, count):
        link = bench.tracked() and bench.tracked()[0].links.get(name)
        return link and link.workload.available == count

    await bench.judged()
    for number in range(size):
        bench.deploy(f"w{number}")
        bench.deploy(f"w{number}", available=available)
    await until(lambda: sees(f"w{size - 1}", available) and is_done())
    samples = []
    for step in range(9):
        count = itertools.count()
        bench.deploy("w7", available=1 + step % 2)
        sys.setprofile(
            lambda frame, *_, c=count: "/condctl/" in frame.f_code.co_filename and next(c)
        )
        try:
            await until(lambda s=step: sees("w7", 1 + s % 2) and is_done())
        finally:
            sys.setprofile(None)
        samples.append(next(count))
    await bench.stop()
    # The others may include a record for the checkpoint, which is made at a bounded rate.
    return min(samples)


def test_a_standby_takes_over_a_fault_with_as_many_calls_among_200_workloads_as_among_20():
    def rule(after):
        entry = Entry(selector=EVERYTHING, policy=Policy(after))
        return Rule(KindRef("Widget"), "ns", workloads=(entry,))

    def calls_among(size):
        cluster = SimCluster()
        workloads = [cluster.add("Deployment", f"w{number}") for number in range(size)]
        for workload in workloads:
            workload.converge()
        cluster.judges = leader, standby = [
            GroupingJudge(rule(after), cluster, checkpoint=False) for after in (120, 3600)
        ]
        workloads[7].set_pod(workloads[7].pods[0], "crash")
        cluster.wait(121)
        assert (leader.state, standby.state) == ("TFT", "TFF")
        history, count = leader.history(), itertools.count()
        sys.setprofile(lambda *_: next(count))
        try:
            recall.follow_leader(standby.tracker, history)
        finally:
            sys.setprofile(None)
        standby.look()
        assert standby.conditions["Degraded"].message == leader.conditions["Degraded"].message
        return next(count)

    assert calls_among(200) < 1.2 * calls_among(20)
