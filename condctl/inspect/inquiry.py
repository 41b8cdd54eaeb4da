"""Reads from the cluster all that `explain` shows. It says less for each right that it lacks."""

import asyncio
import contextlib
from collections.abc import Sequence

from condctl.core.config.rules import Rule
from condctl.core.judge.tracker import Tracker
from condctl.core.model.errors import CondctlError, InputError
from condctl.core.model.pod_events import decode_event
from condctl.core.model.pods import read_pod
from condctl.core.model.resources import EVENTS, PODS, Resource
from condctl.core.model.targets import Target
from condctl.core.model.text import shorten
from condctl.core.model.workloads import Workload
from condctl.core.publish.ledger import Ledger
from condctl.core.publish.liveness import Roll, liveness
from condctl.core.select.rights import CLUSTER_EVENTS_NAMESPACE, Leases
from condctl.core.select.scopes import Scope
from condctl.inspect.dossier import timeline
from condctl.inspect.dossier_reader import list_if_allowed, read_dossiers
from condctl.inspect.explanation import as_published, explain
from condctl.inspect.owners import owners_of_companions
from condctl.inspect.reports import Explanation, FailingContainer
from condctl.inspect.roll_call import call_roll
from condctl.inspect.rule_choice import RuleChooser, keepers, reader_for
from condctl.inspect.snapshot import Snapshot
from condctl.inspect.survey import Survey
from condctl.kube.checkpoint_store import CheckpointStore
from condctl.kube.client import Client
from condctl.kube.discovery import resolve
from condctl.kube.errors import ApiError
from condctl.kube.listing import list_all

_LOG_LINES, _MOST_LOGS, _LOG_TIMEOUT = 8, 6, 5.0
# The kubelet answers 200 with this text for a run whose log it has already removed.
_NO_LOG = "unable to retrieve container logs"


class Inquiry:
    def __init__(self, client: Client, chooser: RuleChooser, leases: Leases | None = None) -> None:
        """`leases` is where to look for the checkpoint if no heartbeat says."""
        self._client, self._chooser, self._leases = client, chooser, leases
        self._survey = Survey(client)

    async def of_pod(self, namespace: str, name: str) -> list[Explanation]:
        reports = []
        for pod in await list_all(self._client, PODS, Scope(namespace, name), read_pod):
            nearby = await self._survey.nearby(pod.namespace)
            workload = next((w for w in nearby if w.pod_controller == pod.controller), None)
            if workload is None:
                owner = (
                    f"its controller is {pod.controller}" if pod.controller else "it has no owner"
                )
                raise CondctlError(f"pod {name} is of no workload that can be judged: {owner}")
            reports.append(await self.of_workload(workload, first_pod=name))
        return reports

    async def of_workload(self, workload: Workload, first_pod: str = "") -> Explanation:
        look = Snapshot(self._client.server_time())
        return await self._explain(workload.kind, look.track_alone(workload), look, None, first_pod)

    async def of_target(
        self, resource: Resource, target: Target, namespace: str
    ) -> list[Explanation]:
        if target.is_companion:
            return await self._of_companion(resource, target, namespace)
        client, home = self._client, target.namespace or namespace
        roll = await call_roll(client, {client.access.namespace, home})
        choices = self._chooser.choose(resource, target, namespace, (), roll.beats)
        if assumed := next((choice.rule for choice in choices if choice.is_assumed), None):
            nearby = await self._survey.surroundings(assumed, target)
            choices = self._chooser.choose(resource, target, namespace, nearby, roll.beats)
        if not choices:
            raise InputError(f"no rule of the config selects {resource.kind} {target.path}")
        reports = []
        for choice in choices:
            if choice.has_unknown_workloads:
                report = as_published(resource.kind, target, choice.published)
            else:
                report = await self._judge(resource, target, choice.rule, roll)
            live = liveness(roll, resource, target, choice.rule.prefix)
            report.stale, report.reporter = live.stale, live.detail
            report.notes += filter(None, [choice.note])
            report.published_unhealthy = any(c.is_bad for c in choice.published)
            reports.append(report)
        return reports

    async def _judge(
        self, resource: Resource, target: Target, rule: Rule, roll: Roll
    ) -> Explanation:
        checkpoint = await self._checkpoint(roll, resource, target, rule.types)
        look = Snapshot(self._client.server_time())
        tracker = look.track(
            rule,
            target,
            await self._survey.surroundings(rule, target),
            has_subresource=resource.has_status,
            checkpoint=checkpoint,
        )
        look.unreadable = self._survey.unreadable
        report = await self._explain(resource.kind, tracker, look, target)
        report.uncovered = await self._survey.uncovered(tracker)
        return report

    async def _of_companion(
        self, resource: Resource, companion: Target, namespace: str
    ) -> list[Explanation]:
        """It only holds the conditions of its owner, which is what is explained."""
        scope, reports = Scope(companion.namespace, companion.name), []
        owners = await owners_of_companions(self._client, resource, scope, [companion])
        for ref, place in owners.values():
            kind = await resolve(self._client, ref)
            for target in await list_all(self._client, kind, place, reader_for(kind)):
                if not target.is_companion:
                    reports += await self.of_target(kind, target, namespace)
        return reports

    async def _explain(
        self,
        kind: str,
        tracker: Tracker,
        look: Snapshot,
        target: Target | None,
        first_pod: str = "",
    ) -> Explanation:
        workloads = [link.workload for link in tracker.links.values()]
        found = await read_dossiers(self._client, workloads)
        dossiers = dict(zip(tracker.links, found, strict=True))
        own = None
        if target:
            home = target.namespace or CLUSTER_EVENTS_NAMESPACE
            scope = Scope(home, fields=f"involvedObject.uid={target.uid}")
            own = await list_if_allowed(self._client, EVENTS, scope, decode_event)
        report = explain(kind, tracker, look, dossiers, published=bool(target), first_pod=first_pod)
        report.timeline = timeline(target and tracker.bearer, own or (), found)
        namespaces = {tracker.label(workload): workload.namespace for workload in workloads}
        # Pods that fail alike have much the same log, so only the first of them is read.
        crashed: dict[object, tuple[str, str, FailingContainer]] = {}
        for shown in report.workloads:
            for pod, container in ((p, c) for p in shown.pods for c in p.containers):
                if container.exit_code is not None and not container.runtime_message:
                    key = (shown.name, container.name, container.exit_code)
                    crashed.setdefault(key, (namespaces[shown.name], pod.name, container))
        await asyncio.gather(*(self._add_log(*one) for one in [*crashed.values()][:_MOST_LOGS]))
        return report

    async def _add_log(self, namespace: str, pod: str, container: FailingContainer) -> None:
        query = {"container": container.name, "tailLines": str(_LOG_LINES), "limitBytes": "65536"}
        # A container that has stopped gives the log of its last run unasked.
        query["previous"] = str(container.running).lower()
        with contextlib.suppress(ApiError):
            reply = await self._client.request(
                "GET", PODS.path(namespace, pod, "log"), query=query, timeout=_LOG_TIMEOUT
            )
            if not (text := reply.decode(errors="replace")).startswith(_NO_LOG):
                container.log = [shorten(line, 300) for line in text.splitlines()[-_LOG_LINES:]]

    async def _checkpoint(
        self, roll: Roll, resource: Resource, target: Target, types: Sequence[str]
    ) -> Ledger | None:
        beats = [b for b, c in keepers(roll.beats, resource, target) if c.types[:1] == types[:1]]
        leases = Leases(beats[-1].home, beats[-1].leases[0]) if beats else self._leases
        if leases is None or not leases.checkpoint:
            return None
        ledger = Ledger()
        await CheckpointStore(self._client, leases).read_into(ledger, 0.0)
        return ledger
