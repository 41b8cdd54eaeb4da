"""The whole pods, Events and revisions of one workload, and what `explain` shows of them."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from msgspec import Struct

from condctl.core.model.conditions import MAIN_TYPES
from condctl.core.model.ownership import MANAGER
from condctl.core.model.pod_events import WireEvent, pod_event, with_events
from condctl.core.model.pod_wire import ContainerStatus, WirePod
from condctl.core.model.pods import Pod, pod_record
from condctl.core.model.targets import Target
from condctl.core.model.text import format_time, parse_time, shorten
from condctl.inspect.reports import FailingContainer, FailingPod, Happening

_LONGEST_TEXT = 600
_MOST_TRANSITIONS, _MOST_POD_EVENTS = 5, 6
_PROBE = re.compile(r"(\w+) probe (?:failed|errored[^:]*): ?(.*)", re.DOTALL)
# These come with every pod of some clusters, and would crowd out the rest.
_NOISE = ("MissingClusterDNS", "DNSConfigForming")


class Dossier(Struct):
    # By uid. None: they may not be read.
    pods: dict[str, WirePod] | None = None
    # By the uid of their pod, oldest first.
    events: dict[str, list[WireEvent]] = {}
    template: Any = None
    revisions: Sequence[dict[str, Any]] = ()

    def records(self) -> list[Pod] | None:
        if self.pods is None:
            return None
        return [
            with_events(
                pod_record(wire), [e for e in map(pod_event, self.events.get(uid, ())) if e.words]
            )
            for uid, wire in self.pods.items()
        ]


def by_subject(events: Iterable[WireEvent]) -> dict[str, list[WireEvent]]:
    found = defaultdict(list)
    for event in sorted(events, key=lambda event: event.at):
        found[event.involved_object.uid].append(event)
    return dict(found)


def describe_pod(pod: Pod, dossier: Dossier, wall: float) -> FailingPod:
    report = FailingPod(
        pod.name, [*pod.causes], max(0, round(wall - pod.since)), [*pod.faults], pod.node
    )
    if pod.on_dead_node:
        report.details.append(f"node {pod.node} is down")
    if wire := (dossier.pods or {}).get(pod.uid):
        status, events = wire.status, dossier.events.get(pod.uid, [])
        report.terminating = wire.metadata.deletion_timestamp is not None
        mounts = [e.message for e in events if pod.unmounted and e.reason.startswith("Failed")]
        scheduling = "" if status.says("PodScheduled") else status.condition("PodScheduled").message
        report.message = _text(status.message or scheduling or (mounts or [""])[-1])
        described = (
            _describe_container(container, wire, events, looping=pod.looping_until > wall)
            for container in (() if pod.gone or pod.on_dead_node else wire.containers)
        )
        report.containers = [container for container in described if container]
    return report


def timeline(
    target: Target | None, own: Sequence[WireEvent], dossiers: Iterable[Dossier]
) -> list[Happening]:
    """The target's latest transitions and the pods' latest warnings, oldest first."""
    transitions = [
        (event.at, "", event.reason, event.message)
        for event in own
        if event.source.component == MANAGER
    ]
    # Events last for an hour, and need a right. The conditions show the latest change of each.
    for c in target.published().values() if target else ():
        since, start = parse_time(c.since), f"{c.type} is {c.status}"
        told = any(text.startswith(start) and at >= (since or 0) for at, *_, text in transitions)
        if since and c.type.endswith(MAIN_TYPES) and not told:
            transitions.append((since, "", c.reason, start))
    warnings: dict[tuple[str, str], tuple[float, str, str, str]] = {}
    events = (e for d in dossiers for uid in d.pods or () for e in d.events.get(uid, ()))
    for event in sorted(events, key=lambda event: event.at):
        if (event.type == "Warning" and event.reason not in _NOISE) or pod_event(event).words:
            pod = event.involved_object.name
            # Each pod of a workload says the same, apart from its own name and uid.
            text = re.sub(rf" in pod {re.escape(pod)}_\S+", "", event.message)
            warnings[event.reason, text] = (event.at, f"Pod {pod}", event.reason, text)
    kept = sorted(transitions)[-_MOST_TRANSITIONS:] + sorted(warnings.values())[-_MOST_POD_EVENTS:]
    return [
        Happening(format_time(at), subject, reason, shorten(" ".join(text.split()), 200))
        for at, subject, reason, text in sorted(kept)
    ]


def _describe_container(
    container: ContainerStatus, pod: WirePod, events: Sequence[WireEvent], *, looping: bool
) -> FailingContainer | None:
    last, waiting = container.last_end, container.state.waiting
    finished = pod.runs_once(container) and last is not None and last.reason == "Completed"
    if finished or (container.ready and not (looping and last)):
        return None
    is_init = any(container is other for other in pod.status.init_container_statuses)
    report = FailingContainer(container.name, is_init, container.restart_count)
    report.running = container.state.running is not None
    if last and last.reason == "StartError":
        report.exit_code, report.runtime_message = last.exit_code, _text(last.message)
    elif last:
        report.exit_code, report.termination_message = last.exit_code, _text(last.message)
    own = [e for e in events if e.involved_object.field_path.endswith(f"{{{container.name}}}")]
    if waiting and waiting.reason != "CrashLoopBackOff":
        # While it backs off, an older kubelet gives the runtime's words only in an Event.
        pulls = [e.message for e in own if e.message.startswith("Failed to pull")]
        pulling = "Image" in waiting.reason
        report.runtime_message = _text(pulls[-1] if pulls and pulling else waiting.message)
    for event in own:
        if event.reason == "Unhealthy" and (found := _PROBE.fullmatch(event.message)):
            report.probes[found[1].lower()] = _text(found[2])
    return report if last or report.runtime_message or report.probes else None


def _text(text: str) -> str:
    return shorten(text.strip(), _LONGEST_TEXT)
