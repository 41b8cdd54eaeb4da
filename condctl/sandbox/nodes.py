"""Stands in for the kubelets' heartbeats, so that the real controller decides which node is dead.

A node is alive unless it has the annotation `sandbox.condctl.io/off`.
"""

import contextlib
import http.client
import threading
from datetime import UTC, datetime
from typing import Any

from condctl.sandbox.api import Api, Refused

OFF = "sandbox.condctl.io/off"
_EVERY = 2.0


def timestamp(seconds: float | None = None) -> str:
    moment = datetime.now(UTC) if seconds is None else datetime.fromtimestamp(seconds, UTC)
    return moment.strftime("%Y-%m-%dT%H:%M:%SZ")


class Heartbeats:
    def __init__(self, api: Api) -> None:
        self._api, self._stopped = api, threading.Event()
        threading.Thread(target=self._run, daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()

    def _run(self) -> None:
        while not self._stopped.wait(_EVERY):
            with contextlib.suppress(OSError, http.client.HTTPException, Refused):
                for node in self._api.get("/api/v1/nodes")["items"]:
                    if OFF not in (node["metadata"].get("annotations") or {}):
                        with contextlib.suppress(Refused):
                            self._beat(node["metadata"])

    def _beat(self, meta: dict[str, Any]) -> None:
        ready = {"type": "Ready", "status": "True", "lastHeartbeatTime": timestamp()}
        self._api.merge(f"/api/v1/nodes/{meta['name']}/status", {"status": {"conditions": [ready]}})
