"""The services that every part of the controller uses."""

from typing import NamedTuple

from condctl.controller.queue import WorkQueue
from condctl.kube.client import Client
from condctl.telemetry.health import Supervisor
from condctl.telemetry.metrics import Metrics


class TargetKey(NamedTuple):
    """One target under one rule, which is known by its `selection`."""

    rule: str
    uid: str


class Runtime:
    def __init__(self, client: Client, metrics: Metrics) -> None:
        self.client, self.metrics = client, metrics
        self.supervisor = Supervisor(metrics.internal_errors.inc)
        self.queue: WorkQueue[TargetKey] = WorkQueue()
