"""The services that every part of the controller uses."""

from dataclasses import dataclass, field
from typing import NamedTuple

from condctl.controller.queue import WorkQueue
from condctl.kube.client import Client
from condctl.telemetry.health import Supervisor
from condctl.telemetry.metrics import Metrics


class TargetKey(NamedTuple):
    """One target under one rule, which is known by its `selection`."""

    rule: str
    uid: str


@dataclass(frozen=True)
class Runtime:
    client: Client
    metrics: Metrics
    supervisor: Supervisor = field(default_factory=Supervisor)
    queue: WorkQueue[TargetKey] = field(default_factory=WorkQueue)
