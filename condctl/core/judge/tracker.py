"""One target's workloads, and the memory of each. `run` keeps one alive; `explain` fills one."""

import math
from collections.abc import Callable
from typing import Any

from msgspec import Struct

from condctl.core.config import operator_spec
from condctl.core.config.rules import Rule
from condctl.core.judge.history import History
from condctl.core.kinds.protocol import Kind
from condctl.core.kinds.table import KINDS
from condctl.core.model.clocks import Clock, Moment
from condctl.core.model.conditions import Reason
from condctl.core.model.errors import InputError
from condctl.core.model.policy import Policy
from condctl.core.model.targets import Target
from condctl.core.model.text import printable, shorten
from condctl.core.model.verdicts import Verdict
from condctl.core.model.workloads import Workload
from condctl.core.select.queries import Query, query_for, workload_label


class Link:
    """A workload as one target sees it. Another target may see it under another policy."""

    __slots__ = ("matched", "memory", "workload")

    def __init__(self, workload: Workload, matched: tuple[Query, ...]) -> None:
        self.workload, self.matched = workload, matched
        # Only the workload's kind knows what this holds. It is None until the tracker has begun.
        self.memory: Any = None

    @property
    def kind(self) -> Kind[Any, Any]:
        return KINDS[self.workload.kind]

    @property
    def query(self) -> Query:
        """The first entry that finds a workload decides its policy."""
        return self.matched[0]

    @property
    def policy(self) -> Policy:
        return self.query.entry.policy

    @property
    def optional(self) -> bool:
        return all(query.entry.optional for query in self.matched)


class Hold(Struct, frozen=True):
    """A published verdict that stands for now, because its workload cannot be told."""

    published: Verdict
    # What the workloads came to by themselves at first. Once that changes, the hold is over.
    replaces: tuple[bool | None, Reason] | None = None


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
        "holds",
        "links",
        "missing",
        "problem",
        "queries",
        "rule",
        "spec_lags",
        "target",
        "was_available",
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
        self.holds: dict[str, Hold] | None = None
        self.queries: tuple[Query, ...] = ()
        self.problem = ""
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

    def label(self, workload: Workload) -> str:
        return workload_label(workload, self.target.namespace)

    def unmatched(self) -> list[Query]:
        """The required entries that find nothing."""
        found = {id(query) for link in self.links.values() for query in link.matched}
        return [q for q in self.queries if id(q) not in found and not q.entry.optional]

    def see(self, workload: Workload, at: Moment, history: Callable[[], History]) -> bool:
        """Advance on one event, and say whether the target should be judged again.

        The workload may be joining the target, or leaving it.
        """
        matched = tuple([query for query in self.queries if query.matches(workload)])
        if not matched:
            return self.forget(workload.uid)
        link = self.links.get(workload.uid)
        if link is None or not self.begun:
            link = self.links[workload.uid] = Link(workload, matched)
            if self.begun:
                prior = history().about(self.label(workload))
                link.memory = link.kind.first_sight(workload, prior, link.policy, at)
            news = True
        else:
            kind, before, news = link.kind, link.memory, link.matched != matched
            if link.policy.reconcile_deadline < math.inf:
                news = news or link.workload.unobserved_since != workload.unobserved_since
            link.workload, link.matched = workload, matched
            link.memory = kind.observe(before, workload, link.policy, at.now)
            news = news or kind.is_news(before, link.memory)
        self.changed |= news
        return news

    def forget(self, uid: str) -> bool:
        known = self.links.pop(uid, None) is not None
        self.changed |= known
        return known

    def _read_entries(self) -> bool:
        entries, self.problem = self.rule.workloads, ""
        if self.rule.reads_spec:
            try:
                entries = operator_spec.entries(self.target)
            except InputError as error:
                entries, self.problem = (), shorten(printable(str(error)), 1024)
        queries = tuple(dict.fromkeys(query_for(e, self.rule, self.target) for e in entries))
        if queries == self.queries:
            return False
        self.queries = queries
        return True
