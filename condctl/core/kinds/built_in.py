"""The health of Kubernetes' own kinds, which have rules of their own."""

from collections.abc import Callable

import msgspec

from condctl.core.kinds.conventions import Health, Json, Sign, by_convention
from condctl.core.kinds.table import KINDS
from condctl.core.model.causes import commonest_words
from condctl.core.model.conditions import TRUE
from condctl.core.model.nesting import dig
from condctl.core.model.pods import read_pod
from condctl.core.model.resources import PODS, Resource
from condctl.core.model.text import parse_time, printable, shorten

SERVICES = Resource("", "v1", "services", "Service")
ENDPOINT_SLICES = Resource("discovery.k8s.io", "v1", "endpointslices", "EndpointSlice")
SECRETS = Resource("", "v1", "secrets", "Secret", metadata_only=True)
SERVICE_LABEL = "kubernetes.io/service-name"
# Only its EndpointSlices can make a Service Current.
NO_ENDPOINTS = Sign(Health.IN_PROGRESS, "it has no ready endpoint")
_CURRENT = Sign(Health.CURRENT)


def health_of(group: str, kind: str, thing: Json) -> Sign:
    if dig(thing, "metadata", "deletionTimestamp"):
        return Sign(Health.IN_PROGRESS, "it is being deleted")
    try:
        if row := _ROWS.get((group, kind)):
            return row[1](thing)
        if kind in KINDS and KINDS[kind].resource.group == group:
            return _workload(kind, thing)
    except (AttributeError, KeyError, TypeError, ValueError):
        return Sign(Health.UNKNOWN, "it is not shaped like its kind")
    return by_convention(thing)


def built_in_resource(group: str, kind: str) -> Resource | None:
    row = _ROWS.get((group, kind))
    return row[0] if row else None


def built_in_spelling(group: str, kind: str) -> str:
    """A config may give a kind in any letter case, or by its plural."""
    own = [*(resource for resource, _ in _RULES), *(found.resource for found in KINDS.values())]
    same = (r for r in own if r.group == group and kind.lower() in (r.kind.lower(), r.plural))
    return next((resource.kind for resource in same), kind)


def _workload(kind: str, thing: Json) -> Sign:
    if KINDS[kind].is_settled(KINDS[kind].read(msgspec.json.encode(thing))):
        return _CURRENT
    sign = by_convention(thing)
    stuck = sign.health in (Health.FAILED, Health.SUSPENDED)
    return sign if stuck else Sign(Health.IN_PROGRESS, "not every pod is updated and available")


def _job(job: Json) -> Sign:
    true = {c["type"]: c for c in dig(job, "status", "conditions") or () if c.get("status") == TRUE}
    if failed := true.get("Failed") or true.get("FailureTarget"):
        return Sign(Health.FAILED, printable(shorten(str(failed.get("reason", "")), 60)))
    if "Complete" in true:
        return _CURRENT
    if dig(job, "spec", "suspend"):
        return Sign(Health.SUSPENDED, "spec.suspend is true")
    return Sign(Health.IN_PROGRESS, "it has not completed")


def _cron_job(cron: Json) -> Sign:
    if dig(cron, "spec", "suspend"):
        return Sign(Health.SUSPENDED, "spec.suspend is true")
    scheduled, succeeded = (
        parse_time(dig(cron, "status", key)) or 0.0
        for key in ("lastScheduleTime", "lastSuccessfulTime")
    )
    # A run that is under way is routine, and says nothing yet.
    if scheduled > succeeded and not dig(cron, "status", "active"):
        return Sign(Health.FAILED, "its last run did not succeed")
    return _CURRENT


def _claim(claim: Json) -> Sign:
    phase = dig(claim, "status", "phase")
    if phase == "Lost":
        return Sign(Health.FAILED, "its volume is lost")
    return _CURRENT if phase == "Bound" else Sign(Health.IN_PROGRESS, "it is not bound")


def _service(service: Json) -> Sign:
    kind = dig(service, "spec", "type")
    if kind == "LoadBalancer" and not dig(service, "status", "loadBalancer", "ingress"):
        return Sign(Health.IN_PROGRESS, "its load balancer has no address")
    return _CURRENT if kind == "ExternalName" else NO_ENDPOINTS


def _endpoint_slice(part: Json) -> Sign:
    endpoints = part.get("endpoints") or ()
    # An endpoint that does not say is taken to be ready, as kube-proxy takes it.
    ready = any(dig(endpoint, "conditions", "ready") is not False for endpoint in endpoints)
    return _CURRENT if ready else NO_ENDPOINTS


def _pod(thing: Json) -> Sign:
    pod, phase = read_pod(msgspec.json.encode(thing)), dig(thing, "status", "phase")
    if phase == "Succeeded" or pod.ready:
        return _CURRENT
    words = commonest_words([pod])
    if phase == "Failed" or words not in ("", "Unschedulable", "SchedulingGated"):
        return Sign(Health.FAILED, words)
    return Sign(Health.IN_PROGRESS, words or "it is not Ready")


_RULES: list[tuple[Resource, Callable[[Json], Sign]]] = [
    (SECRETS, lambda _: _CURRENT),
    (Resource("", "v1", "configmaps", "ConfigMap", metadata_only=True), lambda _: _CURRENT),
    (Resource("batch", "v1", "jobs", "Job"), _job),
    (Resource("batch", "v1", "cronjobs", "CronJob"), _cron_job),
    (Resource("", "v1", "persistentvolumeclaims", "PersistentVolumeClaim"), _claim),
    (SERVICES, _service),
    (ENDPOINT_SLICES, _endpoint_slice),
    (PODS, _pod),
]
_ROWS = {(resource.group, resource.kind): (resource, rule) for resource, rule in _RULES}
