"""Connects a set of rules to the schemas and watches that they need, disturbing no other rule."""

from collections.abc import Iterator, Sequence
from typing import Any

from condctl.controller.registry import Registry
from condctl.controller.runtime import Runtime
from condctl.controller.schemas import TargetSchema
from condctl.controller.served import ServedRule
from condctl.controller.watches import TargetWatch, Watch
from condctl.controller.workload_watches import WorkloadWatches
from condctl.core.config.rules import Destination, Rule
from condctl.core.model.conditions import FALSE, TRUE
from condctl.core.model.resources import Resource
from condctl.core.model.targets import read_target
from condctl.core.publish.shape import Shape
from condctl.core.select.scopes import Scope, share, target_scopes
from condctl.kube.freshness import Freshness
from condctl.telemetry.logs import log


class Wiring:
    def __init__(self, runtime: Runtime, registry: Registry) -> None:
        self._runtime, self._registry = runtime, registry
        self._rules: Sequence[Rule] = ()
        self._schemas: dict[tuple[str, str], TargetSchema] = {}
        # For each schema, the watch that serves each scope that a rule needs.
        self._targets: dict[TargetSchema, dict[Scope, TargetWatch]] = {}
        self._workloads = WorkloadWatches(runtime, registry, self._rewire)

    def apply(self, rules: Sequence[Rule]) -> None:
        self._rules = rules
        refs = {_schema_key(rule): rule.kind for rule in rules}
        for key in self._schemas.keys() - refs.keys():
            self._schemas.pop(key).stop()
        for key in refs.keys() - self._schemas.keys():
            self._schemas[key] = TargetSchema(self._runtime, refs[key], self._rewire)
            self._schemas[key].start()
        self._rewire()

    def caches(self) -> Iterator[tuple[str, str, Freshness]]:
        """The name, resource and state of everything that judging waits for."""
        watches: list[Watch[Any]] = [*self._workloads, *self._target_watches()]
        for watch in (watch for watch in watches if not watch.is_excused):
            yield str(watch.informer), str(watch.informer.resource), watch.freshness
        for schema in self._schemas.values():
            if schema.resource is None:
                yield str(schema.ref), str(schema.ref), schema.freshness

    def _rewire(self) -> None:
        """This runs when the rules or a schema change, and when a watch loses its right."""
        sources, before = self._workloads.assign(self._rules), self._target_watches()
        wanted: dict[str, tuple[ServedRule, TargetSchema]] = {}
        self._targets = {s: self._targets.get(s, {}) for s in self._schemas.values()}
        for key, schema in self._schemas.items():
            if resource := schema.resource:
                rules = [rule for rule in self._rules if _schema_key(rule) == key]
                for rule, watch in self._watch_targets(schema, resource, rules).items():
                    served = ServedRule(
                        rule, resource, watch, sources[rule], self._workloads, schema.doubt
                    )
                    wanted[served.name] = served, schema

        for name, served in list(self._registry.rules.items()):
            if name not in wanted or _connections(served) != _connections(wanted[name][0]):
                self._registry.remove_rule(served)
        for name, (served, schema) in wanted.items():
            if new := name not in self._registry.rules:
                self._registry.add_rule(served)
            self._refresh(self._registry.rules[name], served.resource, schema, new=new)
        for watch in set(before) - set(self._target_watches()):
            watch.stop()

    def _watch_targets(
        self, schema: TargetSchema, resource: Resource, rules: list[Rule]
    ) -> dict[Rule, TargetWatch]:
        needs = {r: target_scopes([r], namespaced=resource.namespaced)[0] for r in rules}
        # One watch serves them all, so it keeps as much as the rule that needs the most.
        reader = next((r.reader for r in rules if r.reader is not read_target), read_target)
        known = {
            need: watch
            for need, watch in self._targets[schema].items()
            if watch.informer.resource.path("x") == resource.path("x") and watch.read is reader
        }
        scopes = share(needs.values(), {n: w.scope for n, w in known.items() if not w.forbidden})
        watches = {watch.scope: watch for watch in known.values()}
        for scope in set(scopes.values()) - watches.keys():
            watches[scope] = TargetWatch(
                self._runtime,
                resource,
                scope,
                reader,
                self._registry,
                self._rewire,
                schema.doubt,
            )
            watches[scope].start()
        self._targets[schema] = {need: watches[scope] for need, scope in scopes.items()}
        return {rule: self._targets[schema][need] for rule, need in needs.items()}

    def _target_watches(self) -> list[TargetWatch]:
        return [*dict.fromkeys(w for watches in self._targets.values() for w in watches.values())]

    def _refresh(
        self, served: ServedRule, resource: Resource, schema: TargetSchema, *, new: bool
    ) -> None:
        """Pass on what can change under a rule without changing its watches."""
        rule = served.rule
        neighbours = [other for other in self._rules if other != rule and rule.shared_types(other)]
        if neighbours != served.neighbours:
            served.neighbours = neighbours
            self._registry.look_again(served)
        shape = schema.shape if rule.to is Destination.TARGET else Shape(keyed=True)
        if not new and (served.resource, served.shape) == (resource, shape):
            return
        served.resource, served.shape, served.drops_versions = resource, shape, False
        served.obstacle = shape.obstacle(rule)
        if served.obstacle:
            log.error("cannot write conditions", kind=str(resource), remedy=served.obstacle)
        elif gap := shape.gap(rule):
            log.warning("some conditions do not fit the CRD", kind=str(resource), remedy=gap)
        # A counter that first appears at 1 has no rate, and an alert would miss it.
        self._runtime.metrics.repairs.labels(resource.kind)
        for condition in rule.types:
            for status in (TRUE, FALSE):
                self._runtime.metrics.transitions.labels(resource.kind, condition, status)
        self._registry.look_again(served)


def _schema_key(rule: Rule) -> tuple[str, str]:
    return rule.kind.key, rule.kind.version


def _connections(served: ServedRule) -> object:
    return served.rule, served.target_watch, served.sources
