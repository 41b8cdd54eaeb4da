"""A workload that runs replicas of a pod template, reduced to the facts that the rules read."""

import sys
import zlib
from collections import defaultdict
from collections.abc import Mapping, Sequence
from enum import Enum
from typing import Any, ClassVar

import msgspec
from msgspec import Raw, field
from msgspec.structs import replace

from condctl.model.meta import Metadata, Wire
from condctl.model.pods import Pod, unready
from condctl.model.workloads import Policy, Workload, identity, label_sums, share_of


class _TemplateMeta(Wire):
    labels: dict[str, str | float | bool] | None = None


class _Image(Wire):
    image: str = ""


class _PodSpec(Wire):
    containers: tuple[_Image, ...] = ()


class _Template(Wire):
    metadata: _TemplateMeta | None = None
    spec: _PodSpec = field(default_factory=_PodSpec)


_decode = msgspec.json.Decoder(_Template).decode


def version_of(labels: Mapping[str, object], images: Sequence[str]) -> str:
    # A registry's port is no tag, and neither is a digest.
    tag = next(iter(images), "").partition("@")[0].rpartition("/")[2].partition(":")[2][:128]
    return sys.intern(str(labels.get("app.kubernetes.io/version") or tag))


def _checksum(template: bytes) -> int:
    # API servers before 1.34 print this null in each nested metadata, and later ones do not.
    null = b'"creationTimestamp":null'
    if null in template:
        for printed in (null + b",", b"," + null, null):
            template = template.replace(printed, b"")
    return zlib.crc32(template)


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
    # Its controller makes one pod at a time, and replaces none while another is unready.
    is_ordered: bool = False
    # Of the available pods, this many are in a crash loop that they have yet to outlast.
    unproven: int = 0
    # Pods on dead nodes, which its controller has dropped from the desired count.
    stranded: int = 0
    # Those pods were ready a moment ago and have not been read since, so they may only be leaving.
    stranded_unread: bool = False

    @property
    def size(self) -> int:
        """How many pods it would have if all were well."""
        return self.desired + self.stranded

    @property
    def hides_failures(self) -> bool:
        return True

    @property
    def lacks_pods(self) -> bool:
        return self.total < self.desired or (self.surge > 0 and self.outdated > 0)

    @property
    def may_mislead(self) -> bool:
        """Its controller may be counting other pods than those that matter."""
        return False

    @property
    def needs_its_pods(self) -> bool:
        """Its counts could make Available False by mistake, so its pods are read at once."""
        return False

    @property
    def may_hold_template(self) -> bool:
        """No pod may take a new template until someone acts."""
        return self.paused or ((self.on_delete or self.is_ordered) and self.ready < self.total)

    @property
    def has_status(self) -> bool:
        return self.observed_generation > 0

    @property
    def observed(self) -> bool:
        return self.observed_generation >= self.generation

    @property
    def rolled_out(self) -> bool:
        return self.observed and self.replaced and self.available - self.unproven >= self.desired

    @property
    def unobserved_since(self) -> int | None:
        return None if self.observed else self.observed_generation

    @property
    def present(self) -> int:
        """A Ready pod that is serving out minReadySeconds is not available yet, but not lost."""
        ready = max(self.available, self.ready) if self.min_ready else self.available
        return ready - self.unproven

    def is_rolled_out(self, policy: Policy) -> bool:
        """Like `rolled_out`, but without waiting for pods whose absence the policy allows."""
        wanted = self.desired - policy.tolerated(self.desired)
        replaced = self.replaced or (not self.partition and self.updated >= max(self.total, wanted))
        return self.observed and replaced and self.available - self.unproven >= wanted

    def following(self, before: "Replicas") -> "Replicas":
        """Carry over what the status alone does not show, such as a DaemonSet's dead nodes."""
        return self

    def unconfirmed(self) -> "Replicas":
        """Stop waiting for the pods to confirm the counts: they are read now, or cannot be."""
        return self

    def departed_since(self, before: "Replicas") -> int:
        """How many of its pods have left together with their nodes."""
        return 0

    def held_to(self, before: "Replicas") -> "Replicas":
        """The counts to go by until its pods have been looked at again: no better than before."""
        available = min(self.available, before.available)
        ready, unproven = min(self.ready, before.ready), min(before.unproven, available)
        return replace(self, ready=ready, available=available, unproven=unproven)

    def recounted(self, pods: Sequence[Pod], unproven: int) -> "Replicas":
        """The counts, less the pods that are not wanted or not really up.

        A pod that is between two crashes is not `ready`. `unproven` of those count as available.
        """
        serving = sum(pod.ready and not pod.gone for pod in self.wanted(pods))
        # A saved file may hold only some of its pods, and the others get the benefit of the doubt.
        unlisted = 0 if pods and self.may_mislead else max(0, self.total - len(pods))
        ready = min(self.ready, serving + unlisted + unproven)
        available = min(self.available, serving + unlisted + unproven)
        unproven = max(0, min(unproven, available - serving - unlisted))
        return replace(self, ready=ready, available=available, unproven=unproven)

    def wanted(self, pods: Sequence[Pod]) -> Sequence[Pod]:
        """The pods that a scale-down is not about to remove."""
        return pods

    def blockers(self, pods: Sequence[Pod]) -> list[Pod]:
        """The broken old pods that its controller will never replace by itself."""
        if not ((self.on_delete or self.is_ordered) and self.observed):
            return []
        old = (pod for pod in unready(self.wanted(pods)) if not self.is_updated(pod))
        return [pod for pod in old if not pod.on_dead_node]

    def new_pods(self, pods: Sequence[Pod]) -> Sequence[Pod]:
        """The pods of the current template: the group of the right size, or else the latest."""
        groups = defaultdict(list)
        for pod in pods:
            if not pod.gone and (self.updated or pod.failure):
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


def observed_generation(meta: Metadata, given: int, *counts: object) -> int:
    """A manifest that was trimmed by hand can have a status and no generations."""
    return given or int(not meta.generation and any(counts))


def common_facts(kind: str, meta: Metadata, spec: Spec) -> dict[str, Any]:
    facts = identity(kind, meta, spec.selector)
    facts["generation"] = meta.generation or 1
    template = _decode(spec.template)
    labels = (template.metadata and template.metadata.labels) or {}
    facts["template"] = _checksum(bytes(spec.template))
    facts["version"] = version_of(labels, [one.image for one in template.spec.containers])
    facts["pod_labels"] = label_sums(labels)
    facts["min_ready"] = spec.min_ready_seconds
    return facts
