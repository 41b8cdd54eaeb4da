"""Tells people what was written, and what stands in the way: log lines, counters and Events."""

from collections.abc import Mapping, Sequence
from typing import Protocol

from msgspec import Struct

from condctl.config.rules import Destination
from condctl.controller.served import KeptTarget
from condctl.kube.events import EventRecorder
from condctl.model.conditions import KSTATUS_TYPES, Condition
from condctl.model.managed_fields import MANAGER
from condctl.model.text import printable
from condctl.telemetry.logs import log
from condctl.telemetry.metrics import Metrics


class Changed(Struct, frozen=True):
    """A condition has a new status, or a new reason."""

    old: Condition | None
    new: Condition

    @property
    def is_transition(self) -> bool:
        return self.old is None or self.old.status != self.new.status


class Repaired(Struct, frozen=True):
    rival: str
    # This rival has been named for this target before.
    again: bool

    @property
    def remedy(self) -> str:
        if self.rival == MANAGER:
            return "another condctl has another config; stop one, or let both share a Lease"
        return (
            "have it keep the conditions that it does not own, or set conditions.prefix if it "
            "uses the same types"
        )


class Clashed(Struct, frozen=True):
    condition: str

    @property
    def remedy(self) -> str:
        return (
            f"Two rules would own {self.condition}; narrow one, or give it another "
            "conditions.prefix"
        )


class Superseded(Struct, frozen=True):
    """Another instance keeps the same conditions, and this one leaves them to it."""

    by: str
    because: str


class Complained(Struct, frozen=True):
    """An expression cannot be evaluated."""

    cause: str


class Ceded(Struct, frozen=True):
    """Another writer keeps a type of condition, on all objects of this kind."""

    condition: str
    manager: str

    @property
    def remedy(self) -> str:
        return "add it to conditions.omit, or name the manager in write.adoptFrom to take it over"


class Removed(Struct, frozen=True):
    """A member of a set has vanished, and nothing suggests that it is missed."""

    workload: str


News = Changed | Repaired | Clashed | Superseded | Complained | Ceded | Removed


class Sink(Protocol):
    def take(self, tracked: KeptTarget, news: News) -> None: ...


class Recorder:
    def __init__(self, sinks: Sequence[Sink]) -> None:
        self._sinks = sinks

    def record(self, tracked: KeptTarget, news: News) -> None:
        if isinstance(news, Clashed) and not tracked.first_warning_of(news.remedy):
            return
        if isinstance(news, Complained) and not tracked.first_warning_of(news.cause):
            return
        for sink in self._sinks:
            sink.take(tracked, news)

    def record_changes(
        self,
        tracked: KeptTarget,
        before: Mapping[str, Condition],
        after: Sequence[Condition],
    ) -> None:
        for new in after:
            old = before.get(new.type)
            if old is None or old.status != new.status or old.reason not in (new.reason, ""):
                self.record(tracked, Changed(old, new))


class LogSink:
    def __init__(self, *, dry_run: bool) -> None:
        self._marks = {"dry_run": True} if dry_run else {}

    def take(self, tracked: KeptTarget, news: News) -> None:
        match news:
            case Changed(old, new):
                log.info(
                    "condition changed" if news.is_transition else "reason changed",
                    condition=new.type,
                    previous=old and (old.status if news.is_transition else old.reason),
                    status=new.status,
                    reason=new.reason,
                    message=new.message,
                    **self._marks,
                )
            case Repaired(rival, again=False):
                log.warning(
                    "restored conditions that another writer changed",
                    manager=rival,
                    remedy=news.remedy,
                )
            case Clashed():
                log.error(
                    "two rules select one object; writing for neither",
                    remedy=news.remedy,
                )
            case Superseded(by, because):
                log.warning("leaving a target to another condctl", to=by, because=because)
            case Complained(cause):
                log.warning("cannot evaluate an expression", error=cause)
            case Ceded(condition, manager):
                said = {"condition": condition, "manager": manager, "remedy": news.remedy}
                log.warning("leaving a condition to another writer", **said)
            case Removed(workload):
                log.info("a workload was removed", workload=workload)


class MetricSink:
    def __init__(self, metrics: Metrics) -> None:
        self._metrics = metrics

    def take(self, tracked: KeptTarget, news: News) -> None:
        match news:
            # A first value is no change, and a thousand new targets must not look like flapping.
            case Changed(old, new) if old and news.is_transition:
                self._metrics.transitions.labels(tracked.resource.kind, new.type, new.status).inc()
            case Repaired():
                self._metrics.repairs.labels(tracked.resource.kind).inc()


class EventSink:
    def __init__(self, recorder: EventRecorder) -> None:
        self._recorder = recorder

    def take(self, tracked: KeptTarget, news: News) -> None:
        if tracked.rule.to is Destination.METRICS:
            return
        warning = True
        match news:
            # The kstatus conditions only restate the other three.
            case Changed(_, new) if news.is_transition and new.type not in KSTATUS_TYPES:
                reason, message = new.reason, f"{new.type} is {new.status}: {new.message}"
                warning = new.is_bad
            case Repaired(rival, again=False):
                reason = "ConditionsOverwritten"
                message = (
                    f"Field manager {rival!r} erased or overwrote condctl's conditions; "
                    f"{news.remedy}"
                )
            case Clashed():
                reason, message = "ConflictingRules", news.remedy
            case Superseded(by, because):
                # This is how an upgrade goes, so it is no warning.
                reason, warning = "ReporterChanged", False
                message = (
                    f"Two instances of condctl keep these conditions; {by} writes, as {because}"
                )
            case Complained(cause):
                reason, message = "ExpressionFailed", cause
            case Ceded(condition, manager):
                reason, warning = "ConditionLeft", False
                message = f"Field manager {manager!r} keeps {condition}; {news.remedy}"
            case Removed(workload):
                reason, warning = "WorkloadRemoved", False
                message = f"{printable(workload)} is gone, and no Service misses it"
            case _:
                return
        self._recorder.record(tracked.resource, tracked.target, reason, message, warning=warning)
