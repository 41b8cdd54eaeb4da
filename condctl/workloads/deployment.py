"""Deployments."""

import math

import msgspec
from msgspec import Raw, field

from condctl.model.meta import Metadata, Resource, Wire, WireCondition
from condctl.model.pod_events import servers_words
from condctl.model.pods import LONGEST_OWNER
from condctl.workloads.replicas import (
    Replicas,
    Report,
    Spec,
    Strategy,
    common_facts,
    observed_generation,
)
from condctl.workloads.replicated import ReplicatedKind

_DEADLINE_DISABLED = 2**31 - 1
_REPORTS = {
    "": Report.NOTHING,
    "NewReplicaSetAvailable": Report.DONE,
    "DeploymentPaused": Report.HELD,
    "DeploymentResumed": Report.HELD,
    "ProgressDeadlineExceeded": Report.TIMED_OUT,
}
_NO_CONDITION = WireCondition()


class Deployment(Replicas, frozen=True, kw_only=True):
    @property
    def hides_failures(self) -> bool:
        return False

    @property
    def pod_controller(self) -> str:
        # A ReplicaSet is named after its Deployment.
        return f"ReplicaSet/{self.name[:LONGEST_OWNER]}"


class _Spec(Spec):
    replicas: int = 1
    paused: bool = False
    progress_deadline_seconds: int = 600
    strategy: Strategy = field(default_factory=Strategy)


class _Status(Wire):
    observed_generation: int = 0
    replicas: int = 0
    updated_replicas: int = 0
    ready_replicas: int = 0
    available_replicas: int = 0
    unavailable_replicas: int = 0
    conditions: tuple[WireCondition, ...] = ()


class _Object(Wire):
    metadata: Metadata
    spec: _Spec = field(default_factory=_Spec)
    status: _Status = field(default_factory=_Status)


_decode = msgspec.json.Decoder(_Object).decode


def read_deployment(data: bytes | Raw) -> Replicas:
    wire = _decode(data)
    spec, status, annotations = wire.spec, wire.status, wire.metadata.annotations
    progress = failure = _NO_CONDITION
    for condition in status.conditions:
        if condition.type == "Progressing":
            progress = condition
        if condition.reason in ("FailedCreate", "ReplicaSetCreateError"):
            failure = condition
    deadline = spec.progress_deadline_seconds
    report, reported_at = _REPORTS.get(progress.reason, Report.MOVING), progress.last_update_time
    rolling, recreate = spec.strategy.rolling_update, spec.strategy.type == "Recreate"
    if recreate:
        # A paused Deployment removes no pod, so then none may be missing.
        allowance, surge = 0 if spec.paused else spec.replicas, 0
    else:
        surge = rolling.surge(spec.replicas, "25%")
        allowance = rolling.allowance(spec.replicas, "25%", round_up=False) or int(not surge)
    return Deployment(
        **common_facts(KIND.resource.kind, wire.metadata, spec),
        observed_generation=observed_generation(
            wire.metadata,
            status.observed_generation,
            status.replicas,
            status.available_replicas,
            status.unavailable_replicas,
            progress.reason,
        ),
        revision=str(annotations.deployment_revision) if annotations else "",
        desired=spec.replicas,
        total=status.replicas,
        updated=status.updated_replicas,
        ready=status.ready_replicas,
        available=status.available_replicas,
        outdated=status.replicas - status.updated_replicas,
        replaced=status.updated_replicas >= max(status.replicas, spec.replicas),
        deadline=math.inf if deadline == _DEADLINE_DISABLED else deadline,
        paused=spec.paused,
        allowance=allowance,
        surge=surge,
        emptied=recreate
        and spec.replicas > 0
        and status.replicas == status.unavailable_replicas == 0,
        report=report,
        reported_at=reported_at or "",
        completion=(reported_at or "") if report is Report.DONE else "",
        failure=failure.reason and servers_words(failure.message or failure.reason),
        failing_since=failure.last_transition_time or "",
    )


KIND = ReplicatedKind(
    Resource("apps", "v1", "deployments", "Deployment"),
    "deploy",
    read_deployment,
    Resource("apps", "v1", "replicasets", "ReplicaSet"),
)
