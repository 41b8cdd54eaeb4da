"""Waits for a target kind to exist, and keeps up with its schema."""

import asyncio
from collections.abc import Iterator
from typing import Any

from msgspec import Raw, Struct
from msgspec.structs import replace

from condctl.cache.source import ABSENCES_TO_BELIEVE, Freshness
from condctl.config.rules import check_target_group
from condctl.controller.controller import Runtime
from condctl.kube import discovery
from condctl.kube.client import Client, decode_reply
from condctl.kube.errors import Forbidden, NotFound, UnreadableReply
from condctl.kube.flowcontrol import backoff, pause_until
from condctl.model.meta import KindRef, Resource, shallow
from condctl.model.text import CondctlError
from condctl.status.crd_schema import CrdSchema, read_crd_schema
from condctl.telemetry.logs import log
from condctl.telemetry.supervisor import LONGEST_STEP, Pulse


class _Components(Struct):
    schemas: dict[str, Raw]


class _OpenApi(Struct):
    components: _Components


class _Kinds(Struct, rename={"kinds": "x-kubernetes-group-version-kind"}):
    kinds: list[dict[str, str]] | None = None


async def fetch_crd_schema(client: Client, resource: Resource) -> CrdSchema:
    reply = await client.request("GET", f"/openapi/v3/apis/{resource.api_version}")
    wanted = {"group": resource.group, "version": resource.version, "kind": resource.kind}
    # A group's document can run to megabytes, so only the one schema is parsed.
    try:
        document = decode_reply(reply, _OpenApi)
    except UnreadableReply:
        # Another CRD of the group may be nested too deeply to read.
        document = decode_reply(shallow(reply), _OpenApi)
    for schema in document.components.schemas.values():
        if wanted in (decode_reply(schema, _Kinds).kinds or ()):
            return read_crd_schema(
                decode_reply(schema, dict[str, Any]), subresource=resource.has_status
            )
    raise NotFound(f"the cluster publishes no schema for {resource} yet", 404)


# The published schema follows a CRD change within a second as a rule, but a server under strain
# takes longer. So after a doubt it is read again, after each of these pauses.
_SECOND_LOOKS = (2.0, 8.0, 30.0)
# An aggregated API may never publish one, and is asked again only this often.
_LONGEST_WAIT_FOR_SCHEMA = 30.0


class SchemaWatcher:
    def __init__(self, runtime: Runtime, ref: KindRef, changed: asyncio.Event) -> None:
        """It sets `changed` when it has learnt another resource or schema."""
        self.ref = ref
        self.resource: Resource | None = None
        self.crd_schema = CrdSchema()
        self.freshness = Freshness()
        self._runtime, self._changed = runtime, changed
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
            meanwhile = (
                "assuming standard conditions" if self.crd_schema.guessed else "keeping the last"
            )
            log.warning(f"no schema; {meanwhile}", kind=str(self.ref), error=str(error))

    async def _learn(self) -> None:
        client = self._runtime.client
        resource = await discovery.resolve(client, self.ref)
        check_target_group(resource.group)
        try:
            crd_schema = await fetch_crd_schema(client, resource)
        except (NotFound, Forbidden):
            # The schema can be seconds behind its CRD. A guess never replaces one that is known.
            self._misses += 1
            if self.resource:
                self._accept(resource, replace(self.crd_schema, subresource=resource.has_status))
            elif self._misses >= ABSENCES_TO_BELIEVE:
                self._accept(resource, CrdSchema(subresource=resource.has_status, guessed=True))
            raise
        self._misses = 0
        self.freshness.heard()
        self._accept(resource, crd_schema)

    def _accept(self, resource: Resource, crd_schema: CrdSchema) -> None:
        if (resource, crd_schema) != (self.resource, self.crd_schema):
            self.resource, self.crd_schema = resource, crd_schema
            self._changed.set()
