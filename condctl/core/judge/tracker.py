"""One target's workloads and their memory. `run` keeps one alive; `explain` fills one once."""

from collections.abc import Callable, Mapping

from condctl.core.config import operator_status
from condctl.core.config.rules import Entry, Policy, Rule
from condctl.core.judge.decision import decide, undecided
from condctl.core.kinds.first_sight import Prior, adopt, first_sight, recall
from condctl.core.kinds.memory import Clock, Memory, observe
from condctl.core.kinds.verdicts import Judgement, judge, judge_missing
from condctl.core.kinds.workloads import Workload
from condctl.core.model import messages
from condctl.core.model.conditions import Condition, Reason
from condctl.core.model.errors import InputError
from condctl.core.model.targets import Target
from condctl.core.model.text import printable, shorten
from condctl.core.select.queries import Query, query_for, workload_label


class Link:
    """A workload as one target sees it. Another target may see it under another policy."""

    __slots__ = ("matched", "memory")

    def __init__(self, memory: Memory, matched: tuple[Query, ...]) -> None:
        self.memory, self.matched = memory, matched

    @property
    def policy(self) -> Policy:
        return self.matched[0].entry.policy

    @property
    def optional(self) -> bool:
        return all(query.entry.optional for query in self.matched)


class Tracker:
    __slots__ = ("links", "missing", "problem", "queries", "rule", "target")

    def __init__(self, rule: Rule, target: Target) -> None:
        self.rule, self.target = rule, target
        self.links: dict[str, Link] = {}
        self.missing: dict[Query, Clock] = {}
        self.queries: tuple[Query, ...] = ()
        self.problem = ""
        self.read_spec()

    def read_spec(self) -> None:
        """Work out which workloads to look for. If that changes, each must be seen again."""
        entries: tuple[Entry, ...] = self.rule.workloads
        self.problem = ""
        if self.rule.kind.is_operator_status:
            try:
                entries = operator_status.entries(self.target)
            except InputError as error:
                entries, self.problem = (), shorten(printable(str(error)), 1024)
        queries = tuple(dict.fromkeys(query_for(e, self.rule, self.target) for e in entries))
        if queries != self.queries:
            self.queries = queries

    def label(self, workload: Workload) -> str:
        return workload_label(workload, self.target.namespace)

    def see(
        self,
        workload: Workload,
        now: float,
        wall: float,
        published: Callable[[], Mapping[str, Condition]],
    ) -> bool:
        """Advance on one event, and say whether it may have changed a condition.

        The workload may be joining the target, or leaving it.
        """
        matched = tuple([query for query in self.queries if query.matches(workload)])
        link = self.links.get(workload.uid)
        if not matched:
            return self.links.pop(workload.uid, None) is not None
        if link is None:
            prior = self._prior(published(), self.label(workload))
            memory = first_sight(workload, prior, matched[0].entry.policy, now, wall)
            self.links[workload.uid] = Link(memory, matched)
            return True
        before, same_entries, link.matched = link.memory, link.matched == matched, matched
        link.memory = observe(before, workload, link.policy, now)
        same_counts = (before.workload.desired, before.workload.available) == (
            workload.desired,
            workload.available,
        )
        return not (same_entries and same_counts and before.at_rest and link.memory.at_rest)

    def note_missing(
        self, now: Callable[[Query], float], published: Callable[[], Mapping[str, Condition]]
    ) -> None:
        """Start a clock for each required entry that finds nothing, and stop the others."""
        found = {id(query) for link in self.links.values() for query in link.matched}
        self.missing = {
            query: self.missing.get(query)
            or Clock(now(query), self._was_missing(query, published()))
            for query in self.queries
            if id(query) not in found and not query.entry.optional
        }

    def adopt(self, published: Mapping[str, Condition]) -> None:
        """Agree with the faults that another replica has published."""
        for link in self.links.values():
            rollout = link.memory.rollout
            # A deadline published a moment ago may be about the template before this one.
            if rollout and rollout.started is not None:
                continue
            link.memory = adopt(
                link.memory, self._prior(published, self.label(link.memory.workload))
            )
        for query, clock in self.missing.items():
            if self._was_missing(query, published):
                self.missing[query] = Clock(clock.since, expired=True)

    def judgements(self) -> list[Judgement]:
        present = [
            judge(self.label(link.memory.workload), link.memory, link.policy, link.optional)
            for link in self.links.values()
        ]
        home = self.target.namespace
        return present + [judge_missing(q.label(home), clock) for q, clock in self.missing.items()]

    def conditions(self, judgements: list[Judgement]) -> tuple[Condition, ...]:
        if self.problem:
            return undecided(self.rule, Reason.INVALID_SPEC, self.problem)
        if not self.queries:
            return undecided(self.rule, Reason.NO_WORKLOADS, messages.NO_WORKLOADS)
        return decide(self.rule, judgements)

    def _prior(self, published: Mapping[str, Condition], label: str) -> Prior:
        return recall(published, self.rule.prefix, label)

    def _was_missing(self, query: Query, published: Mapping[str, Condition]) -> bool:
        prior = self._prior(published, query.label(self.target.namespace))
        return prior.fault_reason is Reason.WORKLOAD_MISSING
