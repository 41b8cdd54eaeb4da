"""The members of a target's sets, and whether one that vanishes was removed or is missing.

A name says what must exist. An owner, a selector and a Helm release say only what does.
"""

import zlib
from collections.abc import Sequence
from enum import Enum, auto

from condctl.conditions.state import Evidence, Link, Member, Result, Roster, State
from condctl.conditions.tracker import Tracker
from condctl.model.conditions import Label
from condctl.model.text import parse_time
from condctl.model.workloads import label_sums
from condctl.selection.queries import Query, backend_query, release_queries, service_query
from condctl.workloads.related import Related

# What an upgrade no longer has is deleted within this time of the rest of it.
_SAME_UPGRADE = 15.0
# The signs of a removal come by other watches, and Helm deletes a Service after its workload.
_GRACE = 2.0
# Helm writes nothing while its hooks run. One that is killed leaves its record pending for good.
_LONGEST_UPGRADE = 600.0
_CHART = "helm.sh/chart"


class _Fate(Enum):
    UPGRADED = auto()
    REMOVED = auto()
    MISSING = auto()
    # Its pods still serve, as the garbage collector has yet to take them.
    UNDECIDED = auto()


def follow_roster(tracker: Tracker, evidence: Evidence, result: Result) -> list[Label]:
    """It returns the members that are missing."""
    state = result.state
    links = [link for link in state.workloads.values() if _is_member(link)]
    state.inquiries = ()
    # A set's only member needs no record: without it, its entry finds nothing.
    if state.roster is None and len(links) < 2:
        return []
    wall, marks = evidence.moment(None).wall, _marks(tracker, state, links)
    before = state.roster or Roster(marks=tuple(marks))
    by_key = {roster_key(tracker.label(link.workload)): link for link in links}
    members = before.members | {
        key: _member(x, before.members.get(key)) for key, x in by_key.items()
    }
    here = present_keys(tracker, state)
    vanished = dict(before.vanished)
    if not any(map(evidence.is_unreadable, tracker.queries)):
        vanished = dict.fromkeys(members, wall) | vanished
    # Any workload that has been made since may be the one whose name is not known.
    since = vanished.get(unnamed := unnamed_member(tracker)) if vanished else None
    if since and any((parse_time(link.workload.created) or 0.0) >= since for link in links):
        here.add(unnamed)
    upgraded_at = wall if before.marks and not marks <= set(before.marks) else before.upgraded_at
    acted_at = max(upgraded_at, state.spec_change.since if state.spec_change else 0.0)
    missing, gone = [], set()
    vanished = {key: at for key, at in vanished.items() if key not in here}
    absent = map(members.get, vanished)
    doomed = [frozenset(m.pod_labels) for m in absent if isinstance(m, Member) and m.pod_labels]
    for key, at in sorted(vanished.items()):
        if at <= upgraded_at or abs(at - min(acted_at, wall)) <= _SAME_UPGRADE:
            gone.add(key)
        elif wall < at + _GRACE:
            result.wait = min(result.wait, at + _GRACE - wall)
        else:
            fate = _fate(tracker, evidence, state, key, members.get(key), at, doomed)
            if fate is _Fate.MISSING:
                missing.append(roster_label(key))
            elif fate is not _Fate.UNDECIDED:
                gone.add(key)
                state.removed += (key,) if fate is _Fate.REMOVED else ()
    members = {key: member for key, member in members.items() if key not in gone}
    vanished = {key: at for key, at in vanished.items() if key not in gone}
    # A mark stays while its workload is away, so that its return is no upgrade.
    kept = marks | set(before.marks) if vanished else marks
    is_needed = vanished or len(members) > 1
    state.roster = (
        Roster(members, vanished, tuple(sorted(kept)), upgraded_at) if is_needed else None
    )
    state.inquiries = tuple(dict.fromkeys(state.inquiries)) if vanished else ()
    return missing


def present_keys(tracker: Tracker, state: State) -> set[str]:
    links = (*state.workloads.values(), *tracker.undecodable.values())
    return {roster_key(tracker.label(link.workload)) for link in links}


def roster_key(label: Label) -> str:
    """Checkpoints store this."""
    return f"{label.kind} {label.name}"


def roster_label(key: str) -> Label:
    kind, _, name = key.partition(" ")
    return Label(kind, name)


def first_set(tracker: Tracker) -> Query | None:
    sets = [query for query in tracker.queries if query.entry.is_set and not query.entry.optional]
    return min(sets, key=lambda query: not query.release, default=None)


def unnamed_member(tracker: Tracker) -> str:
    """The key of a workload that vanished before a start with no record of its name."""
    query = first_set(tracker)
    return roster_key(query.label(tracker.target.namespace)) if query else ""


def _is_member(link: Link) -> bool:
    return not link.optional and all(query.entry.is_set for query in link.matched)


def has_no_say(tracker: Tracker, state: State, link: Link) -> bool:
    """Whether nothing that has served is down, although this workload has no pod."""
    tally = link.kind.tally(link.memory)
    if tally.has_no_nodes:
        return True
    known = (
        state.roster.members.get(roster_key(tracker.label(link.workload))) if state.roster else None
    )
    if tally.has_served or (isinstance(known, Member) and known.has_served) or not _is_member(link):
        return False
    # In a first install, the target is not available until all that wants pods has some.
    return state.was_available or (tally.has_served is False and not tally.desired)


def _member(link: Link, before: Member | int | None) -> Member:
    workload = link.workload
    elsewhere = workload.release_namespace != workload.namespace
    has_served = link.kind.tally(link.memory).has_served or (
        isinstance(before, Member) and before.has_served
    )
    home = workload.release_namespace if elsewhere else ""
    return Member(workload.pod_labels, workload.release, home, has_served)


def _marks(tracker: Tracker, state: State, links: Sequence[Link]) -> set[int]:
    texts = {str(tracker.target.generation * tracker.has_subresource)}
    texts |= {link.workload.labels.get(_CHART, "") for link in links} - {""}
    marks = {zlib.crc32(text.encode()) for text in texts}
    marks |= {link.kind.tally(link.memory).template for link in state.operators}
    return marks


def _fate(
    tracker: Tracker,
    evidence: Evidence,
    state: State,
    key: str,
    known: Member | int | None,
    at: float,
    doomed: Sequence[frozenset[int]],
) -> _Fate:
    """What it goes by joins the inquiries. Until that is read, a member is missing.

    `doomed` has the pod labels of each member that has vanished.
    """

    def has_asked(*queries: Query) -> bool:
        state.inquiries += queries
        return all(query in tracker.all_queries for query in queries)

    def answer(query: Query) -> list[Related]:
        return list(filter(query.matches, tracker.helpers.values()))

    def is_left_over(pod: Related) -> bool:
        labels = label_sums(pod.labels)
        return bool(pod.owners) and any(template.issubset(labels) for template in doomed)

    if (entry := first_set(tracker)) is None:
        return _Fate.UPGRADED
    member = known if isinstance(known, Member) else Member(release=entry.release)
    home = tracker.target.namespace or entry.namespace
    namespace = (roster_label(key).name.rpartition("/")[0] if known else "") or home
    if member.release:
        queries = release_queries(member.release_namespace or namespace, member.release)
        if not has_asked(*queries):
            return _Fate.MISSING
        if records := [r for query in queries if evidence.is_synced(query) for r in answer(query)]:
            return _Fate.UPGRADED if _has_moved(records, at) else _Fate.MISSING
    services = service_query(namespace, member.pod_labels)
    if not (has_asked(services) and evidence.is_synced(services)):
        return _Fate.MISSING
    others = [link.workload for link in state.workloads.values()]
    fate = _Fate.REMOVED
    for service in answer(services):
        wanted = set(service.pod_labels)
        is_served = any(w.namespace == namespace and wanted.issubset(w.pod_labels) for w in others)
        if wanted and not is_served:
            pods = backend_query(service)
            if not (has_asked(pods) and answer(pods)):
                return _Fate.MISSING
            if all(map(is_left_over, answer(pods))):
                fate = _Fate.UNDECIDED
    return fate


def _has_moved(records: Sequence[Related], vanished_at: float) -> bool:
    """Whether Helm was making its latest revision at that time, or has made it since."""
    latest = max(records, key=lambda record: record.revision)
    is_pending = latest.labels.get("status", "").startswith("pending-")
    earliest = vanished_at - (_LONGEST_UPGRADE if is_pending else _SAME_UPGRADE)
    return latest.revision > 1 and (parse_time(latest.written) or 0.0) >= earliest
