"""Pods, as far as they explain why a workload is unhealthy."""

from collections.abc import Sequence

import msgspec
from msgspec import Raw, Struct, field

from condctl.core.model.clocks import ROUNDING
from condctl.core.model.metadata import Metadata, Wire, WireCondition
from condctl.core.model.text import parse_time

CRASH_LOOP = "CrashLoopBackOff"
_STARTING = ("", "ContainerCreating", "PodInitializing")
# The kubelet alternates between these two for one fault, and a message should not.
_SAME_AS = {"ErrImagePull": "ImagePullBackOff"}


class Pod(Struct, frozen=True, gc=False):
    namespace: str
    name: str
    uid: str
    created: float
    ready: bool
    # When it last turned ready or unready.
    since: float
    # Terminating or finished: no controller counts on it any more.
    gone: bool = False
    causes: tuple[str, ...] = ()
    revision: str = ""
    # It has crashed or been ready, as opposed to being on its way up for the first time.
    has_run: bool = False


class _Phase(Wire):
    reason: str = ""


class _State(Wire):
    waiting: _Phase | None = None
    running: _Phase | None = None
    terminated: _Phase | None = None


class _Container(Wire):
    ready: bool = False
    restart_count: int = 0
    state: _State = field(default_factory=_State)
    last_state: _State = field(default_factory=_State)


class _Status(Wire):
    phase: str = ""
    conditions: tuple[WireCondition, ...] = ()
    container_statuses: tuple[_Container, ...] = ()
    init_container_statuses: tuple[_Container, ...] = ()


class _Object(Wire):
    metadata: Metadata
    status: _Status = field(default_factory=_Status)


_decode = msgspec.json.Decoder(_Object).decode


def read_pod(data: bytes | Raw) -> Pod:
    wire = _decode(data)
    meta, status = wire.metadata, wire.status
    created = parse_time(meta.creation_timestamp) or 0.0
    readiness = next((c for c in status.conditions if c.type == "Ready"), WireCondition())
    causes = {
        c.reason for c in status.conditions if c.type == "PodScheduled" and not _is_true(c.status)
    }
    for container in status.init_container_statuses + status.container_statuses:
        causes.update(_container_causes(container))
    since = parse_time(readiness.last_transition_time) or created
    started = any(
        c.restart_count or c.state.running or c.state.terminated for c in status.container_statuses
    )
    return Pod(
        namespace=meta.namespace,
        name=meta.name,
        uid=meta.uid,
        created=created,
        ready=_is_true(readiness.status),
        since=since,
        has_run=CRASH_LOOP in causes or (started and since > created + ROUNDING),
        gone=meta.deletion_timestamp is not None or status.phase in ("Failed", "Succeeded"),
        causes=tuple(sorted(causes - {""})),
        revision=(meta.labels or {}).get("controller-revision-hash", ""),
    )


def _is_true(status: str | bool) -> bool:
    return status in ("True", True)


def _container_causes(container: _Container) -> list[str]:
    if container.ready:
        return []
    waiting, ended = container.state.waiting, container.state.terminated
    causes = []
    if waiting and waiting.reason not in _STARTING:
        causes.append(_SAME_AS.get(waiting.reason, waiting.reason))
    # Between two back-offs a crashing container shows as terminated. One stopped by a reboot of
    # its node has the reason Unknown.
    if ended and container.restart_count and ended.reason in ("Error", "OOMKilled"):
        causes.append(CRASH_LOOP)
    last = ended or container.last_state.terminated
    if last and last.reason == "OOMKilled":
        causes.append("OOMKilled")
    return causes


def unready(pods: Sequence[Pod]) -> list[Pod]:
    return sorted((pod for pod in pods if not pod.ready and not pod.gone), key=lambda p: p.name)


def most_telling_first(pods: Sequence[Pod]) -> list[Pod]:
    """The unready pods, those that show a cause before those that do not."""
    return sorted(unready(pods), key=lambda pod: not pod.causes)
