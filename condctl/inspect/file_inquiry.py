"""`explain` for objects that were saved to files."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from condctl.core.config.reader import rule_for
from condctl.core.judge.tracker import Tracker
from condctl.core.kinds.related import Source
from condctl.core.kinds.table import KINDS, workload_kind
from condctl.core.model.errors import InputError
from condctl.core.model.resources import KindRef, guess_resource
from condctl.core.model.targets import Target
from condctl.core.model.text import format_time
from condctl.core.model.workloads import Workload
from condctl.inspect.catalogue import Catalogue
from condctl.inspect.dossier import by_subject, timeline
from condctl.inspect.explanation import explain
from condctl.inspect.manifests import Manifests, read_manifests
from condctl.inspect.reports import Explanation
from condctl.inspect.rule_choice import RuleChooser
from condctl.inspect.snapshot import Snapshot
from condctl.inspect.survey import uncovered

_ABSENT = "A workload that is not in the file counts as missing."
_NO_STATUS = "It has no status, so nothing can be judged. Save it with kubectl get -o yaml."


def is_pod(ref: KindRef | None) -> bool:
    return ref is not None and ref.name in ("po", "pod", "pods") and not ref.group


def explain_files(
    files: Sequence[tuple[str, bytes]],
    only: KindRef | None,
    name: str,
    chooser: RuleChooser,
    namespace: str,
) -> list[Explanation]:
    saved = read_manifests(files, namespace)
    inquiry = _FileInquiry(saved, chooser, namespace)
    reports = [*inquiry.of_pod(name)] if is_pod(only) else []
    for ref, target in saved.targets:
        if (
            not target.is_companion
            and name in ("", target.name)
            and (not only or _names(only, ref))
        ):
            reports += inquiry.of_target(ref, target, asked_for=only is not None)
    for workload in saved.workloads:
        if name in ("", workload.name) and (not only or workload_kind(only) == workload.kind):
            reports += inquiry.of_workload(workload)
    if not reports:
        *others, last = KINDS
        sought = f"{only}/{name}".rstrip("/") if only else f"{', '.join(others)} or {last}"
        raise InputError(f"{', '.join(source for source, _ in files)}: found no {sought}")
    return reports


class _FileInquiry:
    def __init__(self, saved: Manifests, chooser: RuleChooser, namespace: str) -> None:
        self._saved, self._chooser, self._namespace = saved, chooser, namespace
        self._look, self._dossiers = Snapshot(saved.taken), saved.dossiers()
        self._events = by_subject(saved.events)
        self._live = Catalogue(workload for workload in saved.workloads if workload.has_status)
        self._nearby: dict[str, Catalogue] = defaultdict(Catalogue)
        for workload in self._live:
            self._nearby[workload.namespace].add([workload])
        self._sources_read: set[Source] = set()
        self._explained: set[str] = set()

    def of_pod(self, name: str) -> Iterator[Explanation]:
        for workload in self._live:
            pods = self._dossiers[workload.uid].pods or {}
            if any(pod.metadata.name == name for pod in pods.values()):
                yield self._explain(workload.kind, self._look.track_alone(workload), first_pod=name)

    def of_target(self, ref: KindRef, target: Target, *, asked_for: bool) -> Iterator[Explanation]:
        nearby = self._nearby[target.namespace or self._namespace]
        for choice in self._chooser.choose(guess_resource(ref), target, self._namespace, nearby):
            for query in Tracker(choice.rule, target).all_queries:
                if (source := query.entry.source) and source not in self._sources_read:
                    self._sources_read.add(source)
                    self._live.add(self._saved.related(source, self._namespace))
            tracker = self._look.track(choice.rule, target, self._live)
            # A resource with no workload in the file is just another kind mixed in.
            if tracker.links or asked_for or choice.rule.reads_spec:
                yield self._explain(ref.name, tracker, [choice.note, _ABSENT], published=True)

    def of_workload(self, workload: Workload) -> Iterator[Explanation]:
        """There is nothing more to say of one that a target's explanation has shown."""
        if not workload.has_status:
            yield Explanation(
                workload.kind, workload.namespace, workload.name, [], [], notes=[_NO_STATUS]
            )
        elif workload.uid not in self._explained:
            yield self._explain(workload.kind, self._look.track_alone(workload))

    def _explain(
        self,
        kind: str,
        tracker: Tracker,
        notes: Sequence[str] = (),
        *,
        published: bool = False,
        first_pod: str = "",
    ) -> Explanation:
        own = {uid: self._dossiers[uid] for uid in tracker.links}
        report = explain(kind, tracker, self._look, own, published=published, first_pod=first_pod)
        report.uncovered = uncovered(tracker, self._live) if published else []
        events = self._events.get(tracker.target.uid, []) * published
        report.timeline = timeline(tracker.target, events, own.values())
        self._explained.update(tracker.links)
        return replace(report, notes=[*report.notes, *filter(None, notes), self._caveat()])

    def _caveat(self) -> str:
        if not self._saved.taken:
            return "One snapshot, with no timestamps. It cannot show how long a fault has lasted."
        return (
            f"One snapshot, judged at its newest timestamp ({format_time(self._saved.taken)}). It "
            "cannot show what changed before it, or how long a fault has lasted since."
        )


def _names(given: KindRef, kind: KindRef) -> bool:
    """Offline there is no discovery, so a plural is recognised by its ending."""
    spellings = (kind.name.lower(), guess_resource(kind).plural)
    same = given.name in spellings or rule_for(given).kind.key == kind.key
    return same and given.may_be_in(kind.group or "")
