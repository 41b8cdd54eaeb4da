"""DaemonSets."""

from collections.abc import Sequence
from typing import ClassVar

import msgspec
from msgspec import Raw, field
from msgspec.structs import replace

from condctl.model.meta import Metadata, Resource, Wire
from condctl.model.pods import Pod, at_fault
from condctl.workloads.replicas import (
    Replicas,
    Spec,
    Strategy,
    common_facts,
    observed_generation,
    ready_and_available,
)
from condctl.workloads.replicated import ReplicatedKind


class DaemonSet(Replicas, frozen=True, kw_only=True):
    follows_nodes: ClassVar[bool] = True

    @property
    def failure_backoff(self) -> float:
        return 900.0

    @property
    def may_mislead(self) -> bool:
        """Its controller counts only the oldest pod of each node."""
        return self.surge > 0 and self.observed and self.outdated > 0

    def recounted(self, pods: Sequence[Pod], wall: float) -> Replicas:
        ready, available = (
            min(self.desired, len({pod.node for pod in found}) - self.misscheduled)
            for found in ready_and_available(pods, self.min_ready, wall)
        )
        counts = {"ready": max(self.ready, ready), "available": max(self.available, available)}
        return replace(self, is_recounted=True, **counts)

    def new_pods(self, pods: Sequence[Pod]) -> Sequence[Pod]:
        revisions = {pod.revision for pod in pods if pod.template_generation == self.revision}
        if not (revisions and self.revision):
            return super().new_pods(pods)
        return [pod for pod in pods if pod.revision in revisions and not pod.gone]

    def is_updated(self, pod: Pod) -> bool:
        """After a rollback an older generation can be current too, which only the count shows."""
        is_old = pod.template_generation not in ("", self.revision)
        return not (is_old and self.outdated > 0)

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
    observed = observed_generation(
        wire.metadata, status.observed_generation, status.desired_number_scheduled
    )
    desired = status.desired_number_scheduled if observed else 1
    strategy = wire.spec.update_strategy
    on_delete = strategy.type == "OnDelete"
    return DaemonSet(
        **common_facts(KIND.resource.kind, wire.metadata, wire.spec),
        observed_generation=observed,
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
        surge=0 if on_delete else strategy.rolling_update.surge(desired, 0),
        on_delete=on_delete,
    )


KIND = ReplicatedKind(Resource("apps", "v1", "daemonsets", "DaemonSet"), "ds", read_daemon_set)
