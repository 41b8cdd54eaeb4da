"""Deployments."""

import math
import re

import msgspec
from msgspec import Raw, field

from condctl.core.kinds.replicated.kind import ReplicatedKind
from condctl.core.kinds.replicated.replicas import Replicas, Report, Spec, Strategy, common_facts
from condctl.core.model.metadata import Metadata, Wire, WireCondition
from condctl.core.model.pods import LONGEST_OWNER
from condctl.core.model.resources import Resource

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
        observed_generation=status.observed_generation,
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
        failure=failure.reason and _without_generated_names(failure.message or failure.reason),
        failing_since=failure.last_transition_time or "",
    )


def _without_generated_names(message: str) -> str:
    """Each refused pod has a new name, which would make each message differ."""
    return re.sub(r'^pods "[^"]*" is forbidden: ', "", message)


KIND = ReplicatedKind(
    Resource("apps", "v1", "deployments", "Deployment"),
    "deploy",
    read_deployment,
    Resource("apps", "v1", "replicasets", "ReplicaSet"),
)
