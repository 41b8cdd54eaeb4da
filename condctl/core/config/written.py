"""The config file as it is written. Validation and the JSON Schema both come from these types."""

from typing import TYPE_CHECKING, Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from condctl.core.kinds.table import DEFAULT_KIND, KINDS
from condctl.core.model import durations

GROUP = "condctl.io"
API_VERSION = f"{GROUP}/v1alpha1"

Duration = Annotated[str, Meta(title="Duration", extra_json_schema={"pattern": durations.PATTERN})]
PERCENTAGE = "^(100|[1-9]?[0-9])%$"
Percentage = Annotated[str, Meta(extra_json_schema={"pattern": PERCENTAGE})]

if TYPE_CHECKING:
    KindName = str
else:
    KindName = Literal[tuple(KINDS)]


def _about(text: str) -> Meta:
    return Meta(description=text)


class _Section(Struct, rename="camel", forbid_unknown_fields=True, kw_only=True):
    pass


class Expression(_Section):
    key: str
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist"]
    values: list[str] | None = None


class LabelSelector(_Section):
    match_labels: dict[str, str] | None = None
    match_expressions: list[Expression] | None = None


class PolicySection(_Section):
    degraded_after: Annotated[
        Duration | None, _about("How long a fault must last to be Degraded. Default: 2m.")
    ] = None
    progress_deadline: Annotated[
        Duration | None, _about("For workloads with no deadline of their own. Default: 10m.")
    ] = None
    min_available: Annotated[
        Annotated[int, Meta(ge=1)] | None, _about("Pods needed to be Available. Default: 1.")
    ] = None
    scaled_to_zero: Annotated[
        Literal["Available", "Unavailable"] | None,
        _about("What zero replicas means. Default: Unavailable."),
    ] = None
    max_unavailable: Annotated[
        Annotated[int, Meta(ge=0)] | Percentage | None,
        _about("Pods whose absence is no fault: a count, or such as 10%. Default: 0."),
    ] = None
    unavailable_after: Annotated[
        Duration | None, _about("Available stays True through a shorter gap. Default: 0s.")
    ] = None
    rollout_deadline: Annotated[
        Duration | None, _about("Caps a Deployment's own deadline for a rollout. Default: none.")
    ] = None
    reconcile_deadline: Annotated[
        Duration | None, _about("How long observedGeneration may lag. Default: for ever.")
    ] = None


class WorkloadEntry(_Section):
    """Exactly one of name, selector and owned. {name} and {namespace} are the target's."""

    kind: KindName = DEFAULT_KIND
    name: str | None = None
    selector: str | LabelSelector | None = None
    owned: Annotated[bool, _about("Workloads with an ownerReference to the target.")] = False
    namespace: Annotated[str | None, _about("Default: the target's.")] = None
    optional: Annotated[bool, _about("May be missing, and never affects Available.")] = False
    policy: PolicySection | None = None


class ConditionsSection(_Section):
    prefix: Annotated[str, _about("Web gives WebAvailable, WebProgressing, WebDegraded.")] = ""
    kstatus: Annotated[bool, _about("Adds Ready, Reconciling and Stalled.")] = False


class WriteSection(_Section):
    strategy: Literal["patch", "apply"] = "patch"
    adopt_from: Annotated[
        list[str] | None, _about("Field managers that used to own these conditions.")
    ] = None


class WorkloadsSection(_Section):
    """What a config rule and an OperatorStatus have in common."""

    workloads: list[WorkloadEntry] | None = None
    policy: PolicySection | None = None


class TargetRule(WorkloadsSection, kw_only=True):
    """The objects that get conditions, and the workloads that decide them."""

    api_version: str
    kind: str
    namespace: Annotated[str | None, _about("* for all. Default: the pod's or context's.")] = None
    name: str | None = None
    selector: str | LabelSelector | None = None
    conditions: ConditionsSection | None = None
    write: WriteSection | None = None


class Config(_Section):
    """A condctl config file."""

    api_version: Literal["condctl.io/v1alpha1"]
    kind: Literal["Config"]
    targets: Annotated[list[TargetRule], Meta(min_length=1)]
    metadata: Annotated[dict[str, Any] | None, _about("Ignored.")] = None


def json_schema() -> dict[str, Any]:
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    return dialect | msgspec.json.schema(Config)
