"""What the judge is told about the time and the pods. `run` and `explain` each have their own."""

import math
from collections.abc import Sequence
from typing import Protocol

from msgspec import Struct

from condctl.core.model.clocks import Moment
from condctl.core.model.pods import Pod
from condctl.core.model.workloads import Workload
from condctl.core.select.queries import Query


class PodList(Struct, frozen=True, gc=False):
    # None: they were not read.
    pods: Sequence[Pod] | None = None
    # How long ago they were last known to match the cluster.
    lag: float = 0.0
    # They are on their way, and no clock should run out without them.
    pending: bool = False
    # In how many seconds they stop being waited for, even if nothing comes.
    patience: float = math.inf


UNREAD = PodList()


class Evidence(Protocol):
    def moment(self, query: Query | None) -> Moment:
        """The time, by the clock of the source of this query's workloads, or of the target."""

    def is_unreadable(self, query: Query) -> bool:
        """Whether its workloads have been forbidden for long enough to say so."""

    def pods(self, workload: Workload, *, needed: bool) -> PodList:
        """Pods that are not `needed` are given only where they cost nothing."""
