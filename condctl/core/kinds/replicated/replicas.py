"""A workload that runs replicas of a pod template, reduced to the facts that the rules read."""

from collections import defaultdict
from collections.abc import Sequence
from enum import Enum
from typing import Any, ClassVar

from msgspec import Raw, field

from condctl.core.kinds.replicated.templates import checksum_and_version
from condctl.core.model.metadata import Metadata, Wire
from condctl.core.model.pods import Pod
from condctl.core.model.policy import Policy, share_of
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
    version: str = ""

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
    min_ready: int = 0
    # How many pods its strategy may take away in a rollout, and how many it may add.
    allowance: int = 0
    surge: int = 0
    # Pods on nodes that its controller no longer counts.
    misscheduled: int = 0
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

    @property
    def unobserved_since(self) -> int | None:
        return None if self.observed else self.observed_generation

    @property
    def present(self) -> int:
        """A Ready pod that is serving out minReadySeconds is not available yet, but not lost."""
        return max(self.available, self.ready) if self.min_ready else self.available

    def is_rolled_out(self, policy: Policy) -> bool:
        """Like `rolled_out`, but without waiting for pods whose absence the policy allows."""
        wanted = self.desired - policy.tolerated(self.desired)
        replaced = self.replaced or (not self.partition and self.updated >= max(self.total, wanted))
        return self.observed and replaced and self.available >= wanted

    def new_pods(self, pods: Sequence[Pod]) -> Sequence[Pod]:
        """The pods of the current template: the group of the right size, or else the latest."""
        groups = defaultdict(list)
        for pod in pods if self.updated else ():
            if not pod.gone:
                groups[pod.revision].append(pod)
        return max(
            groups.values(),
            key=lambda group: (len(group) == self.updated, min(pod.created for pod in group)),
            default=[],
        )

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
    min_ready_seconds: int = 0


class RollingUpdate(Wire):
    max_unavailable: int | str | None = None
    max_surge: int | str | None = None
    partition: int = 0

    def allowance(self, desired: int, default: int | str, *, round_up: bool) -> int:
        given = default if self.max_unavailable is None else self.max_unavailable
        return share_of(desired, given, round_up=round_up)

    def surge(self, desired: int, default: int | str) -> int:
        given = default if self.max_surge is None else self.max_surge
        return share_of(desired, given, round_up=True)


class Strategy(Wire):
    type: str = ""
    rolling_update: RollingUpdate = field(default_factory=RollingUpdate)


def common_facts(kind: str, meta: Metadata, spec: Spec) -> dict[str, Any]:
    facts = identity(kind, meta, spec.selector)
    facts["generation"] = meta.generation or 1
    facts["template"], facts["version"] = checksum_and_version(bytes(spec.template))
    facts["min_ready"] = spec.min_ready_seconds
    return facts
