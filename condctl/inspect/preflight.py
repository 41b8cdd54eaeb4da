"""What would stand in the way of `run`, found without storing anything."""

import time
from collections import defaultdict
from collections.abc import AsyncIterator, Iterator, Sequence

from msgspec.structs import replace

from condctl.core.config.rules import Destination, Rule, check_target_group
from condctl.core.judge import authorship
from condctl.core.judge.assessment import assess
from condctl.core.judge.concerns import MISSING
from condctl.core.judge.result import Assessment
from condctl.core.judge.tracker import Tracker
from condctl.core.kinds.conventions import Health
from condctl.core.kinds.related import Purpose
from condctl.core.model.errors import CondctlError
from condctl.core.model.ownership import MANAGER
from condctl.core.model.resources import KindRef, Resource, guess_resource
from condctl.core.model.targets import Target
from condctl.core.publish.liveness import Liveness, liveness
from condctl.core.publish.shape import ADD_CONDITIONS, Shape
from condctl.core.select.rights import Leases, needed_rights, related_entries
from condctl.inspect.crd_patch import CRDS, patch_command
from condctl.inspect.findings import Finding, Level
from condctl.inspect.rights_check import acting_as, denials
from condctl.inspect.roll_call import call_roll
from condctl.inspect.snapshot import Snapshot
from condctl.inspect.survey import Survey
from condctl.inspect.trial_write import try_write, worth_trying
from condctl.kube import discovery
from condctl.kube.client import Client
from condctl.kube.errors import ApiError, Conflict, Forbidden, NotFound, Unreachable


class Preflight:
    def __init__(self, client: Client, rules: Sequence[Rule]) -> None:
        self._client, self._rules, self._survey = client, rules, Survey(client)
        self._resources: dict[KindRef, Resource] = {}
        self._spec_kinds: set[str] = set()

    async def findings(self, leases: Leases, as_user: str) -> AsyncIterator[Finding]:
        try:
            # Anyone may read /version, so it takes discovery to test the credentials.
            await self._client.request("GET", "/apis")
            version = (await self._client.get("/version")).get("gitVersion")
        except ApiError as error:
            yield Finding("failed", "connection", str(error), "check --kubeconfig and --context")
            return
        yield Finding("ok", "connection", f"Kubernetes {version} at {self._client.access.address}")
        for rule in self._rules:
            async for finding in self._check_rule(rule, leases.namespace):
                yield finding
        related = {}
        for source in dict.fromkeys(source for _, _, source in related_entries(self._rules)):
            try:
                related[source.ref] = await discovery.resolve(self._client, source.ref)
            except CondctlError as error:
                level: Level = "failed" if source.purpose is Purpose.COMPANION else "warning"
                yield Finding(level, "schema", str(error), "install the CRD, or correct the entry")
        rights = needed_rights(self._rules, self._resources, self._spec_kinds, leases, related)
        try:
            async with Client(acting_as(self._client.access, as_user)) as client:
                denied = await denials(client, rights, as_user or "you")
            for finding in denied:
                yield finding
            if not denied and all(rule.kind in self._resources for rule in self._rules):
                yield Finding("ok", "rights", f"{as_user or 'you'} may do all that is needed")
        except ApiError as error:
            yield Finding("failed", "rights", str(error), "--as needs the right to impersonate")

    async def _check_rule(self, rule: Rule, home: str) -> AsyncIterator[Finding]:
        try:
            resource = await discovery.resolve(self._client, rule.kind)
            check_target_group(resource.group)
            shape = await discovery.learn_shape(self._client, resource)
        except CondctlError as error:
            if rule.kind.group:
                self._resources[rule.kind] = guess_resource(rule.kind)
            yield Finding("failed", "schema", str(error), "install the CRD, or correct the target")
            return
        self._resources[rule.kind] = resource
        async for finding in self._check_shape(rule, resource, shape):
            yield finding
        try:
            targets = await self._survey.targets(resource, rule)
            for finding in await self._check_targets(resource, rule, targets):
                yield finding
            if targets and rule.to is Destination.TARGET and not shape.obstacle(rule):
                yield await self._check_write(resource, shape, rule, targets)
            roll = await call_roll(self._client, {home, *(t.namespace for t in targets)})
            states = defaultdict(list)
            for target in targets:
                states[liveness(roll, resource, target, rule.prefix)].append(target.path)
            for live, paths in states.items():
                more = f" and {len(paths) - 1} more" * (len(paths) > 1)
                if live.detail:
                    yield _reporting(f"{resource.kind} {paths[0]}{more}", live)
        except ApiError as error:
            yield Finding(
                "warning", "targets", str(error), "run check as someone who may list them"
            )

    async def _check_shape(
        self, rule: Rule, resource: Resource, shape: Shape
    ) -> AsyncIterator[Finding]:
        if rule.to is not Destination.TARGET:
            yield Finding("ok", "schema", f"{resource} is only read; write.to is {rule.to}")
            return
        if not resource.has_status:
            message = f"{resource} has no status subresource, so each write raises its generation"
            fix = "set write.to: OperatorStatus, if its operator acts on each new generation"
            yield Finding("warning", "schema", message, fix)
        if obstacle := shape.obstacle(rule):
            fix = obstacle
            if obstacle == ADD_CONDITIONS:
                fix = await self._crd_patch(resource, rule) or obstacle
            yield Finding("failed", "schema", f"{resource} cannot be written", fix)
        elif gap := shape.gap(rule):
            yield Finding("warning", "schema", f"{resource} holds only some conditions", gap)
        else:
            yield Finding("ok", "schema", f"{resource} takes the conditions by {rule.strategy}")
        if not obstacle and (lost := {"reason", "message", "lastTransitionTime"} - shape.kept):
            fields = ", ".join(sorted(lost))
            yield Finding(
                "warning", "schema", f"{resource} drops {fields}", "add to the CRD's conditions"
            )

    async def _crd_patch(self, resource: Resource, rule: Rule) -> str:
        try:
            crd = await self._client.get(CRDS.path("", str(resource)))
        except ApiError:
            return f"{ADD_CONDITIONS}. With the right to get CRDs, check prints the exact patch"
        return patch_command(crd, resource, rule)

    async def _judge(
        self, resource: Resource, rule: Rule, target: Target
    ) -> tuple[Tracker, Assessment]:
        look, around = Snapshot(time.time()), await self._survey.surroundings(rule, target)
        tracker = look.track(rule, target, around, has_subresource=resource.has_status)
        look.unreadable = self._survey.unreadable
        return tracker, assess(tracker, look)

    async def _check_write(
        self, resource: Resource, shape: Shape, rule: Rule, targets: list[Target]
    ) -> Finding:
        for target in worth_trying(targets, rule.types):
            name, judged = (
                f"{resource.kind} {target.path}",
                await self._judge(resource, rule, target),
            )
            try:
                await try_write(self._client, resource, shape, *judged)
            except CondctlError as error:
                # A webhook may refuse with 403 too, but only RBAC names the verb.
                lacks_right = isinstance(error, Forbidden) and " cannot patch " in str(error)
                if lacks_right or isinstance(error, Conflict | NotFound | Unreachable):
                    fix = "run check again, as someone who may patch its status"
                    return Finding("warning", "write", f"{name}: cannot try it: {error}", fix)
                fix = "change the CRD or the admission rule, or set write.to: OperatorStatus"
                return Finding("failed", "write", f"{name}: a dry run was refused: {error}", fix)
        return Finding("ok", "write", f"the server accepts a dry run of the write to {resource}")

    async def _check_targets(
        self, resource: Resource, rule: Rule, targets: list[Target]
    ) -> list[Finding]:
        if not targets:
            fix = "create one, or correct the namespace, name or selector"
            return [Finding("warning", "targets", f"no {resource.kind} matches", fix)]
        problems: list[Finding] = []
        for target in targets:
            name = f"{resource.kind} {target.path}"
            tracker, assessment = await self._judge(resource, rule, target)
            if rule.reads_spec:
                self._spec_kinds |= {q.kind for q in tracker.queries}
            problems += self._target_problems(name, tracker)
            problems += _judging_problems(name, assessment)
            for label in await self._survey.uncovered(tracker):
                fix = 'add an entry for it, or one with kind: "*" and owned: true'
                problems.append(
                    Finding("warning", "workloads", f"{name}: no entry covers its {label}", fix)
                )
        # A fleet with one mistake should show it a few times, not once for each object.
        shown = [
            p
            for i, p in enumerate(problems[:200])
            if [q.fix for q in problems[:i]].count(p.fix) < 3
        ]
        if len(shown) < len(problems):
            worst = "failed" if any(p.level == "failed" for p in problems) else "warning"
            more = f"and {len(problems) - len(shown)} more"
            shown.append(replace(problems[-1], level=worst, message=more))
        return [Finding("ok", "targets", f"{len(targets)} {resource.kind} selected"), *shown]

    def _target_problems(self, name: str, tracker: Tracker) -> list[Finding]:
        rule, target, problems = tracker.rule, tracker.target, []
        if tracker.problem:
            problems.append(
                Finding("failed", "targets", f"{name}: {tracker.problem}", "correct its spec")
            )
        for query in tracker.missing:
            fix = "create it, correct the entry, or mark it optional: true"
            missing = f"{name}: found no {query.label(target.namespace).replace('Owned', 'owned')}"
            problems.append(Finding("warning", "workloads", missing, fix))
        for other in self._rules:
            if other is not rule and other.selects(target) and (shared := rule.shared_types(other)):
                fix = "narrow one rule, or give it another conditions.prefix"
                problems.append(
                    Finding("failed", "targets", f"{name}: two rules own {shared[0]}", fix)
                )
        target = tracker.bearer
        published = target.published()
        present = [published[kind] for kind in rule.types if kind in published]
        present = [c for c in present if c.is_dated or not c.since]
        foreign = [c.type for c in present if not authorship.is_ours(c, target)]
        managers = {c.manager for c in target.claims if c.touches(foreign) and foreign} - {MANAGER}
        if foreign and (not managers or managers - set(rule.adopt_from)):
            who = ", ".join(sorted(managers)) or "another writer"
            fix = "stop it writing these and list it in write.adoptFrom, or set conditions.prefix"
            problems.append(
                Finding("warning", "writers", f"{name}: {who} writes {', '.join(foreign)}", fix)
            )
        return problems


def _judging_problems(name: str, assessment: Assessment) -> Iterator[Finding]:
    for complaint in assessment.complaints:
        yield Finding("warning", "targets", f"{name}: {complaint}", "guard the field with has()")
    for need in assessment.needs:
        if need.state == MISSING:
            fix = "create it, correct the entry, or mark it optional: true"
            yield Finding("warning", "needs", f"{name}: found no {need.name}", fix)
        elif need.state == Health.UNKNOWN:
            fix = "grant the right, or say when it is well with a `current` expression"
            yield Finding("warning", "needs", f"{name}: {need.name} is Unknown: {need.why}", fix)


def _reporting(name: str, live: Liveness) -> Finding:
    if live.stale:
        fix = "start or mend `condctl run`, or remove the conditions with `condctl release`"
        return Finding("failed", "reporter", f"{name}: stale: {live.detail}", fix)
    if live.stale is None:
        message = f"{name}: cannot tell whether it is stale: {live.detail}"
        return Finding("warning", "reporter", message, "see that condctl's pod is running")
    if live.outranked:
        message = f"{name}: kept by {live.detail}; {', '.join(live.outranked)} has another config"
        return Finding("warning", "reporter", message, "finish the upgrade, or stop one of them")
    return Finding("ok", "reporter", f"{name}: kept by {live.detail}")
