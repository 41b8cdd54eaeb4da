"""Objects read once, from a cluster or a file, and the trackers that they fill."""

from collections.abc import Iterable, Sequence
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from condctl.core.config.documents import load_objects
from condctl.core.config.rules import Entry, KindRef, Policy, Rule
from condctl.core.config.validation import Place
from condctl.core.judge.tracker import Tracker
from condctl.core.kinds.pods import Pod, read_pod
from condctl.core.kinds.readers import READERS
from condctl.core.kinds.workloads import PLURALS, Workload
from condctl.core.model import messages
from condctl.core.model.errors import InputError
from condctl.core.model.selectors import Selector
from condctl.core.model.targets import Target
from condctl.core.model.text import parse_time, suggestion

_SHORT_NAMES = {"deploy": "Deployment", "sts": "StatefulSet", "ds": "DaemonSet"}
_PAST_TIMES = (
    "creationTimestamp",
    "lastTransitionTime",
    "lastUpdateTime",
    "startedAt",
    "finishedAt",
)


class Saved(Struct):
    """What a file of manifests holds."""

    workloads: list[Workload] = []
    pods: list[tuple[dict[str, str], Pod]] = []
    targets: list[tuple[KindRef, Target]] = []
    # The newest timestamp, which is the last moment that the file is known to be true.
    taken: float = 0.0

    def pods_of(self, workload: Workload) -> list[Pod] | None:
        selector: Selector = workload.pod_selector()
        nearby = [(labels, pod) for labels, pod in self.pods if pod.namespace == workload.namespace]
        return [pod for labels, pod in nearby if selector and selector.matches(labels)] or None


def workload_kind(ref: KindRef) -> str | None:
    names = _SHORT_NAMES | {
        name: kind for kind, plural in PLURALS.items() for name in (kind.lower(), plural)
    }
    return names.get(ref.name.lower()) if ref.group in (None, "apps") else None


def track(rule: Rule, target: Target, workloads: Iterable[Workload], now: float) -> Tracker:
    tracker, published = Tracker(rule, target), target.published()
    for workload in workloads:
        tracker.see(workload, now, now, lambda: published)
    return tracker


def track_alone(workload: Workload, policy: Policy, now: float) -> Tracker:
    """A workload as its own target."""
    entry = Entry(workload.kind, workload.name, policy=policy)
    rule = Rule(KindRef(workload.kind), workload.namespace, workloads=(entry,))
    return track(
        rule, Target(workload.namespace, workload.name, workload.uid, "", 0, {}), [workload], now
    )


def infer_rule(rule: Rule, target: Target) -> Rule:
    """With no config at hand, go by the prefix and the workloads that the conditions name."""
    published = target.published()
    clauses = {
        name: messages.read_clauses(condition.message) for name, condition in published.items()
    }
    prefixes = [
        n.removesuffix("Available")
        for n in sorted(clauses)
        if n.endswith("Available") and clauses[n]
    ]
    if prefixes and "" not in prefixes:
        rule = replace(rule, prefix=prefixes[0])
    if rule.workloads != (Entry(),):
        return rule
    entries = []
    for label in sorted({label for name in rule.types for label in clauses.get(name, ())}):
        kind, _, path = label.partition(" ")
        if kind in PLURALS and path and " " not in path:
            namespace, _, name = path.rpartition("/")
            entries.append(Entry(kind, name, namespace=namespace))
    return replace(rule, workloads=tuple(entries)) if entries else rule


def read_saved(files: Sequence[tuple[str, bytes]], namespace: str) -> Saved:
    saved = Saved()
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
        raise place.error(f"unknown kind in apps/v1; {suggestion(kind, PLURALS)}")
    if not isinstance(place.value.get("metadata"), dict):
        raise place.error("it has no metadata")


def _is_read(ref: KindRef) -> bool:
    custom = ref.group is not None and "." in ref.group and not ref.group.endswith(".k8s.io")
    return bool(custom or workload_kind(ref) or (ref.name.lower() == "pod" and not ref.group))


def _add(
    saved: Saved, ref: KindRef, document: dict[str, Any], identity: str, namespace: str
) -> None:
    if not _is_read(ref):
        return
    meta: dict[str, Any] = {"uid": identity, **_without_nulls(document["metadata"])}
    # A hand-written label such as `version: 2` is a number to YAML.
    if isinstance(meta.get("labels"), dict):
        meta["labels"] = {key: str(value) for key, value in meta["labels"].items()}
    kind = workload_kind(ref)
    if kind or not ref.group or ref.is_operator_status or "resourceVersion" not in meta:
        meta.setdefault("namespace", namespace)
    data = msgspec.json.encode(_without_nulls(document | {"metadata": meta}))
    if kind:
        workload = READERS[kind](data)
        try:
            workload.pod_selector()
        except (AttributeError, KeyError, TypeError):
            raise InputError(
                "spec.selector: expected matchLabels or matchExpressions, of text"
            ) from None
        saved.workloads.append(workload)
    elif not ref.group:
        saved.pods.append((meta.get("labels") or {}, read_pod(data)))
    else:
        saved.targets.append((ref, ref.reader(data)))
    saved.taken = max(saved.taken, _newest_time(document))


def _without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    return [_without_nulls(item) for item in value] if isinstance(value, list) else value


def _newest_time(value: Any) -> float:
    if isinstance(value, dict):
        own = [parse_time(value.get(key)) or 0.0 for key in _PAST_TIMES]
        return max(*own, *map(_newest_time, value.values()))
    return max(map(_newest_time, value), default=0.0) if isinstance(value, list) else 0.0
