"""One-off reads, for the commands that look once and exit."""

import contextlib
from collections.abc import Iterable

from condctl.core.config.rules import Entry, Rule
from condctl.core.kinds.table import KINDS
from condctl.core.model.resources import Resource
from condctl.core.model.selectors import EVERYTHING
from condctl.core.model.targets import Target
from condctl.core.model.workloads import Workload
from condctl.core.select.queries import Query
from condctl.core.select.rights import Right
from condctl.core.select.scopes import Scope
from condctl.kube.client import Client, decode_reply
from condctl.kube.errors import Forbidden
from condctl.kube.listing import list_all


class Survey:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._workloads: dict[tuple[str, str], list[Workload]] = {}

    async def targets(self, resource: Resource, rule: Rule) -> list[Target]:
        scope = Scope(rule.namespace, rule.name, rule.selector)
        return await list_all(self._client, resource, scope, rule.reader)

    async def workloads(self, queries: Iterable[Query]) -> list[Workload]:
        found: dict[str, Workload] = {}
        for query in queries:
            kind = query.entry.kind
            if (kind, query.namespace) not in self._workloads:
                self._workloads[kind, query.namespace] = await self.all_of(
                    kind, Scope(query.namespace)
                )
            found |= {w.uid: w for w in self._workloads[kind, query.namespace] if query.matches(w)}
        return list(found.values())

    async def all_of(self, kind: str, scope: Scope) -> list[Workload]:
        return await list_all(self._client, KINDS[kind].resource, scope, KINDS[kind].read)

    async def nearby(self, namespace: str) -> list[Workload]:
        """The workloads of every kind that may be read there."""
        found = []
        for kind in KINDS:
            with contextlib.suppress(Forbidden):
                found += await self.workloads([Query(Entry(kind), namespace, selector=EVERYTHING)])
        return found

    async def allows(self, right: Right, verb: str, name: str) -> bool:
        """A review is a question: the server stores nothing."""
        resource, _, subresource = right.resource.partition("/")
        attributes = {
            "namespace": right.namespace.strip("*"),
            "verb": verb,
            "group": right.group,
            "resource": resource,
            "subresource": subresource,
            "name": name,
        }
        reply = await self._client.request(
            "POST",
            "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews",
            body={"spec": {"resourceAttributes": attributes}},
        )
        return bool(decode_reply(reply, dict).get("status", {}).get("allowed"))
