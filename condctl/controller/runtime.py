"""The services that every part of the controller uses."""

from dataclasses import dataclass, field

from condctl.controller.queue import WorkQueue
from condctl.controller.state import TargetState
from condctl.kube.client import Client
from condctl.telemetry.health import Supervisor
from condctl.telemetry.metrics import Metrics


@dataclass(frozen=True)
class Runtime:
    client: Client
    metrics: Metrics
    supervisor: Supervisor = field(default_factory=Supervisor)
    queue: WorkQueue[TargetState] = field(default_factory=WorkQueue)
