"""One reader a kind, from the API's JSON to a `Workload`."""

import math
import re
import sys
import zlib
from collections.abc import Callable
from typing import Any

import msgspec
from msgspec import Raw, field

from condctl.core.kinds.workloads import Report, Workload
from condctl.core.model.metadata import Annotations, Metadata, Wire, WireCondition

_DEADLINE_DISABLED = 2**31 - 1
_REPORTS = {
    "NewReplicaSetAvailable": Report.DONE,
    "DeploymentPaused": Report.HELD,
    "DeploymentResumed": Report.HELD,
    "ProgressDeadlineExceeded": Report.TIMED_OUT,
}
_NO_CONDITION = WireCondition()
_NO_ANNOTATIONS = Annotations()


class _RollingUpdate(Wire):
    partition: int = 0


class _Strategy(Wire):
    type: str = ""
    rolling_update: _RollingUpdate | None = None


class _Ordinals(Wire):
    start: int = 0


class _Spec(Wire):
    template: Raw = Raw(b"{}")
    selector: Raw = Raw(b"{}")
    replicas: int = 1
    paused: bool = False
    progress_deadline_seconds: int = 600
    strategy: _Strategy = field(default_factory=_Strategy)
    update_strategy: _Strategy = field(default_factory=_Strategy)
    ordinals: _Ordinals | None = None


class _Status(Wire):
    observed_generation: int = 0
    replicas: int = 0
    updated_replicas: int = 0
    ready_replicas: int = 0
    available_replicas: int = 0
    unavailable_replicas: int = 0
    conditions: tuple[WireCondition, ...] = ()
    # StatefulSet
    current_replicas: int = 0
    current_revision: str = ""
    update_revision: str = ""
    # DaemonSet
    desired_number_scheduled: int = 0
    current_number_scheduled: int = 0
    updated_number_scheduled: int = 0
    number_ready: int = 0
    number_available: int = 0


class _Object(Wire):
    metadata: Metadata
    spec: _Spec = field(default_factory=_Spec)
    status: _Status = field(default_factory=_Status)


_decode = msgspec.json.Decoder(_Object).decode


def read_deployment(data: bytes | Raw) -> Workload:
    wire = _decode(data)
    spec, status = wire.spec, wire.status
    progress = failure = _NO_CONDITION
    for condition in status.conditions:
        if condition.type == "Progressing":
            progress = condition
        if condition.reason in ("FailedCreate", "ReplicaSetCreateError"):
            failure = condition
    deadline = spec.progress_deadline_seconds
    return _workload(
        "Deployment",
        wire,
        revision=str((wire.metadata.annotations or _NO_ANNOTATIONS).deployment_revision),
        desired=spec.replicas,
        total=status.replicas,
        updated=status.updated_replicas,
        ready=status.ready_replicas,
        available=status.available_replicas,
        outdated=status.replicas - status.updated_replicas,
        replaced=status.updated_replicas >= max(status.replicas, spec.replicas),
        deadline=math.inf if deadline == _DEADLINE_DISABLED else deadline,
        paused=spec.paused,
        emptied=spec.strategy.type == "Recreate"
        and spec.replicas > 0
        and status.replicas == status.unavailable_replicas == 0,
        report=_REPORTS.get(progress.reason, Report.MOVING if progress.reason else Report.NOTHING),
        reported_at=progress.last_update_time or "",
        failure=failure.reason and _without_generated_names(failure.message or failure.reason),
        failing_since=failure.last_transition_time or "",
    )


def read_stateful_set(data: bytes | Raw) -> Workload:
    wire = _decode(data)
    spec, status, strategy = wire.spec, wire.status, wire.spec.update_strategy
    on_delete = strategy.type == "OnDelete"
    partition = strategy.rolling_update.partition if strategy.rolling_update else 0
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
    return _workload(
        "StatefulSet",
        wire,
        revision=status.update_revision,
        desired=spec.replicas,
        total=status.replicas,
        updated=status.updated_replicas,
        ready=status.ready_replicas,
        available=status.available_replicas,
        outdated=outdated,
        replaced=replaced,
        on_delete=on_delete,
        partition=partition,
        first_ordinal=spec.ordinals.start if spec.ordinals else 0,
        report=Report.MOVING if moving else Report.NOTHING,
    )


def read_daemon_set(data: bytes | Raw) -> Workload:
    wire = _decode(data)
    status = wire.status
    # Until its controller has counted the nodes, a new DaemonSet is not scaled to zero.
    desired = status.desired_number_scheduled if status.observed_generation else 1
    return _workload(
        "DaemonSet",
        wire,
        revision=str((wire.metadata.annotations or _NO_ANNOTATIONS).daemon_set_revision),
        desired=desired,
        total=status.current_number_scheduled,
        updated=status.updated_number_scheduled,
        ready=status.number_ready,
        available=status.number_available,
        outdated=status.current_number_scheduled - status.updated_number_scheduled,
        replaced=status.updated_number_scheduled >= desired,
        on_delete=wire.spec.update_strategy.type == "OnDelete",
    )


READERS: dict[str, Callable[[bytes | Raw], Workload]] = {
    "Deployment": read_deployment,
    "StatefulSet": read_stateful_set,
    "DaemonSet": read_daemon_set,
}


def _workload(kind: str, wire: _Object, **facts: Any) -> Workload:
    meta = wire.metadata
    # API servers before 1.34 write this null. Upgrading the cluster is not a template change.
    template = bytes(wire.spec.template).replace(b'"creationTimestamp":null,', b"", 1)
    return Workload(
        kind=kind,
        namespace=sys.intern(meta.namespace),
        name=meta.name,
        uid=meta.uid,
        labels=meta.labels or {},
        owners=tuple([owner.uid for owner in meta.owner_references or ()]),
        selector_json=bytes(wire.spec.selector),
        created=meta.creation_timestamp or "",
        deleting=meta.deletion_timestamp is not None,
        generation=meta.generation or 1,
        observed_generation=wire.status.observed_generation,
        template=zlib.crc32(template),
        **facts,
    )


def _without_generated_names(message: str) -> str:
    """Each refused pod has a new name, which would make each message differ."""
    return re.sub(r'^pods "[^"]*" is forbidden: ', "", message)
