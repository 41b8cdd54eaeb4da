"""One-off reads, for the commands that look once and exit."""

from condctl.core.config.rules import Rule
from condctl.core.judge.tracker import Tracker
from condctl.core.kinds.related import Purpose, Source
from condctl.core.kinds.table import KINDS
from condctl.core.model.resources import Resource
from condctl.core.model.targets import Target
from condctl.core.model.workloads import Workload
from condctl.core.select.related import related_scope
from condctl.core.select.rights import Right
from condctl.core.select.scopes import Scope
from condctl.inspect.catalogue import Catalogue
from condctl.kube.client import Client, decode_reply
from condctl.kube.discovery import resolve_source
from condctl.kube.errors import Forbidden, NotFound
from condctl.kube.listing import list_all


class Survey:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._workloads: dict[tuple[str, str], list[Workload] | Forbidden] = {}
        self._related: dict[tuple[Source, Scope], list[Workload]] = {}
        self._catalogues: dict[str, Catalogue] = {}
        self.unreadable: set[Source] = set()

    async def targets(self, resource: Resource, rule: Rule) -> list[Target]:
        scope = Scope(rule.namespace, rule.name, rule.selector)
        return [
            t for t in await list_all(self._client, resource, scope, rule.reader) if rule.selects(t)
        ]

    async def surroundings(self, rule: Rule, target: Target) -> list[Workload]:
        """All that a tracker of this target may want to see."""
        found: dict[tuple[object, str], Workload] = {}
        for query in Tracker(rule, target).all_queries:
            source = query.entry.source
            if source:
                candidates = await self._of_source(source, related_scope(rule, query))
            elif isinstance(listed := await self._of_kind(query.kind, query.namespace), list):
                candidates = listed
            else:
                raise listed
            # Such a query widens once the tracker has seen what it leads from.
            widens = query.entry.through or (source and source.purpose is not Purpose.NEED)
            found |= {(w.source, w.uid): w for w in candidates if widens or query.matches(w)}
        return list(found.values())

    async def all_of(self, kind: str, scope: Scope) -> list[Workload]:
        return await list_all(self._client, KINDS[kind].resource, scope, KINDS[kind].read)

    async def nearby(self, namespace: str) -> list[Workload]:
        """The workloads of every kind that may be read there."""
        listed = [await self._of_kind(kind, namespace) for kind in KINDS]
        return [workload for found in listed if isinstance(found, list) for workload in found]

    async def _of_kind(self, kind: str, namespace: str) -> list[Workload] | Forbidden:
        if (kind, namespace) not in self._workloads:
            try:
                self._workloads[kind, namespace] = await self.all_of(kind, Scope(namespace))
            except Forbidden as refusal:
                self._workloads[kind, namespace] = refusal
        return self._workloads[kind, namespace]

    async def _of_source(self, source: Source, scope: Scope) -> list[Workload]:
        if (source, scope) not in self._related:
            found = self._related[source, scope] = []
            try:
                resource = await resolve_source(self._client, source)
                found += await list_all(self._client, resource, scope, source.read)
            except Forbidden:
                self.unreadable.add(source)
            except NotFound:
                pass  # Its CRD is absent, so there is nothing of its kind.
        return self._related[source, scope]

    async def uncovered(self, tracker: Tracker) -> list[str]:
        """The workloads that the target owns, and that no entry finds."""
        home = tracker.target.namespace or tracker.rule.namespace
        if home not in self._catalogues:
            self._catalogues[home] = Catalogue(await self.nearby(home))
        return uncovered(tracker, self._catalogues[home])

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


def uncovered(tracker: Tracker, nearby: Catalogue) -> list[str]:
    between = tracker.whole.found(Purpose.OWNER) if tracker.whole else []
    owners = {tracker.target.uid, *(thing.uid for thing in between)}
    owned = {w.uid: w for owner in owners for w in nearby.owned_by(owner) if not w.deleting}
    return sorted(tracker.label(w) for uid, w in owned.items() if uid not in tracker.links)
