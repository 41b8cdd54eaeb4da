"""Every metric that condctl exposes."""

import platform
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    ProcessCollector,
    disable_created_metrics,
    generate_latest,
)

from condctl.core.model.conditions import Condition
from condctl.core.model.text import parse_time
from condctl.version import __version__

# kind, namespace, name, and the conditions published there.
Published = tuple[str, str, str, Sequence[Condition]]
# About a millisecond of work, after which a scrape lets the controller run.
_TARGETS_PER_CHUNK = 100


class Metrics:
    def __init__(self) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self._registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)

        def counter(name: str, text: str, *labels: str) -> Counter:
            return Counter(name, text, labels, registry=registry)

        def gauge(name: str, text: str, *labels: str) -> Gauge:
            return Gauge(name, text, labels, registry=registry)

        self.transitions = counter(
            "condctl_condition_transitions_total",
            "Changes of a condition's status.",
            *("kind", "condition", "status"),
        )
        self.writes = counter("condctl_status_writes_total", "Attempted status writes.", "result")
        self.repairs = counter(
            "condctl_status_repairs_total", "Conditions restored after another writer.", "kind"
        )
        self.watch_restarts = counter(
            "condctl_watch_restarts_total", "Watches opened again.", "resource", "reason"
        )
        self.last_contact = gauge(
            "condctl_watch_last_contact_timestamp_seconds",
            "When the stalest watch of a resource was last known to be current.",
            "resource",
        )
        self.requests = counter(
            "rest_client_requests_total", "Requests to the API server.", "code", "method", "host"
        )
        self.queue_depth = gauge("workqueue_depth", "Targets waiting their turn.", "name")
        self.leader = gauge("leader_election_master_status", "1 while this replica leads.", "name")
        self.reconcile_duration = Histogram(
            "condctl_reconcile_duration_seconds",
            "Time to decide and write one target.",
            buckets=(0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10),
            registry=registry,
        )
        self.rollout_duration = Histogram(
            "condctl_rollout_duration_seconds",
            "Time from a template change to the end of its rollout.",
            buckets=(5, 15, 30, 60, 120, 300, 600, 1800, 3600),
            registry=registry,
        )
        self.checkpoint_bytes = counter(
            "condctl_checkpoint_written_bytes_total", "Bytes of checkpoint written."
        )
        self.checkpoint_problems = counter(
            "condctl_checkpoint_problems_total", "Times the checkpoint was of no use.", "problem"
        )
        self.config_reloads = counter(
            "condctl_config_reloads_total", "Changes of the config file.", "result"
        )
        self.config_is_current = gauge(
            "condctl_config_last_reload_successful", "0 while the config file cannot be used."
        )
        self.config_is_current.set(1)
        build = gauge("condctl_build_info", "The running version.", "version", "python")
        build.labels(__version__, platform.python_version()).set(1)
        # A counter that starts at 1 has no rate, so an alert would miss the first failure.
        for result in ("written", "conflict", "error"):
            self.writes.labels(result)
        for result in ("success", "failure"):
            self.config_reloads.labels(result)

    def expose(self, published: Callable[[], Iterable[Published]]) -> Iterator[bytes]:
        """The text format, in chunks.

        The series of each target are written straight from the live objects. They need no memory
        of their own, and go when their target does.
        """
        yield generate_latest(self._registry)
        for name, text, lines in (
            ("condctl_condition", "A published condition.", _condition_lines),
            (
                "condctl_condition_last_transition_timestamp_seconds",
                "When a condition's status last changed.",
                _transition_lines,
            ),
        ):
            yield f"# HELP {name} {text}\n# TYPE {name} gauge\n".encode()
            targets = iter(published())
            while chunk := list(islice(targets, _TARGETS_PER_CHUNK)):
                yield "".join(line for target in chunk for line in lines(name, target)).encode()


def _identity(metric: str, target: Published) -> str:
    kind, namespace, name = (
        text.replace("\\", r"\\").replace('"', r"\"").replace("\n", r"\n") for text in target[:3]
    )
    return f'{metric}{{kind="{kind}",namespace="{namespace}",name="{name}"'


def _condition_lines(metric: str, target: Published) -> Iterator[str]:
    start = _identity(metric, target)
    for c in target[3]:
        yield f'{start},condition="{c.type}",status="{c.status}",reason="{c.reason}"}} 1\n'


def _transition_lines(metric: str, target: Published) -> Iterator[str]:
    start = _identity(metric, target)
    for c in target[3]:
        yield f'{start},condition="{c.type}"}} {parse_time(c.since) or 0:.0f}\n'
