"""The target watches: waiting for a kind to exist, knowing its schema, and tracking its objects."""

import asyncio
from collections.abc import Iterator, Sequence

from condctl.controller.pods import PodWatches
from condctl.controller.runtime import Runtime
from condctl.controller.state import TargetState
from condctl.controller.workloads import WorkloadWatches, report_interruption
from condctl.core.config.rules import KindRef, Rule, check_target_group
from condctl.core.model.errors import CondctlError
from condctl.core.model.resources import Resource
from condctl.core.model.targets import Target
from condctl.core.publish.shape import Shape
from condctl.core.select.scopes import Scope, target_scopes
from condctl.kube import discovery
from condctl.kube.client import readable_reply
from condctl.kube.errors import ApiError, Forbidden, NotFound
from condctl.kube.freshness import Freshness
from condctl.kube.informer import Informer
from condctl.kube.pacing import backoff
from condctl.kube.status import StatusWriter
from condctl.telemetry.health import LONGEST_STEP, Pulse
from condctl.telemetry.logs import log

# The published schema follows a CRD change within a second, so ask once more after this long.
_SCHEMA_LAG = 2.0
# An API server that is starting can deny a kind for a moment.
_ABSENCES_TO_BELIEVE = 5


class TargetKind:
    """The rules that name one kind."""

    def __init__(
        self,
        runtime: Runtime,
        ref: KindRef,
        all_rules: Sequence[Rule],
        workloads: WorkloadWatches,
        pods: PodWatches,
    ) -> None:
        self.runtime, self.ref = runtime, ref
        self.rules = [rule for rule in all_rules if rule.kind.same_as(ref)]
        self._neighbours = {
            id(rule): [
                other for other in all_rules if other is not rule and rule.shared_types(other)
            ]
            for rule in self.rules
        }
        self.workloads, self.pods = workloads, pods
        self.watches: list[TargetWatch] = []
        self.resource: Resource | None = None
        self.shape = Shape()
        self._obstacles: dict[Rule, str] = {}
        self.discovery = Freshness()
        self._stale = asyncio.Event()
        self._schema_misses = 0
        runtime.supervisor.start(f"discovery of {ref}", self._run)

    def blocks(self, rule: Rule) -> str:
        """Why the schema does not let this rule write."""
        return self._obstacles.get(rule, "") if self._obstacles else ""

    def neighbours(self, rule: Rule) -> list[Rule]:
        """The other rules that would own one of this rule's conditions on the same object."""
        return self._neighbours[id(rule)]

    def doubt_schema(self) -> None:
        """Something suggests that the CRD has changed."""
        self._stale.set()

    async def _run(self, pulse: Pulse) -> None:
        failures = 0
        while True:
            pulse.expect_within(LONGEST_STEP)
            doubted = self._stale.is_set()
            self._stale.clear()
            try:
                await self._learn()
            except CondctlError as error:
                failures += 1
                self.discovery.lose(str(error))
                log.warning("waiting for the target kind", kind=str(self.ref), error=str(error))
                wait = backoff(self._schema_misses or failures)
                await asyncio.sleep(max(wait, getattr(error, "retry_after", 0)))
                continue
            failures = 0
            pulse.rest()
            await (asyncio.sleep(_SCHEMA_LAG) if doubted else self._stale.wait())

    async def _learn(self) -> None:
        client = self.runtime.client
        resource = await discovery.resolve(client, self.ref)
        check_target_group(resource.group)
        try:
            shape = await discovery.learn_shape(client, resource)
        except (NotFound, Forbidden) as error:
            # A new CRD's schema is a moment behind it. An aggregated API may never have one.
            self._schema_misses += 1
            if self._schema_misses < _ABSENCES_TO_BELIEVE:
                raise
            log.warning(
                "no schema; assuming standard conditions", kind=str(self.ref), error=str(error)
            )
            shape = Shape(subresource=resource.has_status)
        self._schema_misses = 0
        self.discovery.heard()
        if (resource, shape) != (self.resource, self.shape):
            self._adopt(resource, shape)

    def _adopt(self, resource: Resource, shape: Shape) -> None:
        before, self.resource, self.shape = self.resource, resource, shape
        self._obstacles = {rule: why for rule in self.rules if (why := shape.obstacle(rule))}
        for rule in self.rules:
            if rule in self._obstacles:
                log.error(
                    "cannot write conditions", kind=str(resource), remedy=self._obstacles[rule]
                )
            elif gap := shape.gap(rule):
                log.warning("some conditions do not fit the CRD", kind=str(resource), remedy=gap)
            self._prime_counters(resource.kind, rule)
        if before is None or before.path("x") != resource.path("x"):
            for watch in self.watches:
                watch.stop()
            scopes = target_scopes(self.rules, namespaced=resource.namespaced)
            self.watches = [TargetWatch(self, resource, scope) for scope in scopes]
        for watch in self.watches:
            watch.writer = StatusWriter(self.runtime.client, resource)
            watch.synced()

    def _prime_counters(self, kind: str, rule: Rule) -> None:
        """A counter that first appears at 1 has no rate, and an alert would miss it."""
        self.runtime.metrics.repairs.labels(kind)
        for condition in rule.types:
            for status in ("True", "False"):
                self.runtime.metrics.transitions.labels(kind, condition, status)


class TargetWatch:
    """One target kind in one scope."""

    def __init__(self, kind: TargetKind, resource: Resource, scope: Scope) -> None:
        self.kind, self.resource = kind, resource
        runtime = kind.runtime
        self.writer = StatusWriter(runtime.client, resource)
        self._queue = runtime.queue
        self._states: dict[str, tuple[TargetState, ...]] = {}
        self._read = kind.ref.reader
        self.informer: Informer[Target] = Informer(
            runtime.client, runtime.metrics, resource, scope, self._read, self
        )
        self._task = runtime.supervisor.start(f"watch of {self.informer}", self.informer.run)
        self._absences = 0

    def states(self) -> Iterator[TargetState]:
        for states in list(self._states.values()):
            yield from states

    def stop(self) -> None:
        self._task.cancel()
        self.informer.forget_all()

    def offer(self, reply: bytes, *, asker: TargetState) -> Target:
        """Take in a reply of the server's, which is ahead of the watch until that catches up."""
        with readable_reply():
            target = self._read(reply)
        if target.uid == asker.target.uid and not asker.gone:
            self._update(target, unless_newer=True, skip=asker)
        return target

    def changed(self, old: Target | None, new: Target | None) -> None:
        if new:
            # A list is the truth even where it goes back in time, as after a restore of etcd.
            self._update(new, unless_newer=self.informer.freshness.current)
        elif old:
            for state in self._states.pop(old.uid, ()):
                self._drop(state)

    def synced(self) -> None:
        self._absences = 0
        for state in self.states():
            self._queue.add(state, backlog=True)

    def interrupted(self, error: ApiError | None) -> None:
        report_interruption(str(self.informer), error)
        # The server ends a kind's watches when its CRD changes.
        self.kind.doubt_schema()
        self._absences += isinstance(error, NotFound)
        if self._absences == _ABSENCES_TO_BELIEVE:
            self.informer.forget_all()

    def _update(
        self, target: Target, *, unless_newer: bool, skip: TargetState | None = None
    ) -> None:
        known = {id(state.rule): state for state in self._states.get(target.uid, ())}
        if unless_newer and any(target.is_older_than(state.target) for state in known.values()):
            return
        states = []
        for rule in self.kind.rules:
            state = known.get(id(rule))
            if not rule.selects(target):
                if state:
                    self._drop(state)
                continue
            unchanged = state is not None and state.target.version == target.version
            if state:
                self._refresh(state, target)
            else:
                state = TargetState(rule, target, self)
                self.kind.workloads.attach(state)
            if state is not skip and not unchanged:
                self._queue.add(state, backlog=not self.informer.freshness.current)
            states.append(state)
        if states:
            self._states[target.uid] = tuple(states)
        else:
            self._states.pop(target.uid, None)

    def _refresh(self, state: TargetState, target: Target) -> None:
        before, queries, state.target = state.target, state.queries, target
        if (before.spec_json, before.extras_json) != (target.spec_json, target.extras_json):
            state.read_spec()
            if state.queries is not queries:
                # In this order, so that a watch which both use is not stopped in between.
                self.kind.workloads.attach(state)
                self.kind.workloads.detach(state, queries)

    def _drop(self, state: TargetState) -> None:
        state.gone = True
        self.kind.workloads.detach(state, state.queries)
        self.kind.pods.follow(state, [])
        self._queue.discard(state)
