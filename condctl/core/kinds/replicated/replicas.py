"""A workload that runs replicas of a pod template, reduced to the facts that the rules read."""

import zlib
from collections.abc import Sequence
from enum import Enum
from typing import Any, ClassVar

from msgspec import Raw

from condctl.core.model.metadata import Metadata, Wire
from condctl.core.model.pods import Pod
from condctl.core.model.workloads import Workload, identity


class Report(Enum):
    """What the workload's own controller says of its rollout.

    The controller misses some rollouts and reports others that never were, so its report is one
    piece of evidence and is never copied. The numbers are stored in checkpoints.
    """

    NOTHING = 0
    DONE = 1
    MOVING = 2
    HELD = 3
    TIMED_OUT = 4
    # It knows of only one revision, which is also true during a first install or a rollback.
    ONE_REVISION = 5


class Replicas(Workload, frozen=True, kw_only=True):
    # Its desired count follows the nodes, and so changes with no change to its spec.
    follows_nodes: ClassVar[bool] = False

    generation: int
    observed_generation: int
    # A checksum of the pod template.
    template: int
    revision: str

    desired: int
    total: int
    updated: int
    ready: int
    available: int
    # Pods that surely run an old template and are due to be replaced.
    outdated: int
    # Every pod that should run the template does, whether or not it is available.
    replaced: bool

    # None: it has no deadline of its own. Infinity: it has been disabled.
    deadline: float | None = None
    paused: bool = False
    on_delete: bool = False
    partition: int = 0
    # Recreate has removed the old pods, and not yet asked for new ones.
    emptied: bool = False
    report: Report = Report.NOTHING
    reported_at: str = ""
    # Text that changes when the controller completes a rollout.
    completion: str = ""
    failure: str = ""
    failing_since: str = ""

    @property
    def has_status(self) -> bool:
        return self.observed_generation > 0

    @property
    def observed(self) -> bool:
        return self.observed_generation >= self.generation

    @property
    def rolled_out(self) -> bool:
        return self.observed and self.replaced and self.available >= self.desired

    def name_causes(self, causes: str, pods: Sequence[Pod]) -> str:
        """The end of a Degraded message."""
        return causes

    def stage_is_done(self, pods: Sequence[Pod]) -> bool:
        """Whether the pods at or above the partition are updated and available."""
        return False

    def is_updated(self, pod: Pod) -> bool:
        """False only for a pod that surely runs an old template."""
        return True


class Spec(Wire):
    template: Raw = Raw(b"{}")
    selector: Raw = Raw(b"{}")


def common_facts(kind: str, meta: Metadata, spec: Spec) -> dict[str, Any]:
    facts = identity(kind, meta, spec.selector)
    facts["generation"] = meta.generation or 1
    facts["template"] = template_checksum(bytes(spec.template))
    return facts


def template_checksum(template: bytes) -> int:
    # API servers before 1.34 print this null in each nested metadata, and later ones do not.
    null = b'"creationTimestamp":null'
    if null in template:
        for printed in (null + b",", b"," + null, null):
            template = template.replace(printed, b"")
    return zlib.crc32(template)
