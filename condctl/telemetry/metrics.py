"""The metrics of condctl itself."""

import platform
from collections.abc import Iterator

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    ProcessCollector,
)
from prometheus_client.core import CounterMetricFamily, Metric
from prometheus_client.registry import Collector

from condctl.telemetry.logs import standard_error
from condctl.version import __version__


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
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
        self.start_failure = gauge(
            "condctl_start_failure", "1 while a sidecar cannot start.", "error"
        )
        self.superseded = gauge(
            "condctl_superseded_targets", "Targets that are left to another instance."
        )
        self.internal_errors = counter(
            "condctl_internal_errors_total", "Unexpected errors in a task or with a target."
        )
        self.skipped_objects = counter(
            "condctl_skipped_objects_total", "Objects that were not read whole.", "resource"
        )
        self.dropped_events = counter(
            "condctl_events_dropped_total", "Events that were not recorded.", "reason"
        )
        registry.register(_DroppedLines())
        build = gauge("condctl_build_info", "The running version.", "version", "python")
        build.labels(__version__, platform.python_version()).set(1)
        # A counter that starts at 1 has no rate, so an alert would miss the first failure.
        for result in ("written", "conflict", "error"):
            self.writes.labels(result)
        for result in ("success", "failure"):
            self.config_reloads.labels(result)
        for reason in ("rate_limit", "error"):
            self.dropped_events.labels(reason)


class _DroppedLines(Collector):
    def collect(self) -> Iterator[Metric]:
        text = "Log lines that nobody read in time."
        yield CounterMetricFamily("condctl_log_lines_dropped", text, standard_error.dropped)
