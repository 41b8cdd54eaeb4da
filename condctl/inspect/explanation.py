"""Why a target or workload has the conditions it has, from one look at the cluster or a file."""

import shlex
from collections.abc import Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from condctl.core.config.rules import Policy
from condctl.core.judge.tracker import Tracker
from condctl.core.kinds import clocks
from condctl.core.kinds import pods as podlib
from condctl.core.kinds.memory import Clock, Memory
from condctl.core.kinds.pods import Pod
from condctl.core.kinds.verdicts import Judgement, judge, judge_missing
from condctl.core.kinds.workloads import Report, Workload
from condctl.core.model import ownership
from condctl.core.model.conditions import FALSE, MAIN_TYPES, TRUE, Condition, Reason
from condctl.core.model.durations import format_duration
from condctl.core.model.text import parse_time

_MOST_PODS = 10
_RULES = {
    Reason.WORKLOAD_MISSING: "it does not exist, is being deleted, or nothing matches",
    Reason.SCALED_TO_ZERO: "zero replicas are desired",
    Reason.NO_PODS_AVAILABLE: "no pod is available",
    Reason.BELOW_MINIMUM_AVAILABLE: "fewer than minAvailable pods are available",
    Reason.PROGRESS_DEADLINE_EXCEEDED: "the rollout made no progress for {deadline}",
    Reason.PAUSED: "paused with a template change pending",
    Reason.AWAITING_POD_DELETION: "OnDelete: old pods stay until someone deletes them",
    Reason.ROLLING_OUT: "a new template is not yet on every available pod",
    Reason.SCALING: "only the replica count changed",
    Reason.REPLICA_FAILURE: "no pod could be created for degradedAfter ({after})",
    Reason.REPLICAS_UNAVAILABLE: "pods were lost for degradedAfter ({after})",
    Reason.SCALING_STALLED: "a scale-up gained no pod for {deadline}",
}
_ALL_WELL = ("enough pods are available", "no rollout and no scaling", "no fault has lasted")


class _Report(Struct, rename="camel"):
    pass


class Finding(_Report):
    type: str
    status: str
    reason: str
    message: str
    rule: str = ""
    # What the object says instead, where that differs.
    published: str | None = None


class RunningClock(_Report):
    reason: str
    # None: one snapshot does not show when it started.
    seconds_left: int | None


class FailingPod(_Report):
    name: str
    causes: list[str]
    unready_seconds: int


class WorkloadReport(_Report):
    name: str
    conditions: list[Finding]
    optional: bool = False
    evidence: str = ""
    clocks: list[RunningClock] = []
    pods: list[FailingPod] = []
    more_pods: int = 0
    notes: list[str] = []
    next_command: str = ""


class Explanation(_Report):
    kind: str
    namespace: str
    name: str
    conditions: list[Finding]
    workloads: list[WorkloadReport]
    other_writers: list[str] = []
    notes: list[str] = []

    @property
    def unhealthy(self) -> bool:
        return any(Condition(c.type, c.status).is_bad for c in self.conditions)


def explain(
    kind: str,
    tracker: Tracker,
    pods: Mapping[str, Sequence[Pod] | None],
    now: float,
    *,
    published: bool = True,
) -> Explanation:
    """`tracker` has seen each workload once, at `now`. `pods` is by workload uid."""
    target, stored = tracker.target, tracker.target.published()
    reports = []
    for uid, link in sorted(tracker.links.items(), key=lambda item: item[1].memory.workload.name):
        memory, known, notes = _backdate(link.memory, pods.get(uid), now, bool(stored))
        link.memory = clocks.expire(memory, pods.get(uid), link.policy, now, now)
        judgement = judge(tracker.label(memory.workload), link.memory, link.policy, link.optional)
        report = _workload_report(
            judgement, link.memory, link.policy, pods.get(uid) or (), known, now
        )
        reports.append(replace(report, notes=notes))

    available = stored.get(tracker.rule.types[0])
    missing = available is not None and available.reason == Reason.WORKLOAD_MISSING
    since = parse_time(available.since) if available and missing else None
    tracker.note_missing(lambda _: now, lambda: stored)
    for query, clock in tracker.missing.items():
        policy = query.entry.policy
        left = None if since is None else since + policy.degraded_after - now
        clock = tracker.missing[query] = Clock(
            now, clock.expired or (left is not None and left <= 0)
        )
        findings = _findings(judge_missing(query.label(target.namespace), clock), policy, None)
        running = [
            RunningClock(Reason.WORKLOAD_MISSING.value, None if left is None else round(left))
        ]
        where = "-A" if query.namespace == "*" else f"-n {shlex.quote(query.namespace)}"
        reports.append(
            WorkloadReport(
                query.label(target.namespace),
                findings,
                clocks=[] if clock.expired else running,
                next_command=f"kubectl get {query.entry.kind.lower()} {where} --show-labels",
            )
        )

    conditions = [
        Finding(
            c.type,
            c.status,
            c.reason,
            c.message,
            published=_disagreement(c, stored) if published else None,
        )
        for c in tracker.conditions(tracker.judgements())
    ]
    types = tracker.rule.types
    writers = {
        c.manager for c in target.claims if c.touches(types) and c.manager != ownership.MANAGER
    }
    return Explanation(
        kind, target.namespace, target.name, conditions, reports, sorted(writers) if stored else []
    )


def _disagreement(condition: Condition, stored: Mapping[str, Condition]) -> str | None:
    found = stored.get(condition.type)
    if found is None:
        return "nothing"
    if found.status == condition.status and found.reason in (condition.reason, ""):
        return None
    return f"{found.status} {found.reason}".strip()


def _backdate(
    memory: Memory, pods: Sequence[Pod] | None, now: float, has_history: bool
) -> tuple[Memory, set[Reason], list[str]]:
    """Start the clocks at the times that the objects record. Also says which those are."""
    workload, known, notes = memory.workload, {Reason.AS_EXPECTED}, []
    waiting = podlib.unready(pods or ())
    if pods is None and not workload.rolled_out:
        notes.append("Its pods were not read, so causes and waiting times are unknown.")
    rollout, reported = memory.rollout, parse_time(workload.reported_at)
    if (
        rollout
        and rollout.progress_at
        and reported
        and workload.report is Report.MOVING
        and not rollout.leftover
    ):
        memory = replace(memory, rollout=replace(rollout, progress_at=reported))
        known.add(Reason.PROGRESS_DEADLINE_EXCEEDED)
    elif rollout and rollout.progress_at and pods and workload.observed and not workload.emptied:
        # Each step of a rollout creates a pod or makes one ready.
        stepped = max(pod.since if pod.ready else pod.created for pod in pods)
        if workload.report is not Report.HELD and not any(pod.gone for pod in pods) and waiting:
            memory = replace(memory, rollout=replace(rollout, progress_at=stepped))
            known.add(Reason.PROGRESS_DEADLINE_EXCEEDED)
    if memory.failure and (failing := parse_time(workload.failing_since)):
        memory = replace(memory, failure=replace(memory.failure, since=failing))
        known.add(Reason.REPLICA_FAILURE)
    if memory.loss and memory.loss.recovered_at is not None:
        # Published as lost, and back now. That verdict is stale unless they have only just come.
        back = max((pod.since for pod in pods or () if pod.ready), default=0.0)
        memory = replace(memory, loss=replace(memory.loss, recovered_at=back))
    elif memory.loss and not memory.loss.expired:
        if not has_history and not any(pod.has_run for pod in waiting):
            notes.append("One snapshot cannot tell a scale-up from lost pods being replaced.")
            if pods is not None:
                return (
                    replace(memory, loss=None, reached=workload.available, growth=Clock(now)),
                    known,
                    notes,
                )
        elif waiting:
            memory = replace(memory, loss=replace(memory.loss, since=min(p.since for p in waiting)))
            known.add(Reason.REPLICAS_UNAVAILABLE)
    return memory, known, notes


def _findings(judgement: Judgement, policy: Policy, workload: Workload | None) -> list[Finding]:
    deadline = clocks.scaling_deadline(workload, policy) if workload else 0
    limits = {
        "after": format_duration(policy.degraded_after),
        "deadline": format_duration(deadline),
    }
    verdicts = (judgement.available, judgement.progressing, judgement.degraded)
    return [
        Finding(
            name,
            TRUE if v.holds else FALSE,
            v.reason.value,
            v.message,
            _RULES.get(v.reason, well).format(**limits),
        )
        for name, v, well in zip(MAIN_TYPES, verdicts, _ALL_WELL, strict=True)
    ]


def _workload_report(
    judgement: Judgement,
    memory: Memory,
    policy: Policy,
    pods: Sequence[Pod],
    known: set[Reason],
    now: float,
) -> WorkloadReport:
    workload, waiting = memory.workload, podlib.unready(pods)
    waiting.sort(key=lambda pod: not pod.causes)
    evidence = (
        f"{workload.desired} desired, {workload.updated} updated, "
        f"{max(0, workload.outdated)} old, {workload.available} available"
    )
    if not workload.observed:
        evidence += f"; generation {workload.generation} not yet seen by its controller"
    return WorkloadReport(
        name=judgement.label,
        conditions=_findings(judgement, policy, workload),
        optional=judgement.optional,
        evidence=f"{evidence}; {workload.failure}" if workload.failure else evidence,
        clocks=[
            RunningClock(d.reason.value, round(d.at - now) if d.reason in known else None)
            for d in clocks.deadlines(memory, policy)
            if d.reason is not Reason.AS_EXPECTED
        ],
        pods=[
            FailingPod(p.name, [*p.causes], max(0, round(now - p.since)))
            for p in waiting[:_MOST_PODS]
        ],
        more_pods=max(0, len(waiting) - _MOST_PODS),
        next_command=_next_command(judgement, workload, waiting),
    )


def _next_command(judgement: Judgement, workload: Workload, waiting: Sequence[Pod]) -> str:
    subject, progress = f"{workload.kind.lower()}/{workload.name}", judgement.progressing.reason
    if workload.failure:
        words = ["describe", "resourcequota" if "quota" in workload.failure else subject]
    elif waiting and podlib.CRASH_LOOP in waiting[0].causes:
        words = ["logs", "--previous", waiting[0].name]
    elif progress is Reason.PAUSED:
        words = ["rollout", "resume", subject]
    elif waiting and (waiting[0].causes or not judgement.progressing.holds):
        words = ["describe", "pod", waiting[0].name]
    elif progress is Reason.AWAITING_POD_DELETION:
        words = [
            "get",
            "pods",
            "-l",
            str(workload.pod_selector()),
            "-L",
            "controller-revision-hash",
        ]
    elif progress is Reason.ROLLING_OUT:
        words = ["rollout", "status", subject]
    elif not workload.rolled_out or not judgement.available.holds:
        words = ["describe", subject]
    else:
        return ""
    return shlex.join(["kubectl", *words, "-n", workload.namespace])
