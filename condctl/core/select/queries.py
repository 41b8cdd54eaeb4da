"""A workload entry, filled in for one target."""

from msgspec import Struct

from condctl.core.config.rules import Entry, Rule
from condctl.core.model import names
from condctl.core.model.selectors import Selector
from condctl.core.model.targets import Target
from condctl.core.model.workloads import Workload


class Query(Struct, frozen=True, gc=False):
    entry: Entry
    namespace: str
    name: str = ""
    selector: Selector | None = None
    owner: str = ""

    def matches(self, workload: Workload) -> bool:
        if workload.deleting or workload.kind != self.entry.kind:
            return False
        if self.namespace not in (workload.namespace, names.ALL_NAMESPACES):
            return False
        if self.selector is not None:
            return self.selector.matches(workload.labels)
        return workload.name == self.name if self.name else self.owner in workload.owners

    def label(self, home: str) -> str:
        """How a message names what was not found."""
        kind, elsewhere = self.entry.kind, self.namespace not in (home, names.ALL_NAMESPACES)
        if self.name:
            return f"{kind} {self.namespace}/{self.name}" if elsewhere else f"{kind} {self.name}"
        where = f" in {self.namespace}" if elsewhere else ""
        if self.selector is not None:
            return f"{kind} matching {self.selector or 'anything'}{where}"
        return f"Owned {kind}{where}"


def query_for(entry: Entry, rule: Rule, target: Target) -> Query:
    # A cluster-scoped target has no namespace of its own, so the rule's stands in.
    home = target.namespace or rule.namespace
    namespace = names.fill(entry.namespace, target.name, home) or home
    if entry.selector is not None:
        return Query(entry, namespace, selector=entry.selector.fill(target.name, home))
    if entry.name:
        return Query(entry, namespace, name=names.fill(entry.name, target.name, home))
    return Query(entry, namespace, owner=target.uid)


def workload_label(workload: Workload, home: str) -> str:
    if workload.namespace == home:
        return f"{workload.kind} {workload.name}"
    return f"{workload.kind} {workload.namespace}/{workload.name}"
