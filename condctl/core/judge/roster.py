"""Notices a workload of a Helm release that has gone, and tells that from an upgrade."""

import zlib

from condctl.core.judge.link import Link
from condctl.core.judge.tracker import Tracker
from condctl.core.judge.whole import Roster
from condctl.core.kinds.related import Purpose, Related
from condctl.core.model.text import parse_time

# Helm deletes what a release no longer has within moments of changing the rest.
_SAME_UPGRADE = 15.0
# Helm's own times are cut to the second, and come from another clock.
_SKEW = 2.0
_CHART = "helm.sh/chart"


def follow_roster(tracker: Tracker, wall: float) -> list[str]:
    """The labels of the workloads that have vanished without an upgrade."""
    whole = tracker.more()
    members = {
        tracker.label(link.workload): link
        for link in tracker.links.values()
        if link.query.entry.helm_release and not (link.optional or link.query.entry.pool)
    }
    present = {label: link.kind.tally(link.memory).template for label, link in members.items()}
    texts = {str(tracker.target.generation * tracker.has_subresource)}
    texts |= {link.workload.labels.get(_CHART, "") for link in members.values()} - {""}
    marks = {zlib.crc32(text.encode()) for text in texts}
    before = whole.roster or Roster(present, marks=tuple(marks))
    vanished = dict.fromkeys(before.present, wall) | before.vanished
    vanished = {label: at for label, at in vanished.items() if label not in present}
    if (since := vanished.get(unnamed := unnamed_member(tracker))) is not None:
        # Any workload that has been made since may be the one that was missing.
        made = (parse_time(link.workload.created) or 0.0 for link in tracker.links.values())
        if any(at >= since for at in made):
            del vanished[unnamed]
    upgraded_at = before.upgraded_at
    if before.marks and not marks <= set(before.marks):
        vanished, upgraded_at = {}, wall
    elif any(_is_changed(label, members, present, before) for label in present):
        upgraded_at = wall
    releases = whole.found(Purpose.RELEASE)
    vanished = {
        label: at
        for label, at in vanished.items()
        if abs(at - upgraded_at) > _SAME_UPGRADE and not any(_upgrades(r, at) for r in releases)
    }
    # A mark stays while its workload is away, so that its return is no upgrade.
    kept = marks | set(before.marks) if vanished else marks
    after = Roster(present, vanished, tuple(sorted(kept)), upgraded_at)
    tracker.changed |= after != whole.roster
    # Helm's records are read only while there is something for them to explain.
    whole.leads_on |= bool(vanished) != bool(before.vanished)
    whole.roster = after
    return sorted(vanished)


def unnamed_member(tracker: Tracker) -> str:
    """The label for a workload that vanished before a start with no record of its name."""
    required = (q for q in tracker.queries if q.release and not (q.entry.optional or q.entry.pool))
    return next((query.label(tracker.target.namespace) for query in required), "")


def _is_changed(
    label: str, members: dict[str, Link], present: dict[str, int], before: Roster
) -> bool:
    """A new template, or a workload that is new since the install, suggests an upgrade."""
    if label in before.present or label in before.vanished or not before.marks:
        return before.present.get(label, present[label]) != present[label]
    made = {name: parse_time(link.workload.created) or 0.0 for name, link in members.items()}
    return made[label] > min(made.values()) + _SAME_UPGRADE


def _upgrades(release: Related, vanished_at: float) -> bool:
    """Whether this record of Helm's shows an operation that was under way then, or came later."""
    status, modified = release.labels.get("status", ""), release.labels.get("modifiedAt", "")
    if status in ("pending-upgrade", "pending-rollback"):
        return True
    later = modified.isdecimal() and len(modified) < 19 and int(modified) >= vanished_at - _SKEW
    return later and release.labels.get("version") != "1"
