"""Waits for a target kind to exist, and keeps up with its schema."""

import asyncio
from collections.abc import Callable

from condctl.controller.runtime import Runtime
from condctl.controller.watches import ABSENCES_TO_BELIEVE
from condctl.core.config.rules import check_target_group
from condctl.core.model.errors import CondctlError
from condctl.core.model.resources import KindRef, Resource
from condctl.core.publish.shape import Shape
from condctl.kube import discovery
from condctl.kube.errors import Forbidden, NotFound
from condctl.kube.freshness import Freshness
from condctl.kube.pacing import backoff
from condctl.telemetry.health import LONGEST_STEP, Pulse
from condctl.telemetry.logs import log

# The published schema follows a CRD change within a second, so ask once more after this long.
_SCHEMA_LAG = 2.0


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
        while True:
            pulse.expect_within(LONGEST_STEP)
            doubted = self._stale.is_set()
            self._stale.clear()
            try:
                await self._learn()
            except CondctlError as error:
                failures += 1
                self.freshness.lose(str(error))
                log.warning("waiting for the target kind", kind=str(self.ref), error=str(error))
                wait = backoff(self._misses or failures)
                await asyncio.sleep(max(wait, getattr(error, "retry_after", 0)))
                continue
            failures = 0
            pulse.rest()
            await (asyncio.sleep(_SCHEMA_LAG) if doubted else self._stale.wait())

    async def _learn(self) -> None:
        client = self._runtime.client
        resource = await discovery.resolve(client, self.ref)
        check_target_group(resource.group)
        try:
            shape = await discovery.learn_shape(client, resource)
        except (NotFound, Forbidden) as error:
            # A new CRD's schema is a moment behind it. An aggregated API may never have one.
            self._misses += 1
            if self._misses < ABSENCES_TO_BELIEVE:
                raise
            log.warning(
                "no schema; assuming standard conditions", kind=str(self.ref), error=str(error)
            )
            shape = Shape(subresource=resource.has_status)
        self._misses = 0
        self.freshness.heard()
        if (resource, shape) != (self.resource, self.shape):
            self.resource, self.shape = resource, shape
            self._on_change()
