"""StatefulSets."""

from collections.abc import Sequence

import msgspec
from msgspec import Raw, field

from condctl.core.kinds.replicated.kind import ReplicatedKind
from condctl.core.kinds.replicated.replicas import Replicas, Report, Spec, Strategy, common_facts
from condctl.core.model.metadata import Metadata, Wire
from condctl.core.model.pods import Pod, at_fault
from condctl.core.model.resources import Resource


class StatefulSet(Replicas, frozen=True, kw_only=True):
    first_ordinal: int

    def name_causes(self, causes: str, pods: Sequence[Pod]) -> str:
        # A StatefulSet waits on one pod, whose name is stable, so the name is worth giving.
        names = [pod.name for pod in at_fault(pods)] or sorted(p.name for p in pods if p.gone)
        if not names:
            return causes
        where = ("pod " if len(names) == 1 else "pods ") + ", ".join(names[:3])
        return f"{causes} in {where}" if causes else f"waiting for {where}"

    def stage_is_done(self, pods: Sequence[Pod]) -> bool:
        well = {p.name for p in pods if p.ready and not p.gone and self.is_updated(p)}
        return self.available >= self.ready and all(
            f"{self.name}-{self.first_ordinal + ordinal}" in well
            for ordinal in range(self.partition, self.desired)
        )

    def new_pods(self, pods: Sequence[Pod]) -> Sequence[Pod]:
        return [pod for pod in pods if self.is_updated(pod)]

    def is_updated(self, pod: Pod) -> bool:
        return pod.revision == self.revision


class _Ordinals(Wire):
    start: int = 0


class _Spec(Spec):
    replicas: int = 1
    update_strategy: Strategy = field(default_factory=Strategy)
    ordinals: _Ordinals | None = None


class _Status(Wire):
    observed_generation: int = 0
    replicas: int = 0
    updated_replicas: int = 0
    ready_replicas: int = 0
    available_replicas: int = 0
    current_replicas: int = 0
    current_revision: str = ""
    update_revision: str = ""


class _Object(Wire):
    metadata: Metadata
    spec: _Spec = field(default_factory=_Spec)
    status: _Status = field(default_factory=_Status)


_decode = msgspec.json.Decoder(_Object).decode


def read_stateful_set(data: bytes | Raw) -> Replicas:
    wire = _decode(data)
    spec, status, strategy = wire.spec, wire.status, wire.spec.update_strategy
    on_delete = strategy.type == "OnDelete"
    partition = strategy.rolling_update.partition
    two_revisions = status.current_revision != status.update_revision
    # `replicas` counts terminating pods and `updatedReplicas` does not, so their difference is no
    # proof of an old pod. `currentReplicas` is, however long `currentRevision` lags.
    outdated = max(0, status.current_replicas - partition) if two_revisions else 0
    if partition >= spec.replicas > 0:
        replaced = True
    elif partition and two_revisions:
        replaced = not outdated and status.updated_replicas >= spec.replicas - partition
    else:
        # With one revision, the pods below a partition count as updated too.
        replaced = status.updated_replicas >= max(status.replicas, spec.replicas)
    if on_delete:
        moving = status.updated_replicas < status.replicas <= spec.replicas
    else:
        moving = two_revisions and not partition
    settled = Report.NOTHING if two_revisions else Report.ONE_REVISION
    return StatefulSet(
        **common_facts(KIND.resource.kind, wire.metadata, spec),
        observed_generation=status.observed_generation,
        revision=status.update_revision,
        desired=spec.replicas,
        total=status.replicas,
        updated=status.updated_replicas,
        ready=status.ready_replicas,
        # Older clusters, and manifests saved from them, have no availableReplicas.
        available=max(
            status.available_replicas, status.ready_replicas * (not spec.min_ready_seconds)
        ),
        allowance=0
        if on_delete
        else strategy.rolling_update.allowance(spec.replicas, 1, round_up=True),
        outdated=outdated,
        replaced=replaced,
        on_delete=on_delete,
        partition=partition,
        first_ordinal=spec.ordinals.start if spec.ordinals else 0,
        report=Report.MOVING if moving else settled,
        completion=status.current_revision,
    )


KIND = ReplicatedKind(
    Resource("apps", "v1", "statefulsets", "StatefulSet"), "sts", read_stateful_set
)
