"""What a workload's pods come to in a message: Kubernetes' own words, and then the particulars."""

import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Sequence

from condctl.core.model.pod_events import BECAUSE
from condctl.core.model.pod_faults import EXITED
from condctl.core.model.pods import Pod, stranded, unready

_MOST = 3
# A replacement is made within this time of the eviction that it makes up for.
_REPLACED_WITHIN = 60.0
_CODE = re.compile(rf"(?<= {EXITED} )-?[0-9]+")
_REASON = re.compile(rf"{BECAUSE}its \w+ probe failed")


def commonest_words(pods: Sequence[Pod]) -> str:
    return ", ".join(_commonest(cause for pod in unready(pods) for cause in pod.causes))


def particulars(pods: Sequence[Pod]) -> list[str]:
    waiting = unready(pods)
    # Pods that exit with different codes have one fault between them.
    alike = {_CODE.sub("", fault): fault for pod in reversed(waiting) for fault in pod.faults}
    common = _commonest(_CODE.sub("", fault) for pod in waiting for fault in pod.faults)
    return [*_dead_nodes(pods), *(alike[fault] for fault in common), *_evictions(pods, waiting)]


def with_particulars(words: str, found: Sequence[str]) -> str:
    text = ", ".join(found)
    return f"{words} ({text})" if words and text else words or text


def steady(before: str, now: str) -> str:
    """Keep a text whose only news is another exit code, or that an Event has expired."""
    if not now:
        return before
    old, new = _CODE.sub("", before), _CODE.sub("", now)
    return before if new in (old, _REASON.sub("", old)) else now


def _commonest(items: Iterable[str]) -> list[str]:
    counts = Counter(items)
    return sorted(sorted(counts, key=lambda item: (-counts[item], item))[:_MOST])


def _dead_nodes(pods: Sequence[Pod]) -> list[str]:
    nodes = sorted({pod.node for pod in [*unready(pods), *stranded(pods)] if pod.on_dead_node})
    more = f" and {len(nodes) - _MOST} more" if len(nodes) > _MOST else ""
    if len(nodes) == 1:
        return [f"node {nodes[0]} is down"]
    return [f"nodes {', '.join(nodes[:_MOST])}{more} are down"] if nodes else []


def _evictions(pods: Sequence[Pod], waiting: Sequence[Pod]) -> list[str]:
    """An evicted pod can linger for days, so it counts only while its replacement is unready."""
    evicted = [pod for pod in pods if pod.gone and pod.faults and not pod.on_dead_node]
    made = sorted(pod.created for pod in waiting)
    replaced = (
        pod
        for pod in evicted
        if (at := bisect_left(made, pod.since - _REPLACED_WITHIN)) < len(made)
        and made[at] <= pod.since + _REPLACED_WITHIN
    )
    return _commonest(fault for pod in replaced for fault in pod.faults)[:1]
