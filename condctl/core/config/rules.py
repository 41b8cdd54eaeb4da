"""The config as the rest of condctl uses it: checked, with its defaults filled in."""

from enum import StrEnum
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from condctl.core.kinds.related import Source
from condctl.core.kinds.table import ANY_KIND, DEFAULT_KIND, KINDS
from condctl.core.model.conditions import KSTATUS_TYPES, MAIN_TYPES
from condctl.core.model.errors import InputError
from condctl.core.model.names import ALL_NAMESPACES
from condctl.core.model.policy import Policy
from condctl.core.model.resources import OPERATOR_STATUSES, KindRef
from condctl.core.model.selectors import EVERYTHING, Selector
from condctl.core.model.targets import (
    Target,
    TargetReader,
    read_target,
    read_target_with_spec,
    read_whole_target,
)


class Entry(Struct, frozen=True, gc=False):
    """One way to find objects: by name, selector or Helm release, or (with none) by owner."""

    kind: str = DEFAULT_KIND
    name: str = ""
    selector: Selector | None = None
    namespace: str = ""
    optional: bool = False
    policy: Policy = Policy()
    helm_release: str = ""
    through: tuple[KindRef, ...] = ()
    # It names no kind, and so has those of its rule's `default_kinds`.
    is_default: bool = False
    pool: bool = False
    desired: str = ""
    version_name: str = ""
    # It finds objects that are not workloads.
    source: Source | None = None


ALL_OWNED = Entry(ANY_KIND, is_default=True)


class Destination(StrEnum):
    TARGET = "target"
    COMPANION = OPERATOR_STATUSES.kind
    METRICS = "metrics"


class Rule(Struct, frozen=True):
    """Which objects get conditions, from which workloads, written how."""

    kind: KindRef
    namespace: str = ""
    name: str = ""
    selector: Selector = EVERYTHING
    workloads: tuple[Entry, ...] = (ALL_OWNED,)
    prefix: str = ""
    kstatus: bool = False
    strategy: Literal["patch", "apply"] = "patch"
    adopt_from: tuple[str, ...] = ()
    # Each target names its own workloads and policy in its spec, and its status is all condctl's.
    reads_spec: bool = False
    needs: tuple[Entry, ...] = ()
    # The kinds that a spec may name as needs. None: any, for a reader with rights of their own.
    need_kinds: tuple[KindRef, ...] | None = None
    suspend_when: str = ""
    include: tuple[str, ...] = ()
    # What times the conditions of `include`.
    policy: Policy = Policy()
    to: Destination = Destination.TARGET
    versions: bool = False
    # This is declared, by --workload-kinds. A refusal never means that a kind can be done without.
    default_kinds: tuple[str, ...] = tuple(KINDS)

    @property
    def selection(self) -> str:
        """Which conditions on which objects. The Lease's name hashes it, so it must stay."""
        return f"{self.kind.key}|{self.namespace}|{self.name}|{self.selector}|{self.prefix}"

    @property
    def reader(self) -> TargetReader:
        if self.reads_spec:
            return read_target_with_spec
        whole = self.suspend_when or self.versions or any(e.desired for e in self.workloads)
        return read_whole_target if whole else read_target

    @property
    def owns_status(self) -> bool:
        """Its conditions go onto an OperatorStatus, all of whose status is condctl's."""
        return self.reads_spec or self.to is Destination.COMPANION

    @property
    def types(self) -> tuple[str, ...]:
        # Helm and Flux look for these three by name, so they take no prefix.
        extra = KSTATUS_TYPES if self.kstatus else ()
        return (*(self.prefix + name for name in MAIN_TYPES), *extra)

    def kinds_of(self, entry: Entry) -> tuple[str, ...]:
        if entry.is_default:
            return self.default_kinds
        return tuple(KINDS) if entry.kind == ANY_KIND else (entry.kind,)

    def selects(self, target: Target) -> bool:
        return (
            (not target.namespace or self.namespace in (ALL_NAMESPACES, target.namespace))
            and self.name in ("", target.name)
            and self.selector.matches(target.labels)
            and not (self.reads_spec and target.is_companion)
        )

    def shared_types(self, other: "Rule") -> list[str]:
        """The conditions that both rules would own on an object that both select."""
        # Two rules must also differ in their series, so it does not matter where each writes.
        if self.kind.key != other.kind.key:
            return []
        return [name for name in self.types if name in other.types]

    def covers(self, other: "Rule") -> bool:
        return (
            self.namespace in (ALL_NAMESPACES, other.namespace)
            and self.name in ("", other.name)
            and set(self.selector.requirements) <= set(other.selector.requirements)
        )


def placed(rules: list[Rule], namespace: str) -> list[Rule]:
    """The rules, with this namespace for those that name none."""
    rules = [replace(rule, namespace=rule.namespace or namespace) for rule in rules]
    refuse_overlap(rules)
    return rules


def refuse_overlap(rules: list[Rule]) -> None:
    """Refuse rules that are sure to clash. Those that only might are checked on each object."""
    for later, rule in enumerate(rules):
        for earlier, other in enumerate(rules[:later]):
            if (rule.covers(other) or other.covers(rule)) and (shared := rule.shared_types(other)):
                raise InputError(
                    f"targets[{earlier}] and targets[{later}] would both own {shared[0]} on the "
                    f"same {rule.kind.name}; narrow one, or give it another conditions.prefix "
                    "and leave kstatus to the other"
                )


def check_target_group(group: str | None) -> None:
    if group in ("", "apps", "batch"):
        raise InputError(
            "a target must be a custom resource: condctl never writes to a workload "
            "or another built-in kind"
        )
