"""What else keeps a target from being Ready: its needs, and its operator's own conditions."""

from fnmatch import fnmatchcase

from condctl.core.judge.evidence import Evidence
from condctl.core.judge.result import Assessment, Concern, Need
from condctl.core.judge.timers import Timers
from condctl.core.judge.tracker import Tracker
from condctl.core.kinds.built_in import NO_ENDPOINTS, SERVICE_LABEL
from condctl.core.kinds.conventions import Health, Sign
from condctl.core.kinds.related import Purpose
from condctl.core.kinds.table import KINDS
from condctl.core.model.conditions import FALSE, TRUE, Reason
from condctl.core.model.names import ALL_NAMESPACES
from condctl.core.model.policy import Policy
from condctl.core.model.text import shorten
from condctl.core.model.verdicts import Verdict
from condctl.core.select.queries import Query, workload_label

MISSING = "Missing"
_FAULTS = (Reason.DEPENDENCY_MISSING, Reason.DEPENDENCY_FAILED, Reason.DEPENDENCY_NOT_READY)
_BAD_WHEN_TRUE = ("Degraded", "Stalled", "Failed", "Error")


def missing_right(query: Query) -> str:
    source = query.entry.source
    what = (source.known_resource or source.ref) if source else KINDS[query.kind].resource
    where = "cluster-wide" if query.namespace == ALL_NAMESPACES else f"in {query.namespace}"
    return f"condctl needs the right to list and watch {what} {where}"


def blind_helper(tracker: Tracker, query: Query, evidence: Evidence) -> Query | None:
    """The query of owners in between that cannot be read, if this one depends on any."""
    for other in tracker.whole.queries if tracker.whole and query.entry.through else ():
        source = other.entry.source
        between = source and source.purpose is Purpose.OWNER and source.ref in query.entry.through
        if between and evidence.is_unreadable(other):
            return other
    return None


def assess_needs(tracker: Tracker, evidence: Evidence, timers: Timers, result: Assessment) -> None:
    whole, home = tracker.more(), tracker.target.namespace
    by_purpose: dict[Purpose, list[Query]] = {purpose: [] for purpose in Purpose}
    for query in whole.queries:
        by_purpose[query.entry.source.purpose if query.entry.source else Purpose.NEED].append(query)
    no_endpoints = next(filter(evidence.is_unreadable, by_purpose[Purpose.ENDPOINTS]), None)
    served = {
        (part.namespace, part.labels.get(SERVICE_LABEL))
        for part in whole.found(Purpose.ENDPOINTS)
        if part.sign.health is Health.CURRENT
    }
    candidates, judged = sorted(whole.found(Purpose.NEED), key=lambda r: r.name), set()
    for query in by_purpose[Purpose.NEED]:
        blind = query if evidence.is_unreadable(query) else blind_helper(tracker, query, evidence)
        found = [thing for thing in candidates if query.matches(thing)]
        if blind:
            _unreadable(query.label(home), blind, result)
            _keep_faults(query.label(home), "", timers, result)
            for thing in found:
                _keep_faults(workload_label(thing, home), thing.sign.why, timers, result)
        elif not (found or query.entry.optional):
            label = f"Dependency {query.label(home)}"
            overdue = timers.has_lasted(
                label, Reason.DEPENDENCY_MISSING, query.entry.policy.degraded_after
            )
            result.needs.append(Need(query.label(home), MISSING))
            result.concerns.append(
                Concern(Verdict.about(label, False, Reason.DEPENDENCY_MISSING), overdue)
            )
        for thing in (thing for thing in found if not blind and thing.uid not in judged):
            judged.add(thing.uid)
            name, sign = workload_label(thing, home), thing.sign
            if sign == NO_ENDPOINTS and no_endpoints:
                _unreadable(name, no_endpoints, result)
                _keep_faults(name, sign.why, timers, result)
                continue
            if sign == NO_ENDPOINTS and (thing.namespace, thing.name) in served:
                sign = Sign(Health.CURRENT)
            result.complaints += [f"{name}: {thing.complaint}"] * bool(thing.complaint)
            _need(name, sign, query.entry.policy, timers, result)


def assess_own_conditions(tracker: Tracker, timers: Timers, result: Assessment) -> None:
    rule = tracker.rule
    # Where condctl writes elsewhere, even its usual types are the operator's.
    ours = rule.types if tracker.bearer is tracker.target else ()
    for name, condition in sorted(tracker.target.published().items()):
        included = name not in ours and any(fnmatchcase(name, p) for p in rule.include)
        if included and condition.status == (TRUE if name.endswith(_BAD_WHEN_TRUE) else FALSE):
            label, reason = (
                f"Condition {shorten(name, 100)}".replace(";", ","),
                Reason.OPERATOR_REPORTED,
            )
            said = condition.message or condition.reason
            verdict = Verdict.about(label, False, reason, condition.status, said)
            result.concerns.append(
                Concern(verdict, timers.has_lasted(label, reason, rule.policy.degraded_after))
            )


def _need(name: str, sign: Sign, policy: Policy, timers: Timers, result: Assessment) -> None:
    result.needs.append(Need(name, sign.health.value, sign.why))
    if sign.health is Health.CURRENT:
        return
    label, reason = f"Dependency {name}", Reason.DEPENDENCY_NOT_READY
    # This runs in every state, so that one which fails and retries by turns is found out too.
    overdue = timers.has_lasted(label, reason, policy.progress_deadline)
    if sign.health is Health.FAILED:
        reason = Reason.DEPENDENCY_FAILED
        overdue |= timers.has_lasted(label, reason, policy.degraded_after)
    verdict = Verdict.about(label, False, reason, causes=sign.why)
    result.concerns.append(Concern(verdict, overdue, sign.health is Health.IN_PROGRESS))


def _keep_faults(name: str, why: str, timers: Timers, result: Assessment) -> None:
    """A spell in which a need cannot be read clears no fault and resets no clock."""
    label = f"Dependency {name}"
    lasted = [reason for reason in _FAULTS if timers.had_lasted(label, reason)]
    for reason in lasted[:1]:
        result.concerns.append(Concern(Verdict.about(label, False, reason, causes=why), True))


def _unreadable(name: str, blind: Query, result: Assessment) -> None:
    result.needs.append(Need(name, Health.UNKNOWN.value, missing_right(blind)))
    verdict = Verdict.about(
        f"Dependency {name}", None, Reason.UNREADABLE, causes=missing_right(blind)
    )
    result.concerns.append(Concern(verdict))
