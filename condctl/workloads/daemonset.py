"""DaemonSets."""

from collections.abc import Sequence
from typing import ClassVar

import msgspec
from msgspec import Raw, field
from msgspec.structs import replace

from condctl.model.meta import Metadata, Resource, Wire
from condctl.model.pods import Pod, at_fault, unready
from condctl.workloads.replicas import (
    Replicas,
    Spec,
    Strategy,
    common_facts,
    observed_generation,
)
from condctl.workloads.replicated import ReplicatedKind


class DaemonSet(Replicas, frozen=True, kw_only=True):
    follows_nodes: ClassVar[bool] = True

    @property
    def failure_backoff(self) -> float:
        return 900.0

    @property
    def is_surging(self) -> bool:
        """Its controller then counts only the oldest pod of each node."""
        return self.surge > 0 and self.observed and self.outdated > 0

    @property
    def may_mislead(self) -> bool:
        """Its controller also stops counting a node with a new taint, whether or not it is dead."""
        return self.is_surging or self.misscheduled > 0

    @property
    def needs_its_pods(self) -> bool:
        return self.may_mislead

    def following(self, before: Replicas) -> Replicas:
        """Until its pod says otherwise, a node that the controller has given up on is dead."""
        if not (self.misscheduled or self.stranded):
            return self
        more = max(0, self.misscheduled - before.misscheduled)
        dead = min(self.misscheduled, before.stranded + more)
        is_unread = before.stranded_unread or (more > 0 and before.available > 0)
        return replace(self, stranded=dead, stranded_unread=is_unread and dead > 0)

    def unconfirmed(self) -> Replicas:
        return replace(self, stranded_unread=False)

    def departed_since(self, before: Replicas) -> int:
        return before.desired + before.misscheduled - self.desired - self.misscheduled

    def held_to(self, before: Replicas) -> Replicas:
        if self.is_surging and self.desired == before.desired:
            counts = {"ready": before.ready, "available": before.available}
            return replace(self, unproven=before.unproven, **counts)
        return super().held_to(before)

    def recounted(self, pods: Sequence[Pod], unproven: int) -> Replicas:
        workload = self.unconfirmed()
        if pods and self.observed and self.misscheduled:
            workload = replace(workload, stranded=self._count_stranded(pods))
        if self.is_surging:
            nodes = {pod.node for pod in pods if pod.ready and not pod.gone}
            covered = min(self.desired, len(nodes) - self.misscheduled)
            counts = {"ready": max(self.ready, covered), "available": max(self.available, covered)}
            workload = replace(workload, **counts)
        return Replicas.recounted(workload, pods, unproven)

    def _count_stranded(self, pods: Sequence[Pod]) -> int:
        """The pod of a node that is no longer counted is lost, unless it is ready or leaving.

        A pod cannot leave a dead node, so deleting it there changes nothing.
        The pods and the counts come by separate watches, so this is worked out from both ends,
        and the worse result holds.
        """
        listed = [pod for pod in pods if not (pod.gone and pod.failure)]
        # A node's death does not show in a pod that had never been Ready.
        stuck = [p for p in listed if p.due and not p.ready and (p.on_dead_node or not p.was_ready)]
        waiting = len(unready(listed)) + len(stuck)
        by_unready = waiting - (self.total - self.ready)
        by_the_rest = self.misscheduled - (len(listed) - waiting - self.ready)
        return max(0, min(self.misscheduled, max(by_unready, by_the_rest)))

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
        allowance=desired
        if on_delete
        else strategy.rolling_update.allowance(desired, 1, round_up=True),
        surge=0 if on_delete else strategy.rolling_update.surge(desired, 0),
        on_delete=on_delete,
    )


KIND = ReplicatedKind(Resource("apps", "v1", "daemonsets", "DaemonSet"), "ds", read_daemon_set)
