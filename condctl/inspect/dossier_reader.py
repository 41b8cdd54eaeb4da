"""Reads workloads' dossiers in a number of lists that does not grow with theirs."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

from msgspec import Raw

from condctl.core.kinds.table import KINDS
from condctl.core.model.names import ALL_NAMESPACES
from condctl.core.model.nesting import dig, read_whole
from condctl.core.model.pod_events import WireEvent, decode_event
from condctl.core.model.pod_wire import WirePod, decode_pod
from condctl.core.model.pods import pod_record
from condctl.core.model.resources import EVENTS, PODS, Resource
from condctl.core.model.workloads import Workload
from condctl.core.select.scopes import MOST_NAMESPACES, MOST_PER_NAMESPACE, Scope
from condctl.inspect.dossier import Dossier, by_subject
from condctl.inspect.template_changes import Json, owner_uids
from condctl.kube.client import Client
from condctl.kube.errors import Forbidden
from condctl.kube.listing import list_all

T = TypeVar("T")
Index = TypeVar("Index")


async def read_dossiers(client: Client, workloads: Sequence[Workload]) -> list[Dossier]:
    lists, now = _Lists(client, workloads), client.server_time()
    dossiers = await asyncio.gather(*map(lists.with_pods, workloads))
    unsettled = [
        (workload, dossier)
        for workload, dossier in zip(workloads, dossiers, strict=True)
        if not KINDS[workload.kind].is_settled(workload)
        or not all(pod.ready and pod.looping_until < now for pod in dossier.records() or ())
    ]
    # These are usually few, and then the lists for the rest are narrow again.
    lists = _Lists(client, [workload for workload, _ in unsettled])
    await asyncio.gather(*(lists.add_history(*pair) for pair in unsettled))
    return dossiers


async def list_if_allowed(
    client: Client, resource: Resource, scope: Scope, read: Callable[[bytes | Raw], T]
) -> list[T] | None:
    try:
        return await list_all(client, resource, scope, read)
    except Forbidden:
        return None


class _Lists:
    """Lists that widen with the number of workloads, as the sidecar's pod watches do."""

    def __init__(self, client: Client, workloads: Iterable[Workload]) -> None:
        self._client = client
        self._per_namespace = Counter(workload.namespace for workload in workloads)
        self._tasks: dict[tuple[Resource, Scope], asyncio.Task[Any]] = {}

    async def with_pods(self, workload: Workload) -> Dossier:
        if not KINDS[workload.kind].has_pods:
            return Dossier()
        selected = Scope(workload.namespace, selector=workload.pod_selector())
        pods = await self._indexed(PODS, selected, decode_pod, _by_controller)
        owner = (workload.namespace, workload.pod_controller)
        return Dossier(None if pods is None else pods.get(owner, {}))

    async def add_history(self, workload: Workload, dossier: Dossier) -> None:
        kind, namespace = KINDS[workload.kind], workload.namespace
        about_pods = Scope(namespace, fields="involvedObject.kind=Pod")
        events: dict[str, list[WireEvent]] | None
        events = await self._indexed(EVENTS, about_pods, decode_event, by_subject)
        dossier.events = events or {}
        if not kind.revisions:
            return
        named = Scope(namespace, workload.name)
        if templates := await self._indexed(kind.resource, named, read_whole, _templates):
            dossier.template = templates.get(workload.uid)
            selected = Scope(namespace, selector=workload.pod_selector())
            revisions = await self._indexed(kind.revisions, selected, read_whole, _by_owner)
            dossier.revisions = (revisions or {}).get(workload.uid, ())

    async def _indexed(
        self,
        resource: Resource,
        narrow: Scope,
        read: Callable[[bytes | Raw], T],
        index: Callable[[list[T]], Index],
    ) -> Index | None:
        """The index of a list that holds at least this scope. None: it may not be read."""

        async def fetch(scope: Scope) -> Index | None:
            found = await list_if_allowed(self._client, resource, scope, read)
            return None if found is None else index(found)

        scopes = [narrow]
        if self._per_namespace[narrow.namespace] > MOST_PER_NAMESPACE:
            scopes = [Scope(narrow.namespace, fields=narrow.fields)]
        if len(self._per_namespace) > MOST_NAMESPACES:
            scopes.insert(0, Scope(ALL_NAMESPACES, fields=narrow.fields))
        for scope in scopes:
            if (resource, scope) not in self._tasks:
                self._tasks[resource, scope] = asyncio.create_task(fetch(scope))
            indexed: Index | None = await self._tasks[resource, scope]
            if indexed is not None:
                return indexed
        return None


def _by_controller(pods: list[WirePod]) -> dict[tuple[str, str], dict[str, WirePod]]:
    found: dict[tuple[str, str], dict[str, WirePod]] = defaultdict(dict)
    for pod in pods:
        record = pod_record(pod)
        found[record.namespace, record.controller][record.uid] = pod
    return found


def _templates(workloads: list[Json]) -> dict[str, Any]:
    return {str(dig(w, "metadata", "uid")): dig(w, "spec", "template") for w in workloads}


def _by_owner(revisions: list[Json]) -> dict[str, list[Json]]:
    found = defaultdict(list)
    for revision in revisions:
        for uid in owner_uids(revision):
            found[uid].append(revision)
    return found
