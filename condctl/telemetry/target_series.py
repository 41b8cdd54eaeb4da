"""The series of each target.

They are made for each scrape from the live objects, and so go when their target does.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from msgspec import Struct
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from condctl.core.model import names
from condctl.core.model.conditions import Condition
from condctl.core.model.errors import InputError
from condctl.core.model.targets import Target
from condctl.core.model.text import parse_time

_TARGET, _CONDITION = ("kind", "namespace", "name"), ("condition", "status", "reason")


class Shown(Struct, frozen=True, gc=False):
    """One target under one rule. Nothing in it changes, so another thread may read it."""

    kind: str
    target: Target
    published: Sequence[Condition] = ()
    # These are decided, but the object does not show them.
    unpublished: Sequence[Condition] = ()
    stale: bool = False
    versions: Mapping[str, str] = {}


# The value of each of a target's series, by the labels that follow the target's own.
Series = dict[tuple[str, ...], float]


def label_names(keys: Iterable[str]) -> dict[str, str]:
    """The name in a metric for each key of a Kubernetes label."""
    found: dict[str, str] = {}
    for key in dict.fromkeys(map(names.check_label_key, keys)):
        name = "label_" + re.sub(r"[^A-Za-z0-9]", "_", key)
        if name in found:
            raise InputError(f"{found[name]} and {key} would both be {name}")
        found[name] = key
    return found


class TargetCollector(Collector):
    def __init__(
        self, targets: Sequence[Shown], labels: Mapping[str, str], *, complete: bool
    ) -> None:
        """`labels` is what `label_names` gave."""
        self._targets, self._labels, self._complete = targets, labels, complete

    def collect(self) -> Iterator[Metric]:
        yield self._family(
            "condctl_condition",
            "A published condition.",
            _CONDITION,
            lambda shown: _conditions(shown.published),
        )
        yield self._family(
            "condctl_condition_last_transition_timestamp_seconds",
            "When a condition's status last changed.",
            ["condition"],
            lambda shown: {(c.type,): parse_time(c.since) or 0 for c in shown.published},
        )
        yield self._family(
            "condctl_condition_unpublished",
            "A condition that is decided but cannot be written.",
            _CONDITION,
            lambda shown: _conditions(shown.unpublished),
        )
        yield self._family(
            "condctl_target_stale",
            "A target that is not kept current.",
            [],
            lambda shown: {(): 1} if shown.stale else {},
        )
        yield self._family(
            "condctl_target_muted",
            "A target that asks for no alert.",
            [],
            lambda shown: {(): 1} if shown.target.muted else {},
        )
        yield self._family(
            "condctl_workload_version_info",
            "The version that a workload has rolled out.",
            ["workload", "version"],
            lambda shown: {
                (name, version): 1 for name, version in shown.versions.items() if version
            },
        )
        if keys := self._labels.values():
            yield self._family(
                "condctl_target_labels",
                "The labels that --metric-labels names.",
                self._labels,
                lambda shown: {tuple(shown.target.labels.get(key, "") for key in keys): 1},
            )
        text = "1 if every selected target has its series in this scrape."
        yield GaugeMetricFamily("condctl_targets_complete", text, self._complete)

    def _family(
        self, name: str, text: str, labels: Iterable[str], series_of: Callable[[Shown], Series]
    ) -> Metric:
        # Two rules can show one target, and Prometheus refuses a series that is given twice.
        series = {
            (shown.kind, shown.target.namespace, shown.target.name, *own): value
            for shown in self._targets
            for own, value in series_of(shown).items()
        }
        family = GaugeMetricFamily(name, text, labels=[*_TARGET, *labels])
        for values, value in series.items():
            family.add_metric(values, value)
        return family


def _conditions(conditions: Sequence[Condition]) -> Series:
    return {(c.type, c.status, c.reason): 1 for c in conditions}
