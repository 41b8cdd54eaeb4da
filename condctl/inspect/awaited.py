"""How far each object that `wait` waits for has come."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from condctl.core.judge.tracker import Tracker
from condctl.core.kinds.table import workload_kind
from condctl.core.model.errors import CondctlError, InputError
from condctl.core.model.names import ALL_NAMESPACES
from condctl.core.model.resources import Resource
from condctl.core.model.targets import Target
from condctl.core.model.workloads import Workload
from condctl.inspect.census import Census
from condctl.inspect.feeds import Reading
from condctl.inspect.gate import Gate, Outcome, Progress
from condctl.inspect.reach import Reach, Wanted
from condctl.inspect.rule_choice import RuleChooser
from condctl.kube.client import Client

Subject = Workload | tuple[Resource, Target]


class Awaited:
    def __init__(self, client: Client, asked: Sequence[Wanted], chooser: RuleChooser) -> None:
        self._client, self._asked = client, asked
        self.reach = Reach(client, chooser)

    async def first_reading(self) -> Reading:
        """It raises if something that was named is not there, or may not be read."""
        reading = await self.reach.start(self._asked)
        census = Census(reading, self._client.server_time())
        found = {w: self._found(w, reading, census) for w in self._asked}
        for wanted, things in found.items():
            feed = self.reach.feeds[wanted]
            if wanted.scope.name and not things and feed not in census.refusals:
                where = f" in {wanted.scope.namespace}" * feed.resource.namespaced
                raise CondctlError(f"{self._name(wanted)} not found{where}")
        if not any(found.values()):
            raise CondctlError("found nothing to wait for")
        return await self.reach.widen(reading)

    def progress(self, reading: Reading, gate: Gate) -> list[tuple[Progress, Subject | None]]:
        census = Census(reading, self._client.server_time())
        found: list[tuple[Progress, Subject | None]] = []
        outcome: Outcome
        census.look.unreadable = {
            s for (s, _), feed in self.reach.related.items() if feed in census.refusals
        }
        awaited = self.reach.wanted(reading)
        namespaces = {wanted.scope.namespace for wanted in awaited}
        spans = len(namespaces) > 1 or ALL_NAMESPACES in namespaces
        for wanted in awaited:
            if refusal := census.refusals.get(self.reach.feeds[wanted]):
                raise refusal
            things = self._found(wanted, reading, census)
            if wanted.scope.name and not things and not wanted.tentative:
                gone = gate.lasted(wanted) >= gate.fail_after
                outcome = "failed" if gone else "waiting"
                found.append((Progress(self._name(wanted), outcome, "is gone"), None))
            for thing in things:
                for one, subject in self._judge(wanted, thing, census, gate):
                    label = (
                        f"{thing.namespace}: {one.label}"
                        if spans and thing.namespace
                        else one.label
                    )
                    found.append((replace(one, label=label), subject))
        if not found:
            outcome = "failed" if gate.lasted("nothing") >= gate.fail_after else "waiting"
            return [(Progress("Found", outcome, "no workload to wait for"), None)]
        return list({one: (one, subject) for one, subject in found}.values())

    def _judge(
        self, wanted: Wanted, thing: Workload | Target, census: Census, gate: Gate
    ) -> Iterator[tuple[Progress, Subject]]:
        if isinstance(thing, Workload):
            for examined in census.examine(census.look.track_alone(thing))[1]:
                yield gate.of_workload(examined, census.look.at.wall), thing
            return
        resource = self.reach.feeds[wanted].resource
        home = thing.namespace or wanted.scope.namespace
        label = f"{resource.kind} {thing.name}"
        nearby = [w for w in census.workloads.values() if home in (w.namespace, ALL_NAMESPACES)]
        for choice in self.reach.choices(wanted, thing, nearby):
            lags = thing.acted_on is not None and thing.acted_on < thing.generation
            for query in Tracker(choice.rule, thing).queries:
                if refusal := census.refusal(query.kind, query.namespace):
                    raise refusal
            for trouble in choice.published_trouble[:1]:
                text = f"is published as {trouble.type}={trouble.status}: {trouble.message}"
                yield Progress(label, "waiting", text), (resource, thing)
            if choice.has_unknown_workloads and not wanted.tentative:
                raise InputError(f"{label}: {choice.note}")
            if wanted.tentative and choice.owns_nothing and not (lags and resource.has_status):
                continue
            tracker = census.look.track(
                choice.rule,
                thing,
                [*census.workloads.values(), *census.related],
                has_subresource=resource.has_status,
                inherits_deadline=False,
            )
            for one in gate.of_target(label, tracker, census):
                named = one if one.label == label else replace(one, label=f"{label}: {one.label}")
                yield named, (resource, thing)

    def _found(self, wanted: Wanted, reading: Reading, census: Census) -> list[Workload | Target]:
        if kind := workload_kind(wanted.kind):
            workloads = (w for w in census.workloads.values() if w.kind == kind and not w.deleting)
            return [workload for workload in workloads if wanted.selects(workload)]
        return [*self.reach.targets(wanted, reading)]

    def _name(self, wanted: Wanted) -> str:
        return f"{self.reach.feeds[wanted].resource.kind} {wanted.scope.name}"
