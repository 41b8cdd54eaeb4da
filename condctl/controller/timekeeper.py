"""Runs a target's clocks, but only as far as its data is known to be true."""

import math
import time

from condctl.controller.pods import PodWatch, PodWatches
from condctl.controller.state import TargetState
from condctl.controller.workloads import WorkloadWatches
from condctl.core.judge.tracker import Link
from condctl.core.kinds import clocks
from condctl.core.kinds.memory import Clock
from condctl.core.select.queries import Query

# How soon to look again while a watch proves itself current.
_CONFIRMATION = 0.1
_POD_RETRY = 1.0


class Timekeeper:
    def __init__(self, workloads: WorkloadWatches, pods: PodWatches) -> None:
        self._workloads, self._pods = workloads, pods

    def advance(self, state: TargetState) -> tuple[bool, float]:
        """Whether the target can be judged now, and in how many seconds to look at it again."""
        sources = [self._workloads.of(query).informer.freshness for query in state.queries]
        if not all(source.current for source in (state.watch.informer.freshness, *sources)):
            # Each watch queues its targets when it is back.
            for pod_watch in self._pods.of(state).values():
                pod_watch.renew_patience()
            return False, math.inf

        pods = self._follow_pods(state)
        # A Degraded message should name its cause the first time.
        if any(watch.loading and watch.worth_waiting_for() for watch in pods.values()):
            return False, _POD_RETRY
        state.note_missing(self._now, state.published)
        waits = [self._run_link(link, pods.get(uid)) for uid, link in state.links.items()]
        waits += [self._run_missing(state, query) for query in state.missing]
        if pods:
            self._follow_pods(state)
        return True, min(waits, default=math.inf)

    def _now(self, query: Query) -> float:
        return self._workloads.of(query).informer.freshness.now()

    def _follow_pods(self, state: TargetState) -> dict[str, PodWatch]:
        unhealthy = [
            link.memory.workload
            for link in state.links.values()
            if clocks.needs_pods(link.memory, link.policy, self._now(link.matched[0]))
        ]
        return self._pods.follow(state, unhealthy)

    def _run_link(self, link: Link, pod_watch: PodWatch | None) -> float:
        informer = self._workloads.of(link.matched[0]).informer
        now = informer.freshness.now()
        if pod_watch is None:
            # No clock was due a moment ago. One that is now gets its pods on the next look.
            running = clocks.deadlines(link.memory, link.policy)
            return max(0.0, running[0].at - now) if running else math.inf
        pods = pod_watch.pods()
        lags = [
            informer.freshness.lag(),
            0.0 if pods is None else pod_watch.informer.freshness.lag(),
        ]
        known = -math.inf if pod_watch.worth_waiting_for() else now - max(lags)
        link.memory = clocks.expire(link.memory, pods, link.policy, known, time.time() - max(lags))
        running = clocks.deadlines(link.memory, link.policy)
        if not running:
            return math.inf
        overdue = now - running[0].at
        if overdue < 0:
            return -overdue
        for confirm, lag in zip((informer.confirm, pod_watch.informer.confirm), lags, strict=True):
            if lag > overdue:
                confirm()
        return _CONFIRMATION

    def _run_missing(self, state: TargetState, query: Query) -> float:
        clock, informer = state.missing[query], self._workloads.of(query).informer
        if clock.expired:
            return math.inf
        overdue = informer.freshness.now() - clock.since - query.entry.policy.degraded_after
        if overdue < 0:
            return -overdue
        if informer.freshness.lag() > overdue:
            informer.confirm()
            return _CONFIRMATION
        state.missing[query] = Clock(clock.since, expired=True)
        return math.inf
