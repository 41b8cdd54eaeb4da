"""Says in a few words what is wrong with a pod.

These words are published, so they come from names and codes alone. Nothing that a container or a
probe printed is read here, and nothing that changes while a fault lasts, such as a count.
"""

import re

from condctl.core.model.pod_wire import ContainerStatus, WirePod
from condctl.core.model.text import shorten

NAME = r"[a-z0-9][-a-z0-9.]*"
EXITED = "exited with code"
_PULL_FAILURES = ("ImagePullBackOff", "ErrImagePull", "ErrImageNeverPull", "InvalidImageName")
_START_FAILURES = ("RunContainerError", "CreateContainerError")
_ABSENT = re.compile(rf'\b(secret|configmap) "({NAME})" not found')
_ABSENT_KEY = re.compile(
    rf"(?:couldn't find key (?P<key>[-\w.]+) in (?P<kind>Secret|ConfigMap) {NAME}/(?P<name>{NAME}))"
    r"|references non-existent (?:secret|config) key: (?P<mounted>[-\w.]+)"
)
# The words of runc and of crun. Only the first word is taken, as the rest may be arguments.
_PROGRAM = re.compile(r"""(?:exec: \\?"|executable file [`'])([-\w./+@]+)""")
# A node that is refused for one of these was never a candidate, and such nodes come and go.
_NO_CANDIDATE = re.compile(r"untolerated taint|were unschedulable|affinity/selector|NodeAffinity")
_SHORTAGE = re.compile(r"low on resource: ([-\w]+)|had condition: \[(\w+)")


def role(pod: WirePod, container: ContainerStatus) -> str:
    is_init = any(status is container for status in pod.status.init_container_statuses)
    return f"{'init ' * is_init}container {container.name}"


def crash(pod: WirePod, container: ContainerStatus) -> str:
    last = container.last_end
    if last is None or last.exit_code is None:
        return ""
    # Only for a container that never started is the message the runtime's, and not its own.
    if last.reason == "StartError":
        return _cannot_start(role(pod, container), last.message)
    return f"{role(pod, container)} {EXITED} {last.exit_code}"


def blockage(pod: WirePod, container: ContainerStatus) -> str:
    """Why the kubelet cannot start it at all."""
    waiting, who = container.state.waiting, role(pod, container)
    if waiting is None:
        return ""
    if waiting.reason in _PULL_FAILURES:
        return f"{who} cannot pull image {shorten(container.image, 160)}".rstrip()
    if waiting.reason in _START_FAILURES:
        return _cannot_start(who, waiting.message)
    if waiting.reason != "CreateContainerConfigError":
        return ""
    if lack := absent_object(waiting.message):
        return f"{who} needs {lack}"
    return f"{who} would run as root" if "runAsNonRoot" in waiting.message else ""


def absent_object(message: str) -> str:
    if found := _ABSENT.search(message):
        return f"missing {'Secret' if found[1] == 'secret' else 'ConfigMap'} {found[2]}"
    if found := _ABSENT_KEY.search(message):
        owner = f" of {found['kind']} {found['name']}" if found["key"] else ""
        return f"missing key {found['key'] or found['mounted']}{owner}"
    return ""


def unreadiness(pod: WirePod, container: ContainerStatus) -> str:
    """Why a container that runs is not ready. One that is merely starting looks the same."""
    who = role(pod, container)
    if pod.runs_once(container):
        return f"{who} has not finished"
    return f"{who} fails its {'startup' if container.started is False else 'readiness'} probe"


def unscheduled(pod: WirePod) -> str:
    message = pod.status.condition("PodScheduled").message
    text = re.sub(r"^0/[0-9]+ nodes are available: ", "", message).partition(". ")[0].rstrip(".")
    if found := re.search(rf'persistentvolumeclaim "({NAME})" (not found|is being deleted)', text):
        return f"claim {found[1]} is missing"
    claims = sorted(
        v.persistent_volume_claim.claim_name if v.persistent_volume_claim else f"for {v.name}"
        for v in pod.spec.volumes
        if v.persistent_volume_claim or v.ephemeral
    )
    if claims and re.search("unbound immediate|persistent volumes to bind", text):
        # The scheduler does not say which of several it is.
        return f"claim {' or '.join(claims[:3])} is unbound"
    reasons = {
        re.sub(r"^[0-9]+ ", "", r).replace("node(s)", "nodes")
        for r in re.split(r", (?=[0-9]+ )", text)
    }
    telling = {reason for reason in reasons if not _NO_CANDIDATE.search(reason)} or reasons
    return text and "no node fits: " + shorten(" and ".join(sorted(telling)), 200)


def eviction(pod: WirePod) -> str:
    if pod.status.reason == "Evicted":
        if found := _SHORTAGE.search(pod.status.message):
            return f"a pod was evicted for its node's {found[2] or f'lack of {found[1]}'}"
        over = re.search("EmptyDir|ephemeral", pod.status.message)
        return "a pod was evicted" + " for exceeding its storage limit" * bool(over)
    reason = pod.status.condition("DisruptionTarget").reason
    known = pod.status.says("DisruptionTarget") and reason.isalpha()
    return f"a pod was evicted: {shorten(reason, 60)}" if known else ""


def is_on_a_dead_node(pod: WirePod) -> bool:
    """The node controller marks such a pod unready, and no kubelet updates its containers."""
    status = pod.status
    return (
        status.says("Ready") is False
        and status.says("ContainersReady") is not False
        and not waits_for_a_gate(pod)
        and bool(status.container_statuses and pod.spec.node_name)
        and all(container.ready for container in status.container_statuses)
    )


def waits_for_a_gate(pod: WirePod) -> bool:
    return pod.status.condition("Ready").reason == "ReadinessGatesNotReady"


def _cannot_start(who: str, runtime_text: str) -> str:
    found = _PROGRAM.search(runtime_text)
    return f"{who} cannot run {shorten(found[1], 100)}" if found else f"{who} cannot be started"
