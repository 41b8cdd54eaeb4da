"""What only Events say of a pod: which probe kills it, and which volume it lacks."""

import re
from collections.abc import Iterable, Sequence

import msgspec
from msgspec import Raw, Struct, field
from msgspec.structs import replace

from condctl.core.model import pod_faults
from condctl.core.model.metadata import Metadata, Wire
from condctl.core.model.pods import Pod
from condctl.core.model.text import parse_time

FAILED_MOUNT = "FailedMount"
BECAUSE = " because "
# A field selector cannot list what is wanted. This leaves out the commonest of the rest, and
# Unhealthy, which holds what a probe printed.
_UNWANTED = "Scheduled FailedScheduling Pulling Pulled Created Started BackOff Failed Unhealthy"
SELECTOR = ",".join(["involvedObject.kind=Pod", *(f"reason!={r}" for r in _UNWANTED.split())])
_KILLED = re.compile(r"Container ([-a-z0-9]+) failed (liveness|startup) probe")
_VOLUME = re.compile(r'failed for volume "([-a-z0-9]+)"')
# The kubelet repeats these Events, but in the end it is allowed only one in five minutes.
_STILL_TRUE_FOR = 1800.0


class PodEvent(Struct, frozen=True, gc=False):
    uid: str
    pod: str
    at: float
    # Empty for an Event that says nothing of use.
    words: str = ""
    # The container that a probe killed. Empty: it is about a volume.
    container: str = ""


class _Subject(Wire):
    kind: str = ""
    name: str = ""
    uid: str = ""
    field_path: str = ""


class _Series(Wire):
    last_observed_time: str | None = None


class _Source(Wire):
    component: str = ""


class WireEvent(Wire):
    metadata: Metadata
    involved_object: _Subject = field(default_factory=_Subject)
    type: str = ""
    reason: str = ""
    message: str = ""
    source: _Source = field(default_factory=_Source)
    last_timestamp: str | None = None
    event_time: str | None = None
    series: _Series | None = None

    @property
    def at(self) -> float:
        latest = self.series.last_observed_time if self.series else self.last_timestamp
        return parse_time(latest or self.event_time or self.metadata.creation_timestamp) or 0.0


decode_event = msgspec.json.Decoder(WireEvent).decode


def read_pod_event(data: bytes | Raw) -> PodEvent:
    return pod_event(decode_event(data))


def pod_event(wire: WireEvent) -> PodEvent:
    event = PodEvent(wire.metadata.uid, wire.involved_object.uid, wire.at)
    if wire.reason == "Killing" and (killed := _KILLED.match(wire.message)):
        return replace(event, words=f"its {killed[2]} probe failed", container=killed[1])
    if wire.reason in (FAILED_MOUNT, "FailedAttachVolume") and (v := _VOLUME.search(wire.message)):
        lack = pod_faults.absent_object(wire.message)
        return replace(
            event, words=f"volume {v[1]} {f'needs {lack}' if lack else 'does not mount'}"
        )
    return event


def needs_events(pods: Iterable[Pod]) -> bool:
    return any(not pod.gone and (pod.may_be_killed or pod.unmounted) for pod in pods)


def with_events(pod: Pod, events: Sequence[PodEvent]) -> Pod:
    """The pod, with what these Events of its own add to its faults."""
    if not events:
        return pod
    if pod.unmounted:
        latest = max(event.at for event in events)
        recent = (e for e in events if not e.container and e.at > latest - _STILL_TRUE_FOR)
        lacks = sorted({event.words for event in recent} - {""})
        # A volume that is slow to attach is no fault yet, but one whose source is absent is.
        causes = {*pod.causes, *(FAILED_MOUNT for words in lacks if " needs " in words)}
        return replace(pod, causes=tuple(sorted(causes)), faults=(*pod.faults, *lacks))
    kills = {
        event.container: event.words
        for event in sorted(events, key=lambda event: (event.at, event.words))
        if event.container and event.at > pod.ended_at - _STILL_TRUE_FOR
    }

    def explained(fault: str) -> str:
        subject, exited, _ = fault.partition(f" {pod_faults.EXITED} ")
        probe = kills.get(subject.rpartition(" ")[2])
        return fault + BECAUSE + probe if exited and probe else fault

    faults, loop_faults = (tuple(map(explained, own)) for own in (pod.faults, pod.loop_faults))
    return replace(pod, faults=faults, loop_faults=loop_faults) if pod.may_be_killed else pod
