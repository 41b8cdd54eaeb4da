"""The config file as it is written. Validation and the JSON Schema both come from these types."""

from typing import TYPE_CHECKING, Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from condctl.core.config.rules import Destination
from condctl.core.kinds.table import ANY_KIND, DEFAULT_KIND, KINDS
from condctl.core.model import durations

GROUP = "condctl.io"
API_VERSION = f"{GROUP}/v1alpha1"

Duration = Annotated[str, Meta(title="Duration", extra_json_schema={"pattern": durations.PATTERN})]
PERCENTAGE = "^(100|[1-9]?[0-9])%$"
Percentage = Annotated[str, Meta(extra_json_schema={"pattern": PERCENTAGE})]

if TYPE_CHECKING:
    KindName = str
    DestinationName = str
else:
    KindName = Literal[(*KINDS, ANY_KIND)]
    DestinationName = Literal[tuple(place.value for place in Destination)]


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


class OwnerKind(_Section):
    api_version: str
    kind: str


class Finder(_Section):
    name: str | None = None
    selector: str | LabelSelector | None = None
    owned: Annotated[bool, _about("Objects with an ownerReference to the target.")] = False
    through: Annotated[
        list[OwnerKind] | None, _about("With owned: the kinds of the owners in between.")
    ] = None
    namespace: Annotated[str | None, _about("Default: the target's.")] = None
    optional: Annotated[bool, _about("May be missing, and never affects Available.")] = False
    policy: PolicySection | None = None


class WorkloadEntry(Finder):
    """One of name, selector, owned and helmRelease. {name} and {namespace} are the target's."""

    kind: Annotated[
        KindName | None, _about(f"Default: {DEFAULT_KIND}, or with helmRelease every kind.")
    ] = None
    helm_release: Annotated[str | None, _about("Workloads that this Helm release made.")] = None
    pool: Annotated[bool, _about("Judges the workloads as one, by their sums.")] = False
    desired: Annotated[str | None, _about("CEL on the target: how many pods a pool wants.")] = None
    version_name: Annotated[str | None, _about("Its name in status.versions.")] = None


class NeedEntry(Finder, kw_only=True):
    """Other objects that the target depends on. One of name, selector and owned."""

    api_version: str
    kind: str
    current: Annotated[str | None, _about("CEL on the object: it is as it should be.")] = None
    failed: Annotated[str | None, _about("CEL on the object: it has failed.")] = None
    in_progress: Annotated[str | None, _about("CEL on the object: it is under way.")] = None


class ConditionsSection(_Section):
    prefix: Annotated[str, _about("Web gives WebAvailable, WebProgressing, WebDegraded.")] = ""
    kstatus: Annotated[bool, _about("Adds Ready, Reconciling and Stalled.")] = False
    include: Annotated[
        list[str] | None, _about("The operator's own conditions that count. * is a wildcard.")
    ] = None


class WriteSection(_Section):
    to: Annotated[DestinationName, _about("Where the conditions go.")] = "target"
    versions: Annotated[bool, _about("Keeps each workload's entry in status.versions.")] = False
    strategy: Literal["patch", "apply"] = "patch"
    adopt_from: Annotated[
        list[str] | None, _about("Field managers that used to own these conditions.")
    ] = None


class WorkloadsSection(_Section):
    """What a config rule and an OperatorStatus have in common."""

    workloads: list[WorkloadEntry] | None = None
    needs: list[NeedEntry] | None = None
    policy: PolicySection | None = None


class TargetRule(WorkloadsSection, kw_only=True):
    """The objects that get conditions, and the workloads that decide them."""

    api_version: str
    kind: str
    namespace: Annotated[str | None, _about("* for all. Default: the pod's or context's.")] = None
    name: str | None = None
    selector: str | LabelSelector | None = None
    suspend_when: Annotated[str | None, _about("CEL on the target: it is not judged.")] = None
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
