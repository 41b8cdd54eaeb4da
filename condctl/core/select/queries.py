"""An entry, filled in for one target."""

from msgspec import Struct

from condctl.core.config.rules import Entry, Rule
from condctl.core.kinds.table import ANY_KIND, DEFAULT_KIND
from condctl.core.model import names
from condctl.core.model.selectors import Selector
from condctl.core.model.targets import Target
from condctl.core.model.workloads import Workload


class Query(Struct, frozen=True, gc=False):
    """One kind, found in one way. An entry can come to several."""

    entry: Entry
    kind: str
    namespace: str
    name: str = ""
    selector: Selector | None = None
    owners: frozenset[str] = frozenset()
    release: str = ""

    def matches(self, workload: Workload) -> bool:
        if workload.deleting or workload.kind != self.kind or workload.source != self.entry.source:
            return False
        if workload.namespace and self.namespace not in (workload.namespace, names.ALL_NAMESPACES):
            return False
        if self.selector is not None:
            return self.selector.matches(workload.labels)
        if self.name or self.release:
            return workload.name == self.name if self.name else workload.release == self.release
        return not self.owners.isdisjoint(workload.owners)

    def label(self, home: str) -> str:
        """How a message names what was not found. An entry is named by its first query."""
        kind, elsewhere = self.kind, self.namespace not in (home, names.ALL_NAMESPACES)
        # Checkpoints key the clock of a missing workload by these words, so they must stay.
        if self.entry.kind == ANY_KIND and kind == DEFAULT_KIND and not self.entry.is_default:
            kind = "Workload"
        if self.name:
            return f"{kind} {self.namespace}/{self.name}" if elsewhere else f"{kind} {self.name}"
        where = f" in {self.namespace}" if elsewhere else ""
        if self.selector is not None:
            return f"{kind} matching {self.selector or 'anything'}{where}"
        if self.release:
            return f"Workload of release {self.release}{where}"
        through = "".join(f" through {owner.name}" for owner in self.entry.through[-1:])
        return f"Owned {kind}{through}{where}"


def queries_for(entry: Entry, rule: Rule, target: Target, owners: tuple[str, ...]) -> list[Query]:
    """`owners` are the uids that an owned object must name one of."""
    # A cluster-scoped target has no namespace of its own, so the rule's stands in.
    home = target.namespace or rule.namespace
    namespace = names.fill(entry.namespace, target.name, home) or home
    found = []
    for kind in rule.kinds_of(entry):
        if entry.selector is not None:
            found.append(Query(entry, kind, namespace, "", entry.selector.fill(target.name, home)))
        if entry.helm_release:
            release = names.fill(entry.helm_release, target.name, home)
            found.append(Query(entry, kind, namespace, release=release))
        elif entry.name:
            found.append(Query(entry, kind, namespace, names.fill(entry.name, target.name, home)))
        elif entry.selector is None:
            found.append(Query(entry, kind, namespace, owners=frozenset(owners)))
    return found


def workload_label(workload: Workload, home: str) -> str:
    if workload.namespace in (home, ""):
        return f"{workload.kind} {workload.name}"
    return f"{workload.kind} {workload.namespace}/{workload.name}"
