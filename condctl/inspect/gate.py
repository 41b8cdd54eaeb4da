"""Decides, look after look, whether a deploy is done, has failed, or must be waited for."""

from collections.abc import Hashable, Iterator, Sequence
from typing import Literal

from msgspec import Struct

from condctl.core.judge.result import Assessment
from condctl.core.judge.tracker import Tracker
from condctl.core.kinds.conventions import Health
from condctl.core.model.conditions import TRUE, Reason
from condctl.core.model.pods import SHORTEST_PROOF, Pod
from condctl.core.select.queries import Query
from condctl.inspect.census import Census, Examined

Outcome = Literal["failed", "waiting", "done"]
# A fault must be there for this long. Just after a fix, a controller still reports the old one.
_CONFIRMED_AFTER = 2.0
# A pod that has crashed must outlive its last run twice over, but need not run longer than this.
_LONGEST_PROOF = 120.0
# An autoscaler may yet bring a node, so these are left to the deadline.
_NO_FAILURE = {"Unschedulable", "SchedulingGated", "SchedulerError"}


class Progress(Struct, frozen=True):
    label: str
    outcome: Outcome
    text: str


class Gate:
    def __init__(self, fail_after: float, stable_for: float) -> None:
        self.fail_after, self.stable_for = fail_after, stable_for
        self._now = 0.0
        # Since when each thing has been so, at the last look and at this one.
        self._before: dict[Hashable, float] = {}
        self._since: dict[Hashable, float] = {}
        # Whether each workload had already lost pods when its new template was first seen.
        self._is_repair: dict[str, bool] = {}

    def begin_look(self, now: float) -> None:
        self._now, self._before, self._since = now, self._since, {}

    def lasted(self, what: Hashable) -> float:
        """For how long this has been so at every look."""
        self._since[what] = self._before.get(what, self._now)
        return self._now - self._since[what]

    def of_target(self, label: str, tracker: Tracker, census: Census) -> list[Progress]:
        assessment, examined = census.examine(tracker)
        target, degraded = tracker.target, assessment.conditions[2]
        if degraded.reason in (Reason.INVALID_SPEC, Reason.NO_WORKLOADS, Reason.DELETING):
            return [Progress(label, "failed", f"{degraded.reason}: {degraded.message}")]
        if degraded.reason == Reason.SUSPENDED:
            return [Progress(label, "done", "is suspended")]
        found = [self.of_workload(one, census.look.at.wall) for one in examined]
        found += self._of_the_rest(tracker, assessment)
        # Without the subresource each status write raises the generation, so it always lags.
        acted_on = target.acted_on if tracker.has_subresource else None
        if acted_on is not None and acted_on < target.generation:
            gave_up = (degraded.status, degraded.reason) == (TRUE, Reason.SPEC_NOT_OBSERVED)
            text = f"has generation {target.generation}, which its operator has not seen"
            # Until it has, the workloads are those of the generation before, well or not.
            return [Progress(label, "failed" if gave_up else "waiting", text)]
        silent = acted_on is None and not tracker.rule.reads_spec
        if (
            silent
            and self.lasted((target.uid, target.generation * tracker.has_subresource))
            < self.stable_for
        ):
            text = "has no observedGeneration, so its operator gets time to act"
            return [Progress(label, "waiting", text)]
        return found or [Progress(label, "waiting", "has no workload yet")]

    def _of_the_rest(self, tracker: Tracker, assessment: Assessment) -> Iterator[Progress]:
        """Entries that find nothing, pools, needs, and the operator's own conditions."""
        uid = tracker.target.uid
        for query, judgement in assessment.judgements.items():
            if not isinstance(query, Query):
                continue
            verdicts = (judgement.degraded, judgement.available, judgement.progressing)
            bad = [
                v for v in verdicts if v.reason not in (Reason.AS_EXPECTED, Reason.SCALED_TO_ZERO)
            ]
            # A pool that is merely short of ready pods is judged by its members.
            timed = not query.entry.pool or judgement.progressing.reason is not Reason.AS_EXPECTED
            overdue = (
                bad
                and timed
                and self.lasted((uid, judgement.label)) >= query.entry.policy.degraded_after
            )
            outcome: Outcome = (
                "failed" if overdue or judgement.degraded.holds else "waiting" if bad else "done"
            )
            text = (bad or [judgement.available])[0].message.removeprefix(f"{judgement.label} ")
            yield Progress(judgement.label, outcome, text)
        for concern in assessment.concerns:
            verdict = concern.verdict
            has_failed = verdict.reason in (Reason.DEPENDENCY_FAILED, Reason.UNREADABLE)
            overdue = has_failed and self.lasted((uid, verdict.message)) >= self.fail_after
            subject, _, text = verdict.message.partition(" ")
            yield Progress(subject, "failed" if overdue or concern.is_overdue else "waiting", text)
        for need in assessment.needs:
            if need.state == Health.CURRENT:
                yield Progress("Dependency", "done", f"{need.name} is current")

    def of_workload(self, one: Examined, wall: float) -> Progress:
        workload, judgement, details = one.workload, one.judgement, one.details
        label, uid = judgement.label, workload.uid
        if workload.unobserved_since is not None:
            return Progress(label, "waiting", "has a spec that its controller has not seen")
        serves = judgement.available.holds or judgement.available.reason is Reason.SCALED_TO_ZERO
        whole = bool(details.complete and serves)
        if whole and self._is_steady(one, wall):
            at_zero = judgement.available.reason is Reason.SCALED_TO_ZERO
            text = "is scaled to zero" if at_zero else "is rolled out and available"
            return Progress(label, "done", text)
        failing = any(
            set(p.causes) - _NO_FAILURE for p in details.new_pods if not (p.ready or p.gone)
        )
        lost = judgement.degraded.reason is Reason.REPLICAS_UNAVAILABLE
        is_repair = self._is_repair.setdefault(uid, lost and bool(judgement.progressing.holds))
        # A fault that is over stays Degraded for a while, and a repair starts out Degraded.
        excused = (whole and not failing) or (lost and is_repair)
        if (
            judgement.degraded.holds
            and not excused
            and self.lasted((uid, "degraded")) >= _CONFIRMED_AFTER
        ):
            return Progress(label, "failed", judgement.degraded.message.removeprefix(f"{label} "))
        if failing and self.lasted((uid, "failing")) >= self.fail_after:
            return Progress(label, "failed", f"has failing pods: {details.cause}")
        if whole and not failing:
            return Progress(label, "waiting", "is rolled out; waiting for its pods to stay ready")
        moving = judgement.progressing
        text = moving.message.removeprefix(f"{label} ").partition(": ")[0]
        if moving.reason in (Reason.AS_EXPECTED, Reason.SCALING):
            text = f"waits for pods ({details.evidence.partition(';')[0]})"
        return Progress(label, "waiting", f"{text}: {details.cause}" if details.cause else text)

    def _is_steady(self, one: Examined, wall: float) -> bool:
        """A container with no readiness probe is Ready at each start, however soon it crashes."""
        if not one.details.wanted_pods:
            return True
        if not one.pods:
            return self.lasted((one.workload.uid, "whole")) >= self.stable_for
        return sum(self._has_stayed_ready(p, wall) for p in one.pods) >= one.details.wanted_pods

    def _has_stayed_ready(self, pod: Pod, wall: float) -> bool:
        if pod.gone or not pod.ready:
            return False
        since = max(pod.since, pod.ended_at)
        # The node's clock may be ahead, so the time that this process has watched counts too.
        ready_for = max(wall - since, self.lasted((pod.uid, since)))
        proof = max(self.stable_for, min(2 * pod.ran_for, _LONGEST_PROOF))
        return ready_for >= max(proof, SHORTEST_PROOF * bool(pod.ended_at))


def outcome_of(progress: Sequence[Progress]) -> Outcome:
    outcomes = {one.outcome for one in progress}
    return "failed" if "failed" in outcomes else "done" if outcomes == {"done"} else "waiting"
