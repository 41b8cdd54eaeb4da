"""What the demo does to the cluster: a Widget, its Deployment, and an operator that also writes."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from condctl.sandbox import manifests
from condctl.sandbox.api import Api, Refused
from condctl.sandbox.kubelet import BEHAVIOUR

WIDGETS = f"/apis/{manifests.GROUP}/v1/namespaces/default/widgets"
_DEPLOYMENTS = "/apis/apps/v1/namespaces/default/deployments"
_SETTLED = ("AsExpected", "AsExpected", "AsExpected")


@dataclass(frozen=True)
class Step:
    title: str
    act: Callable[[], Any]
    # The reasons of Available, Progressing and Degraded that end it.
    until: tuple[str, str, str] = _SETTLED


def prepare(api: Api) -> list[Step]:
    api.create(
        "/apis/apiextensions.k8s.io/v1/customresourcedefinitions",
        manifests.crd("Widget", manifests.standard_status()),
    )
    api.merge("/api/v1/namespaces/default", {"metadata": {"annotations": {BEHAVIOUR: "slow-2"}}})
    web = manifests.workload("web", image="web:v1", replicas=2, progressDeadlineSeconds=8)
    web["spec"]["strategy"] = {"rollingUpdate": {"maxSurge": 2, "maxUnavailable": 0}}
    web["metadata"]["ownerReferences"] = manifests.owned_by(_create_widget(api))

    def change(patch: dict[str, Any]) -> Callable[[], Any]:
        return lambda: api.merge(f"{_DEPLOYMENTS}/web", patch)

    stuck = ("AsExpected", "ProgressDeadlineExceeded", "ProgressDeadlineExceeded")
    return [
        Step("Install 2 replicas", lambda: api.create(_DEPLOYMENTS, web)),
        Step("Scale to 4, which is no upgrade", change({"spec": {"replicas": 4}})),
        Step("Roll out v2", change(manifests.with_image("web:v2"))),
        Step(
            "Roll out a bad image (deadline: 8s)",
            change(manifests.with_image("web:unpullable")),
            stuck,
        ),
        Step("Roll back", change(manifests.with_image("web:v2"))),
    ]


def _create_widget(api: Api) -> Any:
    widget = {"apiVersion": f"{manifests.GROUP}/v1", "kind": "Widget", "metadata": {"name": "main"}}
    deadline = time.monotonic() + 30
    while True:
        try:
            return api.create(WIDGETS, widget)
        except Refused:  # The CRD takes a moment to be served.
            if time.monotonic() > deadline:
                raise
            time.sleep(0.1)


class Rival:
    """Counts upward in a condition of its own, and notices if a count is ever lost."""

    def __init__(self, api: Api) -> None:
        self._api, self._stopped = api, threading.Event()
        self.written = self.lost = 0
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def stop(self) -> None:
        self._stopped.set()
        self._thread.join()

    def _run(self) -> None:
        while not self._stopped.wait(0.1):
            try:
                self._write()
            except (Refused, OSError):
                continue

    def _write(self) -> None:
        widget = self._api.get(f"{WIDGETS}/main")
        conditions = widget.setdefault("status", {}).setdefault("conditions", [])
        own = next((entry for entry in conditions if entry["type"] == "BackedUp"), None)
        intact = (own["message"] if own else "Backup 0") == f"Backup {self.written}"
        if own is None:
            now = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
            own = {
                "type": "BackedUp",
                "status": "True",
                "reason": "Done",
                "lastTransitionTime": now,
            }
            conditions.append(own)
        own["message"] = f"Backup {self.written + 1}"
        self._api.request("PUT", f"{WIDGETS}/main/status?fieldManager=widget-operator", widget)
        self.written, self.lost = self.written + 1, self.lost + (not intact)
