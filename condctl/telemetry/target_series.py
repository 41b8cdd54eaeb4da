"""The series of each target.

They are written straight from the live objects. They need no memory between two scrapes, and go
when their target does.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import islice

from msgspec import Struct

from condctl.core.model import names
from condctl.core.model.conditions import Condition
from condctl.core.model.errors import InputError
from condctl.core.model.targets import Target
from condctl.core.model.text import parse_time

# About a millisecond of work, after which a scrape lets the controller run.
_TARGETS_PER_CHUNK = 100


class Shown(Struct, gc=False):
    kind: str
    target: Target
    published: Sequence[Condition] = ()
    # These are decided, but the object does not show them.
    unpublished: Sequence[Condition] = ()
    stale: bool = False
    versions: Mapping[str, str] = {}


# The labels that follow the target's own, and the value, of each of a target's series.
Samples = Callable[[Shown], Iterable[tuple[str, str]]]


def label_names(keys: Iterable[str]) -> dict[str, str]:
    """The name in a metric for each key of a Kubernetes label."""
    found: dict[str, str] = {}
    for key in dict.fromkeys(map(names.check_label_key, keys)):
        name = "label_" + re.sub(r"[^A-Za-z0-9]", "_", key)
        if name in found:
            raise InputError(f"{found[name]} and {key} would both be {name}")
        found[name] = key
    return found


def expose(targets: Iterable[Shown], labels: Mapping[str, str]) -> Iterator[bytes]:
    """The text format, in chunks. `labels` is what `label_names` gave."""

    def chosen_labels(shown: Shown) -> Iterator[tuple[str, str]]:
        own = shown.target.labels
        yield "".join(f',{n}="{_escape(own.get(key, ""))}"' for n, key in labels.items()), "1"

    families: list[tuple[str, str, Samples]] = [
        ("condition", "A published condition.", lambda shown: _conditions(shown.published)),
        (
            "condition_last_transition_timestamp_seconds",
            "When a condition's status last changed.",
            _transitions,
        ),
        (
            "condition_unpublished",
            "A condition that is decided but cannot be written.",
            lambda shown: _conditions(shown.unpublished),
        ),
        ("target_stale", "A target that is not kept current.", lambda s: [("", "1")] * s.stale),
        (
            "target_muted",
            "A target that asks for no alert.",
            lambda s: [("", "1")] * s.target.muted,
        ),
        ("workload_version_info", "The version that a workload has rolled out.", _versions),
    ]
    if labels:
        families.append(("target_labels", "The labels that --metric-labels names.", chosen_labels))
    seen: list[Shown] = []
    for suffix, text, samples in families:
        name = f"condctl_{suffix}"
        yield f"# HELP {name} {text}\n# TYPE {name} gauge\n".encode()
        # Each family must be in one piece, and all must show a target as of one moment.
        first, remaining = not seen, iter(seen or targets)
        while chunk := list(islice(remaining, _TARGETS_PER_CHUNK)):
            if first:
                seen += chunk
            yield "".join(line for shown in chunk for line in _lines(name, shown, samples)).encode()


def _lines(metric: str, shown: Shown, samples: Samples) -> Iterator[str]:
    start = ""
    for labels, value in samples(shown):
        if not start:
            kind, namespace, name = map(
                _escape, (shown.kind, shown.target.namespace, shown.target.name)
            )
            start = f'{metric}{{kind="{kind}",namespace="{namespace}",name="{name}"'
        yield f"{start}{labels}}} {value}\n"


def _conditions(conditions: Sequence[Condition]) -> Iterator[tuple[str, str]]:
    for c in conditions:
        yield f',condition="{c.type}",status="{c.status}",reason="{c.reason}"', "1"


def _transitions(shown: Shown) -> Iterator[tuple[str, str]]:
    for c in shown.published:
        yield f',condition="{c.type}"', f"{parse_time(c.since) or 0:.0f}"


def _versions(shown: Shown) -> Iterator[tuple[str, str]]:
    for name, version in shown.versions.items():
        if version:
            yield f',workload="{_escape(name)}",version="{_escape(version)}"', "1"


def _escape(text: str) -> str:
    return text.replace("\\", r"\\").replace('"', r"\"").replace("\n", r"\n")
