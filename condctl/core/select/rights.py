"""The least rights that a config needs, and the name of its Lease."""

import hashlib
from collections.abc import Collection, Mapping, Sequence

from msgspec import Struct

from condctl.core.config.rules import KindRef, Rule
from condctl.core.model.names import ALL_NAMESPACES
from condctl.core.model.resources import EVENTS, LEASES, PODS, WORKLOADS, Resource
from condctl.core.select.scopes import target_scopes, workload_scopes

# A cluster-scoped object's Events go here, which is where kubectl describe looks.
CLUSTER_EVENTS_NAMESPACE = "default"


class Right(Struct, frozen=True, order=True):
    namespace: str
    group: str
    resource: str
    verbs: tuple[str, ...]
    name: str = ""
    # What is lost without it. Empty: condctl cannot do its job.
    lost_without: str = ""


def lease_name(rules: Sequence[Rule]) -> str:
    """The same for instances that would write the same conditions, whatever their policy."""
    selections = sorted(
        f"{r.kind.key}|{r.namespace}|{r.name}|{r.selector}|{r.prefix}" for r in rules
    )
    return "condctl-" + hashlib.sha256("\n".join(selections).encode()).hexdigest()[:10]


def needed_rights(
    rules: Sequence[Rule],
    resources: Mapping[KindRef, Resource],
    spec_kinds: Collection[str],
    lease: tuple[str, str] | None,
) -> list[Right]:
    """`spec_kinds` are the workload kinds that OperatorStatus objects may name."""
    rights: set[Right] = set()

    def need(
        namespace: str,
        resource: Resource,
        verbs: str,
        name: str = "",
        *,
        part: str = "",
        lost: str = "",
    ) -> None:
        rights.add(
            Right(
                namespace, resource.group, resource.plural + part, tuple(verbs.split()), name, lost
            )
        )

    for ref, resource in resources.items():
        same_kind = [rule for rule in rules if rule.kind.same_as(ref)]
        for scope in target_scopes(same_kind, namespaced=resource.namespaced):
            need(scope.namespace, resource, "get list watch", scope.name)
        for rule in same_kind:
            namespace = rule.namespace if resource.namespaced else ALL_NAMESPACES
            need(namespace, resource, "patch", rule.name, part="/status" * resource.has_status)
            if rule.adopt_from:
                need(namespace, resource, "patch", rule.name)
            home = namespace if resource.namespaced else CLUSTER_EVENTS_NAMESPACE
            need(home, EVENTS, "create", lost="there will be no Events")
    for kind, resource in WORKLOADS.items():
        users = [r for r in rules if kind in spec_kinds or not r.kind.is_operator_status]
        for scope in workload_scopes(users, kind):
            need(scope.namespace, resource, "list watch", scope.name)
            need(
                scope.namespace,
                PODS,
                "list watch",
                lost="Degraded will name no cause",
            )
    if lease:
        need(lease[0], LEASES, "create")
        need(lease[0], LEASES, "get update", lease[1])
    return sorted(r for r in rights if not any(_implies(other, r) for other in rights - {r}))


def _implies(wide: Right, narrow: Right) -> bool:
    return (
        (wide.group, wide.resource, wide.verbs) == (narrow.group, narrow.resource, narrow.verbs)
        and wide.namespace in (ALL_NAMESPACES, narrow.namespace)
        and wide.name in ("", narrow.name)
    )
