"""Many workloads and their pods, from a fixed number of lists, ready to be judged."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cache

from msgspec import Raw, Struct

from condctl.core.judge.assessment import assess
from condctl.core.judge.result import Assessment
from condctl.core.judge.tracker import Tracker
from condctl.core.kinds.protocol import Details
from condctl.core.kinds.related import Related
from condctl.core.kinds.table import KINDS
from condctl.core.model import pod_events
from condctl.core.model.names import ALL_NAMESPACES
from condctl.core.model.pods import Pod, as_of, read_pod
from condctl.core.model.resources import EVENTS, PODS
from condctl.core.model.verdicts import Judgement
from condctl.core.model.workloads import Workload
from condctl.core.select.scopes import Scope
from condctl.inspect.feeds import Feed, Reading
from condctl.inspect.owners import Lineage, read_lineage
from condctl.inspect.snapshot import Snapshot
from condctl.kube.errors import Forbidden


class _Counted(Struct, frozen=True, gc=False):
    uid: str
    workload: Workload
    lineage: Lineage


class Examined(Struct, frozen=True):
    """One workload, as one tracker judges it."""

    workload: Workload
    judgement: Judgement
    details: Details
    # None: they may not be read.
    pods: Sequence[Pod] | None


def workload_feed(kind: str, scope: Scope) -> Feed:
    return Feed(KINDS[kind].resource, scope, _reader(kind))


def pod_feeds(namespace: str) -> list[Feed]:
    events = Scope(namespace, fields=pod_events.SELECTOR)
    return [Feed(PODS, Scope(namespace), read_pod), Feed(EVENTS, events, pod_events.read_pod_event)]


@cache
def _reader(kind: str) -> Callable[[bytes | Raw], _Counted]:
    def read(data: bytes | Raw) -> _Counted:
        workload = KINDS[kind].read(data)
        return _Counted(workload.uid, workload, read_lineage(data))

    return read


class Census:
    def __init__(self, reading: Reading, now: float) -> None:
        self.look = Snapshot(now)
        self.workloads: dict[str, Workload] = {}
        self.related: list[Related] = []
        self.lineages: dict[str, Lineage] = {}
        self.refusals = {f: found for f, found in reading.items() if isinstance(found, Forbidden)}
        records = {f: found for f, found in reading.items() if not isinstance(found, Forbidden)}
        events: dict[str, list[pod_events.PodEvent]] = defaultdict(list)
        pods: dict[str, Pod] = {}
        for record in (record for found in records.values() for record in found):
            if isinstance(record, _Counted):
                self.workloads[record.uid] = record.workload
                self.lineages[record.uid] = record.lineage
            elif isinstance(record, Related):
                self.related.append(record)
            elif isinstance(record, Pod):
                pods[record.uid] = record
            elif isinstance(record, pod_events.PodEvent) and record.words:
                events[record.pod].append(record)
        by_owner = defaultdict(list)
        for pod in pods.values():
            explained = pod_events.with_events(pod, events.get(pod.uid, ()))
            by_owner[pod.namespace, pod.controller].append(explained)
        readable = {feed.scope.namespace for feed in records if feed.resource == PODS}
        for uid, workload in self.workloads.items():
            if not readable.isdisjoint((ALL_NAMESPACES, workload.namespace)):
                self.look.pods_by_workload[uid] = by_owner[
                    workload.namespace, workload.pod_controller
                ]

    def refusal(self, kind: str, namespace: str) -> Forbidden | None:
        for feed, refusal in self.refusals.items():
            if feed.resource.kind == kind and feed.scope.namespace in (namespace, ALL_NAMESPACES):
                return refusal
        return None

    def examine(self, tracker: Tracker) -> tuple[Assessment, list[Examined]]:
        assessment, found = assess(tracker, self.look), []
        for uid, link in tracker.links.items():
            pods, judgement = self.look.pods_by_workload.get(uid), assessment.judgements[uid]
            pods = pods and as_of(pods, self.look.at.wall)
            details = link.kind.details(
                link.memory, judgement, pods, link.policy, self.look.at.wall
            )
            found.append(Examined(link.workload, judgement, details, pods))
        return assessment, found
