"""The least rights that a config needs, and the names of its Leases."""

import hashlib
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from msgspec import Struct

from condctl.config.rules import ALL_OWNED, Destination, Entry, Rule
from condctl.model.meta import (
    ALL_NAMESPACES,
    EVENTS,
    LEASES,
    OPERATOR_STATUSES,
    PODS,
    KindRef,
    Resource,
    guess_resource,
)
from condctl.selection.queries import helpers
from condctl.selection.scopes import entry_scope, target_scopes, workload_scopes
from condctl.workloads.builtin import SECRETS, SERVICES
from condctl.workloads.protocol import Kind
from condctl.workloads.related import RelatedKind
from condctl.workloads.table import KINDS, POD_KIND, kind_named

# A Lease's annotations hold 256 KiB, so a large checkpoint is spread over up to this many.
CHECKPOINT_PARTS = 4
# All instances in a namespace share this Lease, so each sees the others with no right to list.
HEARTBEAT_LEASE = "condctl-heartbeat"
# A cluster-scoped object's Events go here, which is where kubectl describe looks.
CLUSTER_EVENTS_NAMESPACE = "default"


class Right(Struct, frozen=True, order=True):
    namespace: str
    group: str
    resource: str
    verbs: tuple[str, ...]
    names: tuple[str, ...] = ()
    # What is lost without it. Empty: condctl cannot do its job.
    lost_without: str = ""

    @property
    def reveals_secrets(self) -> bool:
        """Kubernetes has no right to metadata alone, so this one reads each Secret's data."""
        return (self.group, self.resource) == (SECRETS.group, SECRETS.plural) and not self.names


class Leases(Struct, frozen=True):
    """Where condctl keeps its own objects, and which of them it uses."""

    namespace: str
    name: str
    election: bool = False
    checkpoint: bool = True
    heartbeat: bool = True

    @property
    def checkpoint_names(self) -> tuple[str, ...]:
        first = f"{self.name[:240].rstrip('.-')}-checkpoint"
        return (first, *(f"{first}-{part}" for part in range(2, CHECKPOINT_PARTS + 1)))


def leases_for(rules: Sequence[Rule], namespace: str, name: str, *, election: bool) -> Leases:
    # An instance that only reports metrics writes nothing at all.
    writes = any(rule.to is not Destination.METRICS for rule in rules)
    return Leases(namespace, name or lease_name(rules), election, writes, writes)


def lease_name(rules: Sequence[Rule]) -> str:
    """The same for instances that would write the same conditions, whatever their policy."""
    selections = sorted(rule.selection for rule in rules)
    return "condctl-" + hashlib.sha256("\n".join(selections).encode()).hexdigest()[:10]


def needed_rights(
    rules: Sequence[Rule],
    resources: Mapping[KindRef, Resource],
    spec_kinds: Collection[str],
    leases: Leases,
    related: Mapping[KindRef, Resource] | None = None,
    helm_store: Resource | None = None,
) -> list[Right]:
    """`spec_kinds` are the workload kinds that OperatorStatus objects are known to name.

    `related` has what the cluster says of the kinds of `related_entries`. The rest are guessed.
    `helm_store` is where Helm's records are, if they are to be read.
    """
    rights: set[Right] = set()

    def need(
        namespace: str, resource: Resource, verbs: str, *names: str, part: str = "", lost: str = ""
    ) -> None:
        plural, named = resource.plural + part, tuple(filter(None, names))
        rights.add(Right(namespace, resource.group, plural, tuple(verbs.split()), named, lost))

    def need_pods(namespace: str, kind: Kind[Any, Any]) -> None:
        if kind.has_pods:
            need(namespace, PODS, "list watch", lost="Degraded will name no cause")
            lost = "Degraded will not name a failing liveness probe or a missing volume"
            need(namespace, EVENTS, "list watch", lost=lost)

    for ref, resource in resources.items():
        same_kind = [rule for rule in rules if rule.kind.same_as(ref)]
        for scope in target_scopes(same_kind, namespaced=resource.namespaced):
            need(scope.namespace, resource, "get list watch", scope.name)
        for rule in same_kind:
            namespace = rule.namespace if resource.namespaced else ALL_NAMESPACES
            if rule.to is Destination.METRICS:
                continue
            if rule.to is Destination.COMPANION:
                need(rule.namespace, OPERATOR_STATUSES, "create get patch")
                need(rule.namespace, OPERATOR_STATUSES, "patch", part="/status")
            else:
                need(
                    namespace,
                    resource,
                    "patch",
                    rule.name,
                    part="/status" if resource.has_status else "",
                )
            if rule.adopt_from:
                need(namespace, resource, "patch", rule.name)
            home = namespace if resource.namespaced else CLUSTER_EVENTS_NAMESPACE
            need(home, EVENTS, "create", lost="there will be no Events")
    for name in (*KINDS, POD_KIND):
        kind = kind_named(name)
        using = [r for r in rules if not r.reads_spec or name in (*r.default_kinds, *spec_kinds)]
        for scope in workload_scopes(using, name):
            need(scope.namespace, kind.resource, "list watch", scope.name)
            need_pods(scope.namespace, kind)
    for rule in rules:
        for entry in [ALL_OWNED] if rule.reads_spec else rule.workloads:
            if entry.is_set and not entry.optional:
                namespace = entry_scope(rule, entry).namespace
                need(
                    namespace, SERVICES, "list watch", lost="any workload that vanishes is missing"
                )
                if helm_store:
                    need(namespace, helm_store, "list watch", lost="Helm's record is not read")
    for rule, entry, source in related_entries(rules):
        if source.is_workload and entry.is_need:
            need_pods(entry_scope(rule, entry).namespace, KINDS[entry.kind])
        resource = (
            source.known_resource or (related or {}).get(source.ref) or guess_resource(source.ref)
        )
        scope = entry_scope(rule, entry)
        need(
            scope.namespace if resource.namespaced else ALL_NAMESPACES,
            resource,
            "list watch",
            scope.name,
        )
    if leases.election:
        need(leases.namespace, LEASES, "create")
        need(leases.namespace, LEASES, "get update", leases.name)
    if leases.checkpoint:
        lost = "there will be no checkpoint, and a restart will be judged less exactly"
        need(leases.namespace, LEASES, "create get update", *leases.checkpoint_names, lost=lost)
    if leases.heartbeat:
        lost = "nobody can tell whether its conditions are stale"
        need(leases.namespace, LEASES, "create get update", HEARTBEAT_LEASE, lost=lost)
    return sorted(r for r in rights if not any(_implies(other, r) for other in rights - {r}))


def related_entries(rules: Sequence[Rule]) -> list[tuple[Rule, Entry, RelatedKind]]:
    """Each entry of these rules that finds something other than workloads."""
    found = []
    for rule in rules:
        allowed = [Entry(kind.name, read_as=RelatedKind(kind)) for kind in rule.need_kinds or ()]
        needs = [*rule.needs, *allowed, *rule.operator_entries(rule.policy)]
        for entry in [*needs, *helpers(rule, [*rule.workloads, *needs])]:
            found += [(rule, entry, entry.read_as)] if entry.read_as else []
    return found


def _implies(wide: Right, narrow: Right) -> bool:
    return (
        (wide.group, wide.resource, wide.verbs) == (narrow.group, narrow.resource, narrow.verbs)
        and wide.namespace in (ALL_NAMESPACES, narrow.namespace)
        and wide.names in ((), narrow.names)
        and (not wide.lost_without or wide.lost_without == narrow.lost_without)
    )
