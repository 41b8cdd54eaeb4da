"""The versions that a target's workloads have finished rolling out."""

from collections import defaultdict

from condctl.core.judge.tracker import Tracker


def versions_of(tracker: Tracker) -> dict[str, str]:
    """By name. A version is empty where it is not known, or where namesakes do not agree."""
    found = defaultdict(set)
    for link in tracker.links.values() if tracker.begun else ():
        entry = link.query.entry
        # A pool's members come and go, so only a name for the pool as a whole is of use.
        if name := entry.version_name or ("" if entry.pool else link.workload.name):
            tally = link.kind.tally(link.memory)
            if not (entry.pool and (tally.installing or not tally.desired)):
                found[name].add(tally.version)
    return {name: all_.pop() if len(all_) == 1 else "" for name, all_ in sorted(found.items())}
