"""Settled workloads in the simulated cluster, under one judge."""

from condctl.config.rules import Entry, Rule
from condctl.model.meta import KindRef
from condctl.model.workloads import Policy
from tests.support.judging import Judge
from tests.support.simulation import SimCluster

DEPLOY, STS, DS = "Deployment", "StatefulSet", "DaemonSet"


class Scene:
    def __init__(
        self, *kinds, pods=True, strategy="RollingUpdate", policy=None, desired=3, **options
    ):
        self.cluster = SimCluster(pods_readable=pods)
        names = [f"w{number}" for number in range(len(kinds))]
        self.workloads = [
            self.cluster.add(kind, name, desired=desired, strategy=strategy).converge()
            for kind, name in zip(kinds, names, strict=True)
        ]
        self.first, self.last = self.workloads[0], self.workloads[-1]
        self.cluster.wait(1000)
        entries = tuple(Entry(w.kind, w.name, policy=policy or Policy()) for w in self.workloads)
        rule = Rule(KindRef("Widget"), "ns", workloads=entries)
        self.judge = Judge(rule, self.cluster, **options)
        self.cluster.judges, self.wait = [self.judge], self.cluster.wait

    def stop(self):
        self.cluster.judges = []

    def start(self):
        self.cluster.judges = [self.judge]
        self.judge.start()

    def restart_writes(self):
        before = self.judge.writes
        self.start()
        return self.judge.writes - before

    def seconds_until(self, state):
        began = self.cluster.now
        while self.judge.state != state and self.cluster.now < began + 2000:
            self.wait(1)
        return self.cluster.now - began


def roll(workload, template=2):
    workload.change(template=template)
    workload.step()
    workload.step()


def crash(workload):
    workload.set_pod(workload.pods[0], "crash")
