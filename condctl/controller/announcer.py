"""Tells people what was written, and what stands in the way: log lines, Events and counters."""

from collections.abc import Mapping, Sequence

from condctl.controller.state import TargetState
from condctl.core.model.conditions import KSTATUS_TYPES, Condition
from condctl.kube.events import EventRecorder
from condctl.telemetry.logs import log
from condctl.telemetry.metrics import Metrics


class Announcer:
    def __init__(self, metrics: Metrics, events: EventRecorder | None) -> None:
        """Without a recorder this is a dry run."""
        self._metrics, self._events = metrics, events

    def changes(
        self, state: TargetState, before: Mapping[str, Condition], after: Sequence[Condition]
    ) -> None:
        for new in after:
            old = before.get(new.type)
            transition = old is None or old.status != new.status
            if old and not transition and old.reason in (new.reason, ""):
                continue
            log.info(
                "condition changed" if transition else "reason changed",
                **state.identity(),
                condition=new.type,
                previous=old and (old.status if transition else old.reason),
                status=new.status,
                reason=new.reason,
                message=new.message,
                **({} if self._events else {"dry_run": True}),
            )
            if not transition:
                continue
            # A first value is no change, and a thousand new targets must not look like flapping.
            if old:
                self._metrics.transitions.labels(
                    state.watch.resource.kind, new.type, new.status
                ).inc()
            # The kstatus conditions only restate the other three.
            if new.type not in KSTATUS_TYPES:
                message = f"{new.type} is {new.status}: {new.message}"
                self._event(state, new.reason, message, warning=new.is_bad)

    def repaired(self, state: TargetState, rival: str) -> None:
        self._metrics.repairs.labels(state.watch.resource.kind).inc()
        remedy = (
            "have it keep the conditions that it does not own, or set conditions.prefix if it "
            "uses the same types"
        )
        if rival == "condctl":
            remedy = "run the replicas with --leader-elect and one config"
        if self._is_news(state, f"rival {rival}"):
            log.warning(
                "restored conditions that another writer changed",
                **state.identity(),
                manager=rival,
                remedy=remedy,
            )
            message = f"Field manager {rival!r} erased or overwrote condctl's conditions; {remedy}"
            self._event(state, "ConditionsOverwritten", message, warning=True)

    def clash(self, state: TargetState, condition: str) -> None:
        message = (
            f"Two rules would own {condition}; narrow one, or give it another conditions.prefix"
        )
        if self._is_news(state, message):
            log.error(
                "two rules select one object; writing for neither",
                **state.identity(),
                remedy=message,
            )
            self._event(state, "ConflictingRules", message, warning=True)

    def _is_news(self, state: TargetState, topic: str) -> bool:
        if topic in state.told:
            return False
        state.told = (*state.told[-7:], topic)
        return True

    def _event(self, state: TargetState, reason: str, message: str, *, warning: bool) -> None:
        if self._events:
            self._events.record(
                state.watch.resource, state.target, reason, message, warning=warning
            )
