"""Why a target or workload has the conditions it has, from one look at the cluster or a file."""

import math
import shlex
from collections.abc import Mapping, Sequence

from condctl.core.config.rules import Destination, Rule
from condctl.core.judge.assessment import assess
from condctl.core.judge.link import Link
from condctl.core.judge.result import THE_TARGET, Subject
from condctl.core.judge.tracker import Tracker
from condctl.core.judge.versions import versions_of
from condctl.core.model import ownership
from condctl.core.model.clocks import Deadline
from condctl.core.model.conditions import MAIN_TYPES, Condition, Reason
from condctl.core.model.durations import format_duration
from condctl.core.model.names import ALL_NAMESPACES
from condctl.core.model.pods import Pod, as_of, most_telling_first
from condctl.core.model.policy import Policy
from condctl.core.model.targets import Target
from condctl.core.model.text import parse_time
from condctl.core.model.verdicts import Judgement
from condctl.core.select.queries import Query
from condctl.inspect.dossier import Dossier, describe_pod
from condctl.inspect.reports import ExplainedCondition, ExplainedWorkload, Explanation, RunningClock
from condctl.inspect.snapshot import Snapshot
from condctl.inspect.template_changes import changes

_MOST_PODS = 10
# A pod that is still there this long after its grace period is stuck.
_OVERDUE = 30.0
_RULES = {
    Reason.UNREADABLE: "it may not be read",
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
    Reason.SPEC_NOT_OBSERVED: "its observedGeneration lagged for reconcileDeadline",
    Reason.SCALING_STALLED: "a scale-up gained no pod for {deadline}, or a dead node holds a pod",
}
_ALL_WELL = ("enough pods are available", "no rollout and no scaling", "no fault has lasted")


def explain(
    kind: str,
    tracker: Tracker,
    look: Snapshot,
    dossiers: Mapping[str, Dossier] | None = None,
    *,
    published: bool = True,
    first_pod: str = "",
) -> Explanation:
    """`dossiers` are by the uid of their workload."""
    dossiers = dossiers or {}
    look.pods_by_workload |= {uid: dossier.records() for uid, dossier in dossiers.items()}
    assessment, target = assess(tracker, look), tracker.target
    stored, judgements = tracker.bearer.published(), assessment.judgements
    published &= tracker.rule.to is not Destination.METRICS

    def clocks(key: Subject) -> list[RunningClock]:
        return _running(assessment.deadlines.get(key, ()), look.at.now)

    links = sorted(tracker.links.items(), key=lambda item: item[1].workload.name)
    reports = [
        _present(link, judgements[uid], clocks(uid), look, dossiers.get(uid, Dossier()), first_pod)
        for uid, link in links
    ]
    reports += [
        _of_query(q, tracker.rule, judged, clocks(q))
        for q, judged in judgements.items()
        if isinstance(q, Query)
    ]
    conditions = [
        ExplainedCondition(
            c.type,
            c.status,
            c.reason,
            c.message,
            published=_disagreement(c, stored) if published else None,
        )
        for c in assessment.conditions
    ]
    types = tracker.rule.types
    writers = {
        c.manager
        for c in tracker.bearer.claims
        if c.touches(types) and c.manager != ownership.MANAGER
    }
    return Explanation(
        kind,
        target.namespace,
        target.name,
        conditions,
        reports,
        sorted(writers) if stored else [],
        clocks=clocks(THE_TARGET),
        needs=assessment.needs,
        versions={name: version for name, version in versions_of(tracker).items() if version},
        notes=[
            *(
                c.verdict.message
                for c in assessment.concerns
                if c.verdict.reason is Reason.OPERATOR_REPORTED
            ),
            *(f"An expression fails: {complaint}" for complaint in assessment.complaints),
        ],
    )


def as_published(kind: str, target: Target, published: Sequence[Condition]) -> Explanation:
    """All that can be said of a target whose workloads are not known."""
    conditions = [ExplainedCondition(c.type, c.status, c.reason, c.message) for c in published]
    notes = ["These are its conditions as published, and were not judged again."]
    return Explanation(kind, target.namespace, target.name, conditions, [], notes=notes)


def _disagreement(condition: Condition, stored: Mapping[str, Condition]) -> str | None:
    found = stored.get(condition.type)
    if found is None:
        return "nothing"
    if found.status == condition.status and found.reason in (condition.reason, ""):
        return None
    return f"{found.status} {found.reason}".strip()


def _running(deadlines: Sequence[Deadline], now: float) -> list[RunningClock]:
    return [
        RunningClock(d.reason.value, None if d.unwatched else max(0, round(d.at - now)))
        for d in deadlines
        if d.reason is not Reason.AS_EXPECTED
    ]


def _verdicts(judgement: Judgement, policy: Policy, deadline: float) -> list[ExplainedCondition]:
    limits = {
        "after": format_duration(policy.degraded_after),
        "deadline": format_duration(deadline),
    }
    verdicts = (judgement.available, judgement.progressing, judgement.degraded)
    return [
        ExplainedCondition(
            name, v.status, v.reason.value, v.message, _RULES.get(v.reason, well).format(**limits)
        )
        for name, v, well in zip(MAIN_TYPES, verdicts, _ALL_WELL, strict=True)
    ]


def _chosen(policy: Policy) -> dict[str, str]:
    durations = {
        "unavailableAfter": policy.unavailable_after,
        "rolloutDeadline": policy.rollout_deadline,
        "reconcileDeadline": policy.reconcile_deadline,
    }
    counts = {"maxUnavailable": str(policy.max_unavailable)} if policy.max_unavailable else {}
    return counts | {key: format_duration(s) for key, s in durations.items() if 0 < s < math.inf}


def _of_query(
    query: Query, rule: Rule, judgement: Judgement, clocks: list[RunningClock]
) -> ExplainedWorkload:
    """An entry that finds nothing, or a pool."""
    where = "-A" if query.namespace == ALL_NAMESPACES else f"-n {shlex.quote(query.namespace)}"
    kinds = ",".join(rule.kinds_of(query.entry)).lower()
    return ExplainedWorkload(
        judgement.label,
        _verdicts(judgement, query.entry.policy, 0),
        clocks=clocks,
        next_command=f"kubectl get {kinds} {where} --show-labels",
    )


def _present(
    link: Link,
    judgement: Judgement,
    clocks: list[RunningClock],
    look: Snapshot,
    dossier: Dossier,
    first_pod: str,
) -> ExplainedWorkload:
    pods = look.pods(link.workload, needed=True).pods
    pods = pods and as_of(pods, look.at.wall)
    details = link.kind.details(link.memory, judgement, pods, link.policy, look.at.wall)
    waiting = _worth_showing(pods or (), dossier, look.at.wall, is_whole=details.complete)
    waiting.sort(key=lambda pod: pod.name != first_pod)
    command = ["kubectl", *details.next_command, "-n", link.workload.namespace]
    serving = {pod.revision for pod in pods or () if pod.ready and not pod.gone}
    at_rest = details.complete and not waiting
    return ExplainedWorkload(
        name=judgement.label,
        conditions=_verdicts(judgement, link.policy, details.deadline),
        optional=link.optional,
        evidence=details.evidence,
        clocks=clocks,
        pods=[describe_pod(pod, dossier, look.at.wall) for pod in waiting[:_MOST_PODS]],
        more_pods=max(0, len(waiting) - _MOST_PODS),
        notes=[*details.notes],
        policy=_chosen(link.policy),
        next_command=shlex.join(command) if details.next_command else "",
        cause=details.cause,
        changes=[] if at_rest else changes(dossier.template, dossier.revisions, serving),
    )


def _worth_showing(
    pods: Sequence[Pod], dossier: Dossier, wall: float, *, is_whole: bool
) -> list[Pod]:
    """The unready pods, then those stuck terminating, then the last one to be evicted."""

    def is_stuck(pod: Pod) -> bool:
        wire = (dossier.pods or {}).get(pod.uid)
        due = parse_time(wire.metadata.deletion_timestamp) if wire else None
        return pod.on_dead_node or (due is not None and wall - due > _OVERDUE)

    gone = sorted((pod for pod in pods if pod.gone), key=lambda pod: -pod.since)
    evicted = [pod for pod in gone if pod.faults and not (is_stuck(pod) or is_whole)]
    return [*most_telling_first(pods), *filter(is_stuck, gone), *evicted[:1]]
