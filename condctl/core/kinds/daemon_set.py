"""DaemonSets."""

from collections.abc import Sequence
from typing import ClassVar

import msgspec
from msgspec import Raw, field

from condctl.core.kinds.replicated.kind import ReplicatedKind
from condctl.core.kinds.replicated.replicas import Replicas, Spec, Strategy, common_facts
from condctl.core.model.metadata import Metadata, Wire
from condctl.core.model.pods import Pod, at_fault
from condctl.core.model.resources import Resource


class DaemonSet(Replicas, frozen=True, kw_only=True):
    follows_nodes: ClassVar[bool] = True

    def name_causes(self, causes: str, pods: Sequence[Pod]) -> str:
        # The pods of nodes that have just joined are named only if no other is at fault.
        if not (nodes := sorted({pod.node for pod in at_fault(pods)} - {""})):
            return causes
        more = f" and {len(nodes) - 3} more" if len(nodes) > 3 else ""
        where = ("node " if len(nodes) == 1 else "nodes ") + ", ".join(nodes[:3]) + more
        return f"{causes or 'not ready'} on {where}"


class _Spec(Spec):
    update_strategy: Strategy = field(default_factory=Strategy)


class _Status(Wire):
    observed_generation: int = 0
    desired_number_scheduled: int = 0
    current_number_scheduled: int = 0
    updated_number_scheduled: int = 0
    number_misscheduled: int = 0
    number_ready: int = 0
    number_available: int = 0


class _Object(Wire):
    metadata: Metadata
    spec: _Spec = field(default_factory=_Spec)
    status: _Status = field(default_factory=_Status)


_decode = msgspec.json.Decoder(_Object).decode


def read_daemon_set(data: bytes | Raw) -> Replicas:
    wire = _decode(data)
    status, annotations = wire.status, wire.metadata.annotations
    # Until its controller has counted the nodes, a new DaemonSet is not scaled to zero.
    desired = status.desired_number_scheduled if status.observed_generation else 1
    strategy = wire.spec.update_strategy
    on_delete = strategy.type == "OnDelete"
    return DaemonSet(
        **common_facts(KIND.resource.kind, wire.metadata, wire.spec),
        observed_generation=status.observed_generation,
        revision=str(annotations.daemon_set_revision) if annotations else "",
        desired=desired,
        total=status.current_number_scheduled,
        updated=status.updated_number_scheduled,
        ready=status.number_ready,
        available=status.number_available,
        outdated=status.current_number_scheduled - status.updated_number_scheduled,
        replaced=status.updated_number_scheduled >= desired,
        misscheduled=status.number_misscheduled,
        allowance=0 if on_delete else strategy.rolling_update.allowance(desired, 1, round_up=True),
        on_delete=on_delete,
    )


KIND = ReplicatedKind(Resource("apps", "v1", "daemonsets", "DaemonSet"), "ds", read_daemon_set)
