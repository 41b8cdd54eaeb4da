"""Stands in for the kubelet, by setting the status of pods that never run.

What a pod does comes from its `sandbox.condctl.io/behaviour` annotation, else from its image's tag,
else from the same annotation on its namespace when the pod was created:

    ready        starts at once (the default)
    slow-N       starts after N seconds
    pending      stays in ContainerCreating
    unready      runs, and fails its readiness probe
    crash        CrashLoopBackOff
    oom          CrashLoopBackOff after OOMKilled
    exits-N      has no probe, and exits with 0 after every N seconds
    unstartable  CrashLoopBackOff after StartError
    unpullable   ImagePullBackOff

A deleted pod stays Terminating for as long as its namespace has `sandbox.condctl.io/linger`.
"""

import contextlib
import heapq
import http.client
import math
import queue
import threading
import time
import zlib
from dataclasses import dataclass, field
from typing import Any

from condctl.sandbox.api import Api, Follower, Refused
from condctl.sandbox.nodes import OFF, timestamp
from condctl.sandbox.pod_status import BEHAVIOURS, PodLife

BEHAVIOUR = "sandbox.condctl.io/behaviour"
LINGER = "sandbox.condctl.io/linger"
# Namespaces are spread over this many threads, so that a busy one holds up few others.
_WORKERS = 8


@dataclass
class _Pod:
    latest: dict[str, Any]
    default: str = ""
    life: PodLife = field(default_factory=PodLife)
    shown: dict[str, Any] | None = None
    timer: float = math.inf


class Kubelet:
    def __init__(self, api: Api) -> None:
        self._workers = [_Worker(api) for _ in range(_WORKERS)]
        self._follower = Follower(api, "/api/v1/pods", self._hand_out)

    def stop(self) -> None:
        self._follower.stop()
        for worker in self._workers:
            worker.events.put(None)

    def _hand_out(self, kind: str, pod: dict[str, Any]) -> None:
        number = zlib.crc32(pod["metadata"]["namespace"].encode()) % _WORKERS
        self._workers[number].events.put((kind, pod))


class _Worker:
    def __init__(self, api: Api) -> None:
        self._api = api
        self._pods: dict[str, _Pod] = {}
        self.events: queue.SimpleQueue[tuple[str, dict[str, Any]] | None] = queue.SimpleQueue()
        self._timers: list[tuple[float, str]] = []
        threading.Thread(target=self._run, daemon=True).start()

    def _run(self) -> None:
        while True:
            # Timers and events take turns. On a slow server some timer is always due.
            if self._timers and self._timers[0][0] <= time.monotonic():
                due, uid = heapq.heappop(self._timers)
                if uid in self._pods and self._pods[uid].timer == due:
                    self._pods[uid].timer = math.inf
                    self._sync(uid)
            wait = max(0.0, self._timers[0][0] - time.monotonic()) if self._timers else None
            with contextlib.suppress(queue.Empty):
                if (event := self.events.get(timeout=wait)) is None:
                    return
                kind, pod = event
                uid = pod["metadata"]["uid"]
                if kind == "DELETED":
                    self._pods.pop(uid, None)
                else:
                    self._pods.setdefault(uid, _Pod(pod)).latest = pod
                    self._sync(uid)

    def _again(self, uid: str, seconds: float) -> None:
        """A pod has one timer, its earliest."""
        if (due := time.monotonic() + seconds) < self._pods[uid].timer:
            self._pods[uid].timer = due
            heapq.heappush(self._timers, (due, uid))

    def _sync(self, uid: str) -> None:
        if pod := self._pods.get(uid):
            try:
                self._run_pod(uid, pod)
            except (OSError, http.client.HTTPException, Refused) as error:
                if getattr(error, "status", 0) != 404:
                    self._again(uid, 0.5)

    def _run_pod(self, uid: str, pod: _Pod) -> None:
        meta, spec = pod.latest["metadata"], pod.latest["spec"]
        namespace = f"/api/v1/namespaces/{meta['namespace']}"
        path = f"{namespace}/pods/{meta['name']}"
        if "deletionTimestamp" in meta:
            if LINGER in _annotations(self._api.get(namespace)):
                self._again(uid, 0.2)
            else:
                self._api.request(
                    "DELETE", path, {"gracePeriodSeconds": 0, "preconditions": {"uid": uid}}
                )
            return
        if not pod.default:
            default = _annotations(self._api.get(namespace)).get(BEHAVIOUR, "ready")
            if not spec.get("nodeName"):
                self._api.create(
                    f"{path}/binding",
                    {"metadata": {"name": meta["name"]}, "target": {"name": _node(spec)}},
                )
            pod.default = default
        tag = spec["containers"][0]["image"].rpartition(":")[2]
        choices = (_annotations(pod.latest).get(BEHAVIOUR, ""), tag, pod.default, "ready")
        behaviour = next(choice for choice in choices if BEHAVIOURS.fullmatch(choice))
        if _marked_unready(pod.latest):
            if OFF in _annotations(self._api.get(f"/api/v1/nodes/{spec['nodeName']}")):
                self._again(uid, 1)
                return
            pod.shown, pod.life.ready = None, False
        container, wait = pod.life.report(behaviour, time.time())
        self._again(uid, wait)
        if container != pod.shown:
            status = _status(spec["containers"][0], container, pod.life)
            self._api.merge(f"{path}/status", {"metadata": {"uid": uid}, "status": status})
            pod.shown = container


def _annotations(thing: dict[str, Any]) -> dict[str, str]:
    return dict(thing["metadata"].get("annotations") or {})


def _node(spec: dict[str, Any]) -> str:
    """A DaemonSet's pod names its node in an affinity. Any other goes to a made-up one."""
    try:
        required = spec["affinity"]["nodeAffinity"][
            "requiredDuringSchedulingIgnoredDuringExecution"
        ]
        return str(required["nodeSelectorTerms"][0]["matchFields"][0]["values"][0])
    except LookupError:
        return "sandbox"


def _marked_unready(pod: dict[str, Any]) -> bool:
    """The node lifecycle controller changes a pod's condition, and leaves its containers."""
    status = pod.get("status", {})
    unready = any(
        c["status"] == "False" for c in status.get("conditions", []) if c["type"] == "Ready"
    )
    return unready and any(c["ready"] for c in status.get("containerStatuses", []))


def _status(spec: dict[str, Any], container: dict[str, Any], life: PodLife) -> dict[str, Any]:
    since = timestamp(life.ready_changed)
    return {
        "phase": "Running" if life.started is not None or life.ended else "Pending",
        "startTime": timestamp(life.taken_on),
        "conditions": [{"type": "Ready", "status": str(life.ready), "lastTransitionTime": since}],
        "containerStatuses": [
            {"name": spec["name"], "image": spec["image"], "imageID": "", **container}
        ],
    }
