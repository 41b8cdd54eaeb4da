"""One target's workloads, and the memory of each. `run` keeps one alive; `explain` fills one."""

import math
from collections.abc import Callable, Iterable

from msgspec import Struct

from condctl.core.config import operator_spec
from condctl.core.config.rules import Destination, Entry, Rule
from condctl.core.judge.history import History
from condctl.core.judge.link import Link
from condctl.core.judge.whole import Whole
from condctl.core.kinds.related import Purpose, Related
from condctl.core.model.clocks import Clock, Moment
from condctl.core.model.conditions import Reason
from condctl.core.model.errors import InputError
from condctl.core.model.targets import Target
from condctl.core.model.text import printable, shorten
from condctl.core.model.verdicts import Verdict
from condctl.core.model.workloads import Workload
from condctl.core.select import related
from condctl.core.select.queries import Query, queries_for, workload_label


class SpecLag(Struct, frozen=True):
    """How long an observedGeneration has been behind, and at which generation."""

    generation: int
    clock: Clock


class Tracker:
    __slots__ = (
        "begun",
        "changed",
        "gap",
        "has_subresource",
        "held",
        "links",
        "missing",
        "problem",
        "queries",
        "reasons",
        "rule",
        "spec_lags",
        "target",
        "was_available",
        "whole",
    )

    def __init__(self, rule: Rule, target: Target) -> None:
        self.rule, self.target = rule, target
        self.links: dict[str, Link] = {}
        self.missing: dict[Query, Clock] = {}
        self.spec_lags: dict[str, SpecLag] | None = None
        # The time for which Available has been kept True without enough pods.
        self.gap: Clock | None = None
        self.was_available = False
        self.has_subresource = True
        # These verdicts were published for a fault that no workload has been blamed for yet.
        self.held: dict[str, Verdict] | None = None
        # These are the reasons other than AsExpected that it last came to without them.
        self.reasons: dict[str, Reason] | None = None
        self.queries: tuple[Query, ...] = ()
        self.problem = ""
        # Only a target that uses more than plain workloads has this.
        self.whole: Whole | None = None
        # `recall.begin` has given each link its memory.
        self.begun = False
        # Some memory is not as it was when a checkpoint last took it.
        self.changed = True
        self._read_entries()

    def update_target(self, target: Target) -> bool:
        """Whether the queries have changed, in which case each workload must be seen again."""
        before, self.target = self.target, target
        same = (before.spec_json, before.extras_json) == (target.spec_json, target.extras_json)
        return not same and self._read_entries()

    @property
    def all_queries(self) -> tuple[Query, ...]:
        return self.queries + self.whole.queries if self.whole else self.queries

    @property
    def needs_whole(self) -> bool:
        """Whether there is more to judge than each workload by itself."""
        pools_or_releases = (query.entry.pool or query.release for query in self.queries)
        return bool(self.whole or self.rule.include or any(pools_or_releases))

    @property
    def bearer(self) -> Target:
        """The object that holds the conditions, or a blank one where there is none."""
        if self.rule.to is Destination.TARGET:
            return self.target
        companion = self.whole and self.whole.companion
        return companion or Target(self.target.namespace, self.target.name, "", "", 0, {})

    def more(self) -> Whole:
        self.whole = self.whole or Whole()
        return self.whole

    def label(self, workload: Workload) -> str:
        return workload_label(workload, self.target.namespace)

    def unmatched(self) -> list[Query]:
        """The required entries that find nothing, each by its first query."""
        found = {id(query.entry) for link in self.links.values() for query in link.matched}
        return [
            query
            for query in first_queries(self.queries)
            if id(query.entry) not in found and not (query.entry.optional or query.entry.pool)
        ]

    def requery(self) -> bool:
        """Whether related objects have changed the queries, so that all must be seen again."""
        if not (self.whole and self.whole.leads_on):
            return False
        self.whole.leads_on = False
        return self._read_entries()

    def see(self, workload: Workload, at: Moment, history: Callable[[], History]) -> bool:
        """Advance on one event, and say whether the target should be judged again.

        The workload may be joining the target, or leaving it.
        """
        if isinstance(workload, Related):
            return self.more().see(workload)
        if not (matched := tuple(query for query in self.queries if query.matches(workload))):
            return self.forget(workload)
        link = self.links.get(workload.uid)
        if link is None or not self.begun:
            link = self.links[workload.uid] = Link(workload, matched)
            if self.begun:
                prior = history().prior()
                link.memory = link.kind.first_sight(workload, prior, link.policy, at)
            news = True
        else:
            kind, before, news = link.kind, link.memory, link.matched != matched
            if link.policy.reconcile_deadline < math.inf:
                news = news or link.workload.unobserved_since != workload.unobserved_since
            if self.whole and self.whole.roster:
                news = news or link.workload.labels != workload.labels
            link.workload, link.matched = workload, matched
            link.memory = kind.observe(before, workload, link.policy, at.now)
            news = news or kind.is_news(before, link.memory)
        self.changed |= news
        return news

    def forget(self, workload: Workload) -> bool:
        if isinstance(workload, Related):
            return self.more().forget(workload)
        known = self.links.pop(workload.uid, None) is not None
        self.changed |= known
        return known

    def seen(self) -> list[Workload]:
        others = self.whole.objects.values() if self.whole else ()
        return [*(link.workload for link in self.links.values()), *others]

    def _read_entries(self) -> bool:
        rule, target, before = self.rule, self.target, self.all_queries
        workloads, needs, self.problem = rule.workloads, rule.needs, ""
        if rule.reads_spec:
            try:
                workloads, needs = operator_spec.entries(rule, target)
            except InputError as error:
                workloads, needs, self.problem = (), (), shorten(printable(str(error)), 1024)
        seen = [*self.whole.objects.values()] if self.whole else []
        itself = (target.uid,)

        def queries(entries: tuple[Entry, ...]) -> tuple[Query, ...]:
            found = []
            for entry in dict.fromkeys(entries):
                between = (
                    r
                    for r in seen
                    if r.source.purpose is Purpose.OWNER and r.source.ref in entry.through
                )
                owners = (
                    related.owned_by(target, between) or related.NOBODY if entry.through else itself
                )
                found += queries_for(entry, rule, target, owners)
            return tuple(found)

        own, others = queries(workloads), queries(needs)
        helpers = related.helpers(rule, workloads + needs)
        others += tuple(related.helper_query(entry, rule, target, seen) for entry in helpers)
        if self.whole and (roster := self.whole.roster) and roster.vanished:
            releases = ((query.namespace, query.release) for query in own if query.release)
            others += tuple(related.release_query(*release) for release in dict.fromkeys(releases))
        if own + others == before:
            return False
        # A clock goes on when its query only gains or loses an owner in between.
        clocks = {(query.entry, query.namespace): clock for query, clock in self.missing.items()}
        self.missing = {
            query: clocks[query.entry, query.namespace]
            for query in first_queries(own)
            if (query.entry, query.namespace) in clocks
        }
        self.queries = own
        if others or self.whole:
            self.more().queries = others
        return True


def first_queries(queries: Iterable[Query]) -> list[Query]:
    """One for each entry."""
    found: dict[int, Query] = {}
    for query in queries:
        found.setdefault(id(query.entry), query)
    return list(found.values())
