"""The judge's evidence in `run`: the watches' clocks, and pod watches opened on demand."""

from typing import Any

from condctl.controller.pod_watches import PodWatches
from condctl.controller.queue import WorkQueue
from condctl.controller.runtime import TargetKey
from condctl.controller.served import ServedRule
from condctl.controller.watches import SourceState
from condctl.core.judge.evidence import UNREAD, PodList
from condctl.core.judge.result import Assessment
from condctl.core.model.clocks import Moment
from condctl.core.model.workloads import Workload
from condctl.core.select.queries import Query
from condctl.kube.informer import Informer

# A watch that is asked to prove itself wakes the target. This is for when it cannot be asked.
_CONFIRMATION, _LOST_CONFIRMATION = 0.1, 5.0


class LiveEvidence:
    def __init__(
        self, served: ServedRule, key: TargetKey, pods: PodWatches, queue: WorkQueue[TargetKey]
    ) -> None:
        self._served, self._key, self._pods, self._queue = served, key, pods, queue

    def moment(self, query: Query | None) -> Moment:
        return self._served.moment(query)

    def is_unreadable(self, query: Query) -> bool:
        return self._served.source(query).state is not SourceState.SYNCED

    def pods(self, workload: Workload, *, needed: bool) -> PodList:
        return self._pods.follow(self._key, workload) if needed else UNREAD

    def follow_up(self, assessment: Assessment) -> float:
        """Get what the next assessment will need, and say in how many seconds it is due."""
        self._pods.keep_only(self._key, assessment.pods_wanted)
        wait, served = assessment.wait, self._served
        for overdue in assessment.overdue:
            # A clock runs out only once its watches have been heard from since it was due.
            watch = served.source(overdue.source) if overdue.source else served.target_watch
            informers: list[Informer[Any]] = [watch.informer]
            if isinstance(overdue.subject, str):
                informers += self._pods.informers(self._key, overdue.subject)
            silent = [one for one in informers if one.freshness.lag() > overdue.seconds]
            for informer in silent:
                informer.confirm()
                informer.freshness.when_heard(self._key, self._queue.add)
            wait = min(wait, _LOST_CONFIRMATION if silent else _CONFIRMATION)
        return wait
