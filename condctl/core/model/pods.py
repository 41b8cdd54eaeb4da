"""Pods, as far as they explain why a workload is unhealthy. Times here are times of day."""

import sys
from collections.abc import Sequence

import msgspec
from msgspec import Raw, Struct, field
from msgspec.structs import replace

from condctl.core.model.clocks import ROUNDING
from condctl.core.model.metadata import Metadata, Wire, WireCondition
from condctl.core.model.text import parse_time

CRASH_LOOP = "CrashLoopBackOff"
# Kubernetes cuts a longer name, so that a hash of ten characters still fits after it.
LONGEST_OWNER = 242
_STARTING = ("", "ContainerCreating", "PodInitializing")
# The kubelet alternates between these two for one fault, and a message should not.
_SAME_AS = {"ErrImagePull": "ImagePullBackOff"}
# The ways to end that are worth naming beside the loop, in the words that kubectl shows.
_ENDINGS = {"OOMKilled": "OOMKilled", "StartError": "RunContainerError"}
# A container ends with one of these when its node reboots, which is no crash.
_NODE_RESTARTED = ("Unknown", "ContainerStatusUnknown")
# After a run this long the kubelet forgets a container's crashes, and so does condctl.
_LONG_RUN = 600.0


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
    # It is unready now, and has been ready before.
    was_ready: bool = False
    node: str = ""
    # KIND/NAME of its controller. A ReplicaSet's name is given without the template's hash.
    controller: str = ""
    # A container that keeps restarting is running now, and is not trusted until this time.
    looping_until: float = 0.0
    loop_causes: tuple[str, ...] = ()

    @property
    def has_run(self) -> bool:
        """It has crashed or been ready, as opposed to being on its way up for the first time."""
        return self.was_ready or CRASH_LOOP in self.causes


class _Run(Wire):
    reason: str = ""
    started_at: str | None = None
    finished_at: str | None = None


class _State(Wire):
    waiting: _Run | None = None
    running: _Run | None = None
    terminated: _Run | None = None


class _Container(Wire):
    name: str = ""
    ready: bool = False
    restart_count: int = 0
    state: _State = field(default_factory=_State)
    last_state: _State = field(default_factory=_State)


class _Status(Wire):
    phase: str = ""
    start_time: str | None = None
    conditions: tuple[WireCondition, ...] = ()
    container_statuses: tuple[_Container, ...] = ()
    init_container_statuses: tuple[_Container, ...] = ()


class _InitContainer(Wire):
    name: str = ""
    restart_policy: str = ""


class _Spec(Wire):
    node_name: str = ""
    init_containers: tuple[_InitContainer, ...] = ()


class _Object(Wire):
    metadata: Metadata
    spec: _Spec = field(default_factory=_Spec)
    status: _Status = field(default_factory=_Status)


_decode = msgspec.json.Decoder(_Object).decode


def read_pod(data: bytes | Raw) -> Pod:
    wire = _decode(data)
    meta, status, labels = wire.metadata, wire.status, wire.metadata.labels or {}
    created = parse_time(meta.creation_timestamp) or 0.0
    readiness = next((c for c in status.conditions if c.type == "Ready"), WireCondition())
    causes = {
        c.reason for c in status.conditions if c.type == "PodScheduled" and not _is_true(c.status)
    }
    looping_until, loop_causes = 0.0, set()
    one_off = {c.name for c in wire.spec.init_containers if c.restart_policy != "Always"}
    for container in status.init_container_statuses + status.container_statuses:
        last_run = _last_crash(container, one_off=container.name in one_off)
        if not container.state.running:
            causes.update(_stopped_causes(container, looping=last_run is not None))
        elif last_run is not None:
            started = parse_time(container.state.running.started_at) or 0.0
            looping_until = max(looping_until, started + min(2 * last_run, _LONG_RUN))
            loop_causes.update(_loop_causes(container))
    ready, since = _is_true(readiness.status), parse_time(readiness.last_transition_time) or created
    ran = any(
        c.restart_count or c.state.running or c.state.terminated or c.last_state.terminated
        for c in status.container_statuses
    )
    # The kubelet first reports a pod unready when it takes it on, however long it waited for that.
    taken_on = parse_time(status.start_time) or created
    template_hash = labels.get("pod-template-hash", "")
    return Pod(
        namespace=sys.intern(meta.namespace),
        name=meta.name,
        uid=meta.uid,
        created=created,
        ready=ready,
        since=since,
        was_ready=not ready and ran and since > taken_on + ROUNDING,
        gone=meta.deletion_timestamp is not None or status.phase in ("Failed", "Succeeded"),
        causes=tuple(sorted(map(sys.intern, causes - {""}))),
        revision=sys.intern(labels.get("controller-revision-hash", template_hash)),
        node=sys.intern(wire.spec.node_name),
        controller=sys.intern(_controller(meta, template_hash)),
        looping_until=looping_until,
        loop_causes=tuple(sorted(loop_causes)),
    )


def as_of(pods: Sequence[Pod], wall: float) -> list[Pod]:
    """The pods, with each that is between two crashes counted as crashing."""
    return [
        replace(pod, ready=False, causes=tuple(sorted({*pod.causes, *pod.loop_causes})))
        if pod.looping_until > wall
        else pod
        for pod in pods
    ]


def unready(pods: Sequence[Pod]) -> list[Pod]:
    return sorted((pod for pod in pods if not pod.ready and not pod.gone), key=lambda p: p.name)


def most_telling_first(pods: Sequence[Pod]) -> list[Pod]:
    """The unready pods, those that show a cause before those that do not."""
    return sorted(unready(pods), key=lambda pod: not pod.causes)


def _is_true(status: str | bool) -> bool:
    return status in ("True", True)


def _controller(meta: Metadata, template_hash: str) -> str:
    for owner in meta.owner_references or ():
        if owner.controller:
            return f"{owner.kind}/{owner.name.removesuffix(f'-{template_hash}')[:LONGEST_OWNER]}"
    return ""


def _last_crash(container: _Container, *, one_off: bool) -> float | None:
    """For how long it last ran, if it keeps restarting. What it exits with makes no difference."""
    last = container.state.terminated or container.last_state.terminated
    ends = container.restart_count + (not container.state.running)
    if last is None or ends < 2 or last.reason in _NODE_RESTARTED:
        return None
    if one_off and last.reason == "Completed":
        return None
    # A container that could not be started has the start time 1970.
    started, finished = parse_time(last.started_at), parse_time(last.finished_at)
    seconds = max(0.0, finished - started) if started and finished else 0.0
    return seconds if seconds < _LONG_RUN else None


def _loop_causes(container: _Container) -> list[str]:
    return [CRASH_LOOP, *_ending(container)]


def _ending(container: _Container) -> list[str]:
    last = container.state.terminated or container.last_state.terminated
    return [_ENDINGS[last.reason]] if last and last.reason in _ENDINGS else []


def _stopped_causes(container: _Container, *, looping: bool) -> list[str]:
    if container.ready:
        return []
    causes = _loop_causes(container) if looping else _ending(container)
    if (waiting := container.state.waiting) and waiting.reason not in _STARTING:
        causes.append(_SAME_AS.get(waiting.reason, waiting.reason))
    return causes
