"""Objects that were saved to a file."""

import contextlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec
from msgspec import Struct

from condctl.core.config.documents import load_objects
from condctl.core.config.reader import rule_for
from condctl.core.config.validation import Place
from condctl.core.kinds.related import Source
from condctl.core.kinds.table import KINDS, workload_kind
from condctl.core.model.errors import InputError
from condctl.core.model.nesting import dig
from condctl.core.model.pod_events import WireEvent, decode_event
from condctl.core.model.pod_wire import WirePod, decode_pod
from condctl.core.model.pods import pod_record
from condctl.core.model.resources import EVENTS, KindRef, guess_resource
from condctl.core.model.selectors import Selector
from condctl.core.model.targets import Target
from condctl.core.model.text import parse_time, suggestion
from condctl.core.model.workloads import Workload
from condctl.inspect.dossier import Dossier, by_subject
from condctl.inspect.rule_choice import reader_for

_PAST_TIMES = (
    "creationTimestamp",
    "lastTransitionTime",
    "lastUpdateTime",
    "startedAt",
    "finishedAt",
)


class Manifests(Struct):
    """What a file of manifests holds."""

    workloads: list[Workload] = []
    # By namespace, and then by controller.
    pods: dict[str, dict[str, list[WirePod]]] = {}
    events: list[WireEvent] = []
    # By the uid of their workload.
    templates: dict[str, Any] = {}
    revisions: dict[str, list[dict[str, Any]]] = {}
    targets: list[tuple[KindRef, Target]] = []
    # Every object, by its kind's key, for a rule that needs it.
    documents: dict[str, list[dict[str, Any]]] = {}
    # The newest timestamp, which is the last moment that the file is known to be true.
    taken: float = 0.0

    def related(self, source: Source, namespace: str) -> Iterator[Workload]:
        for document in self.documents.get(source.ref.key, ()):
            meta = {"namespace": namespace, "uid": f"{source.ref.key}/{id(document)}"}
            meta |= _without_nulls(document["metadata"])
            with contextlib.suppress(msgspec.ValidationError):
                yield source.read(msgspec.json.encode(document | {"metadata": meta}))

    def dossiers(self) -> dict[str, Dossier]:
        events, found = by_subject(self.events), {}
        strays = {namespace: _Strays(pods.get("", [])) for namespace, pods in self.pods.items()}
        for workload in self.workloads:
            selector, nearby = workload.pod_selector(), self.pods.get(workload.namespace, {})
            # Two workloads can share a selector, so a pod's controller decides where it has one.
            unclaimed = strays[workload.namespace].near(selector) if nearby and selector else ()
            pods = {
                pod.metadata.uid: pod
                for pod in [*nearby.get(workload.pod_controller, ()), *unclaimed]
                if selector and selector.matches(pod.metadata.labels or {})
            }
            uid = workload.uid
            found[uid] = Dossier(
                pods or None, events, self.templates[uid], self.revisions.get(uid, ())
            )
        return found


class _Strays:
    """The pods that name no controller, as a hand-written one may, by their labels."""

    def __init__(self, pods: list[WirePod]) -> None:
        self._all, self._labelled = pods, defaultdict(list)
        for pod in pods:
            for label in (pod.metadata.labels or {}).items():
                self._labelled[label].append(pod)

    def near(self, selector: Selector) -> list[WirePod]:
        """The fewest that are sure to include all that match."""
        choices = [
            [self._labelled[need.key, value] for value in need.values]
            for need in selector.requirements
            if need.operator == "in"
        ]
        fewest = min([*choices, [self._all]], key=lambda lists: sum(map(len, lists)))
        return [pod for pods in fewest for pod in pods]


def read_manifests(files: Sequence[tuple[str, bytes]], namespace: str) -> Manifests:
    saved = Manifests()
    seen: dict[str, dict[str, Any]] = {}
    for source, data in files:
        for document in load_objects(data, source):
            place = Place.of_document(document, source, str(document.get("kind", ""))[:60])
            _refuse_misspelt_workload(place)
            meta = document.get("metadata")
            if not isinstance(meta, dict) or not isinstance(document.get("kind"), str):
                continue
            group, _, version = str(document.get("apiVersion") or "").rpartition("/")
            ref = KindRef(document["kind"], group if version else None, version)
            identity = f"{ref.key}/{meta.get('namespace') or namespace}/{meta.get('name')}"
            if identity in seen:
                if seen[identity] != document and _is_read(ref):
                    raise place.error(f"{meta.get('name')} is given twice, and the two differ")
                continue
            seen[identity] = document
            saved.documents.setdefault(ref.key, []).append(document)
            try:
                _add(saved, ref, document, identity, namespace)
            except (msgspec.ValidationError, InputError) as error:
                raise place.error(str(error)) from None
    return saved


def _refuse_misspelt_workload(place: Place) -> None:
    """Passing it over as just another kind would give a wrong answer without a word."""
    kind = str(place.value.get("kind"))
    if place.value.get("apiVersion") != "apps/v1" or kind.lower() in (
        "replicaset",
        "controllerrevision",
    ):
        return
    if not workload_kind(KindRef(kind)):
        raise place.error(f"unknown kind in apps/v1; {suggestion(kind, KINDS)}")
    if not isinstance(place.value.get("metadata"), dict):
        raise place.error("it has no metadata")


def _is_read(ref: KindRef) -> bool:
    custom = ref.group is not None and "." in ref.group and not ref.group.endswith(".k8s.io")
    return bool(custom or workload_kind(ref) or (ref.name.lower() == "pod" and not ref.group))


def _add(
    saved: Manifests, ref: KindRef, document: dict[str, Any], identity: str, namespace: str
) -> None:
    if not _is_read(ref):
        _add_evidence(saved, ref, document)
        return
    meta: dict[str, Any] = {"uid": identity, **_without_nulls(document["metadata"])}
    # A hand-written label such as `version: 2` is a number to YAML.
    if isinstance(meta.get("labels"), dict):
        meta["labels"] = {key: str(value) for key, value in meta["labels"].items()}
    kind, rule = workload_kind(ref), rule_for(ref)
    if kind or not ref.group or rule.reads_spec or "resourceVersion" not in meta:
        meta.setdefault("namespace", namespace)
    data = msgspec.json.encode(_without_nulls(document | {"metadata": meta}))
    if kind:
        workload = KINDS[kind].read(data)
        try:
            workload.pod_selector()
        except (AttributeError, KeyError, TypeError):
            raise InputError(
                "spec.selector: expected matchLabels or matchExpressions, of text"
            ) from None
        saved.workloads.append(workload)
        saved.templates[workload.uid] = dig(document, "spec", "template")
    elif not ref.group:
        pod = decode_pod(data)
        nearby = saved.pods.setdefault(pod.metadata.namespace, {})
        nearby.setdefault(pod_record(pod).controller, []).append(pod)
    else:
        saved.targets.append((ref, reader_for(guess_resource(ref))(data)))
    saved.taken = max(saved.taken, _newest_time(document))


def _add_evidence(saved: Manifests, ref: KindRef, document: dict[str, Any]) -> None:
    """Events and revisions only add detail, so one that cannot be read is passed over."""
    if ref.name == EVENTS.kind and not ref.group:
        with contextlib.suppress(msgspec.ValidationError):
            saved.events.append(decode_event(msgspec.json.encode(_without_nulls(document))))
    elif any(kind.revisions and kind.revisions.kind == ref.name for kind in KINDS.values()):
        owners = dig(document, "metadata", "ownerReferences")
        for owner in owners if isinstance(owners, list) else ():
            saved.revisions.setdefault(str(dig(owner, "uid")), []).append(document)


def _without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    return [_without_nulls(item) for item in value] if isinstance(value, list) else value


def _newest_time(value: Any) -> float:
    if isinstance(value, dict):
        own = [parse_time(value.get(key)) or 0.0 for key in _PAST_TIMES]
        return max(*own, *map(_newest_time, value.values()))
    return max(map(_newest_time, value), default=0.0) if isinstance(value, list) else 0.0
