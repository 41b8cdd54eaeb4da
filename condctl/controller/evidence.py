"""The judge's evidence in `run`: the watches' clocks, and pod watches opened on demand."""

import math

from condctl.controller.pod_watches import PodWatches
from condctl.controller.runtime import TargetKey
from condctl.controller.served import ServedRule
from condctl.core.judge.evidence import UNREAD, PodList
from condctl.core.judge.result import Assessment
from condctl.core.model.clocks import Moment
from condctl.core.model.workloads import Workload
from condctl.core.select.queries import Query

# How soon to look again while a watch proves itself current, and while pods are being listed.
_CONFIRMATION, _POD_RETRY = 0.1, 1.0


class LiveEvidence:
    def __init__(self, served: ServedRule, key: TargetKey, pods: PodWatches) -> None:
        self._served, self._key, self._pods = served, key, pods

    def moment(self, query: Query | None) -> Moment:
        return self._served.moment(query)

    def is_unreadable(self, query: Query) -> bool:
        served = self._served
        return not (served.source(query).freshness.current or served.does_without(query))

    def pods(self, workload: Workload, *, needed: bool) -> PodList:
        return self._pods.follow(self._key, workload) if needed else UNREAD

    def follow_up(self, assessment: Assessment) -> float:
        """Get what the next assessment will need, and say in how many seconds it is due."""
        self._pods.keep_only(self._key, assessment.pods_wanted)
        for overdue in assessment.overdue:
            # A clock runs out only once its watches have been heard from since it was due.
            served = self._served
            watch = served.source(overdue.source) if overdue.source else served.target_watch
            if watch.freshness.lag() > overdue.seconds:
                watch.informer.confirm()
            if isinstance(overdue.subject, str):
                self._pods.confirm(self._key, overdue.subject, overdue.seconds)
        return min(
            assessment.wait,
            _CONFIRMATION if assessment.overdue else math.inf,
            _POD_RETRY if assessment.pods_pending else math.inf,
        )
