"""The least rights that a config needs, and the names of its Leases."""

import hashlib
from collections.abc import Collection, Mapping, Sequence

from msgspec import Struct

from condctl.core.config.rules import Destination, Entry, Rule
from condctl.core.kinds.related import Source
from condctl.core.kinds.table import KINDS
from condctl.core.model.names import ALL_NAMESPACES
from condctl.core.model.resources import (
    EVENTS,
    LEASES,
    OPERATOR_STATUSES,
    PODS,
    KindRef,
    Resource,
    guess_resource,
)
from condctl.core.select.related import helpers
from condctl.core.select.scopes import entry_scope, target_scopes, workload_scopes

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
) -> list[Right]:
    """`spec_kinds` are the workload kinds that OperatorStatus objects are known to name.

    `related` has what the cluster says of the kinds of `related_entries`. The rest are guessed.
    """
    rights: set[Right] = set()

    def need(
        namespace: str, resource: Resource, verbs: str, *names: str, part: str = "", lost: str = ""
    ) -> None:
        plural, named = resource.plural + part, tuple(filter(None, names))
        rights.add(Right(namespace, resource.group, plural, tuple(verbs.split()), named, lost))

    for ref, resource in resources.items():
        same_kind = [rule for rule in rules if rule.kind.same_as(ref)]
        for scope in target_scopes(same_kind, namespaced=resource.namespaced):
            need(scope.namespace, resource, "get list watch", scope.name)
        for rule in same_kind:
            namespace = rule.namespace if resource.namespaced else ALL_NAMESPACES
            if rule.to is Destination.METRICS:
                continue
            if rule.to is Destination.COMPANION:
                need(rule.namespace, OPERATOR_STATUSES, "create get")
                need(rule.namespace, OPERATOR_STATUSES, "patch", part="/status")
            else:
                need(namespace, resource, "patch", rule.name, part="/status" * resource.has_status)
            if rule.adopt_from:
                need(namespace, resource, "patch", rule.name)
            home = namespace if resource.namespaced else CLUSTER_EVENTS_NAMESPACE
            need(home, EVENTS, "create", lost="there will be no Events")
    for name, kind in KINDS.items():
        using = [r for r in rules if not r.reads_spec or name in (*r.default_kinds, *spec_kinds)]
        for scope in workload_scopes(using, name):
            need(scope.namespace, kind.resource, "list watch", scope.name)
            if kind.has_pods:
                need(scope.namespace, PODS, "list watch", lost="Degraded will name no cause")
                lost = "Degraded will not name a failing liveness probe or a missing volume"
                need(scope.namespace, EVENTS, "list watch", lost=lost)
    for rule, entry, source in related_entries(rules):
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


def related_entries(rules: Sequence[Rule]) -> list[tuple[Rule, Entry, Source]]:
    """Each entry of these rules that finds something other than workloads."""
    found = []
    for rule in rules:
        allowed = [Entry(kind.name, source=Source(kind)) for kind in rule.need_kinds or ()]
        needs = [*rule.needs, *allowed]
        for entry in [*needs, *helpers(rule, [*rule.workloads, *needs])]:
            found += [(rule, entry, entry.source)] if entry.source else []
    return found


def _implies(wide: Right, narrow: Right) -> bool:
    return (
        (wide.group, wide.resource, wide.verbs) == (narrow.group, narrow.resource, narrow.verbs)
        and wide.namespace in (ALL_NAMESPACES, narrow.namespace)
        and wide.names in ((), narrow.names)
        and (not wide.lost_without or wide.lost_without == narrow.lost_without)
    )
