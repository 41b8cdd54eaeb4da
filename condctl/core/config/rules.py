"""The config as the rest of condctl uses it: checked, with its defaults filled in."""

from collections.abc import Callable
from typing import Literal

from msgspec import Raw, Struct

from condctl.core.config.written import API_VERSION, GROUP
from condctl.core.model.conditions import KSTATUS_TYPES, MAIN_TYPES
from condctl.core.model.errors import InputError
from condctl.core.model.names import ALL_NAMESPACES
from condctl.core.model.selectors import EVERYTHING, Selector
from condctl.core.model.targets import Target, read_operator_status, read_target


class Policy(Struct, frozen=True):
    degraded_after: float = 120.0
    progress_deadline: float = 600.0
    min_available: int = 1
    zero_is_available: bool = False


class Entry(Struct, frozen=True, gc=False):
    """One way to find workloads: by name, by selector, or (with neither) by owner."""

    kind: str = "Deployment"
    name: str = ""
    selector: Selector | None = None
    namespace: str = ""
    optional: bool = False
    policy: Policy = Policy()


class KindRef(Struct, frozen=True):
    """A kind as a person names it: a kind, plural, singular or short name, in any case."""

    name: str
    group: str | None = None
    version: str = ""

    def __str__(self) -> str:
        return f"{self.name}.{self.group}" if self.group else self.name

    @property
    def key(self) -> str:
        """Equal for one kind in any letter case or version."""
        return str(self).lower()

    def same_as(self, other: "KindRef") -> bool:
        return self.key == other.key and self.version == other.version

    @property
    def reader(self) -> Callable[[bytes | Raw], Target]:
        return read_operator_status if self.is_operator_status else read_target

    @property
    def is_operator_status(self) -> bool:
        named = self.name.lower() in ("operatorstatus", "operatorstatuses", "opstatus")
        return named and self.group in (GROUP, None)


OPERATOR_STATUS = KindRef("OperatorStatus", GROUP, API_VERSION.partition("/")[2])


class Rule(Struct, frozen=True):
    """Which objects get conditions, from which workloads, written how."""

    kind: KindRef
    namespace: str = ""
    name: str = ""
    selector: Selector = EVERYTHING
    workloads: tuple[Entry, ...] = (Entry(),)
    prefix: str = ""
    kstatus: bool = False
    strategy: Literal["patch", "apply"] = "patch"
    adopt_from: tuple[str, ...] = ()

    @property
    def types(self) -> tuple[str, ...]:
        # Helm and Flux look for these three by name, so they take no prefix.
        extra = KSTATUS_TYPES if self.kstatus else ()
        return (*(self.prefix + name for name in MAIN_TYPES), *extra)

    def selects(self, target: Target) -> bool:
        return (
            (not target.namespace or self.namespace in (ALL_NAMESPACES, target.namespace))
            and self.name in ("", target.name)
            and self.selector.matches(target.labels)
        )

    def shared_types(self, other: "Rule") -> list[str]:
        """The conditions that both rules would own on an object that both select."""
        if self.kind.key != other.kind.key:
            return []
        return [name for name in self.types if name in other.types]

    def covers(self, other: "Rule") -> bool:
        return (
            self.namespace in (ALL_NAMESPACES, other.namespace)
            and self.name in ("", other.name)
            and set(self.selector.requirements) <= set(other.selector.requirements)
        )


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
