"""Waits for a target kind to exist, and keeps up with its schema."""

import asyncio
from collections.abc import Callable, Iterator

from msgspec.structs import replace

from condctl.controller.runtime import Runtime
from condctl.controller.watches import ABSENCES_TO_BELIEVE
from condctl.core.config.rules import check_target_group
from condctl.core.model.errors import CondctlError
from condctl.core.model.resources import KindRef, Resource
from condctl.core.publish.shape import Shape
from condctl.kube import discovery
from condctl.kube.errors import Forbidden, NotFound
from condctl.kube.freshness import Freshness
from condctl.kube.pacing import backoff, pause_until
from condctl.telemetry.health import LONGEST_STEP, Pulse
from condctl.telemetry.logs import log

# The published schema follows a CRD change within a second as a rule, but a server under strain
# takes longer. So after a doubt it is read again, after each of these pauses.
_SECOND_LOOKS = (2.0, 8.0, 30.0)
# An aggregated API may never publish one, and is asked again only this often.
_LONGEST_WAIT_FOR_SCHEMA = 30.0


class TargetSchema:
    def __init__(self, runtime: Runtime, ref: KindRef, on_change: Callable[[], None]) -> None:
        self.ref = ref
        self.resource: Resource | None = None
        self.shape = Shape()
        self.freshness = Freshness()
        self._runtime, self._on_change = runtime, on_change
        self._stale = asyncio.Event()
        self._misses = 0
        self._task: asyncio.Task[None] | None = None

    def start(self) -> None:
        self._task = self._runtime.supervisor.start(f"discovery of {self.ref}", self._run)

    def stop(self) -> None:
        if self._task:
            self._task.cancel()

    def doubt(self) -> None:
        """Something suggests that the CRD has changed."""
        self._stale.set()

    async def _run(self, pulse: Pulse) -> None:
        failures = 0
        pauses: Iterator[float] = iter(())
        while True:
            pulse.expect_within(LONGEST_STEP)
            if self._stale.is_set():
                self._stale.clear()
                pauses = iter(_SECOND_LOOKS)
            try:
                await self._learn()
            except CondctlError as error:
                failures += 1
                self._report(error)
                cap = _LONGEST_WAIT_FOR_SCHEMA if self.resource else 10.0
                wait = backoff(self._misses or failures, cap=cap)
                await asyncio.sleep(max(wait, getattr(error, "retry_after", 0)))
                continue
            failures = 0
            pulse.rest()
            if pause := next(pauses, None):
                # The first pause also keeps a run of doubts from becoming a run of requests.
                await asyncio.sleep(_SECOND_LOOKS[0])
                await pause_until(self._stale, pause - _SECOND_LOOKS[0])
            else:
                await self._stale.wait()

    def _report(self, error: CondctlError) -> None:
        self.freshness.lose(str(error))
        if not (self.resource and self._misses):
            log.warning("waiting for the target kind", kind=str(self.ref), error=str(error))
        elif self._misses == ABSENCES_TO_BELIEVE:
            meanwhile = "assuming standard conditions" if self.shape.guessed else "keeping the last"
            log.warning(f"no schema; {meanwhile}", kind=str(self.ref), error=str(error))

    async def _learn(self) -> None:
        client = self._runtime.client
        resource = await discovery.resolve(client, self.ref)
        check_target_group(resource.group)
        try:
            shape = await discovery.learn_shape(client, resource)
        except (NotFound, Forbidden):
            # The schema can be seconds behind its CRD. A guess never replaces one that is known.
            self._misses += 1
            if self.resource:
                self._accept(resource, replace(self.shape, subresource=resource.has_status))
            elif self._misses >= ABSENCES_TO_BELIEVE:
                self._accept(resource, Shape(subresource=resource.has_status, guessed=True))
            raise
        self._misses = 0
        self.freshness.heard()
        self._accept(resource, shape)

    def _accept(self, resource: Resource, shape: Shape) -> None:
        if (resource, shape) != (self.resource, self.shape):
            self.resource, self.shape = resource, shape
            self._on_change()
