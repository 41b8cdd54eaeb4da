"""The `Kind` protocol, for any kind that can be read into `Replicas`."""

from collections.abc import Callable

from msgspec import Raw

from condctl.core.kinds.protocol import Tally
from condctl.core.kinds.replicated import saved
from condctl.core.kinds.replicated.deadlines import deadlines, expire, pods_needed_at
from condctl.core.kinds.replicated.details import details
from condctl.core.kinds.replicated.first_sight import first_sight
from condctl.core.kinds.replicated.ladders import judge
from condctl.core.kinds.replicated.memory import Memory, restart_clocks
from condctl.core.kinds.replicated.observation import observe
from condctl.core.kinds.replicated.replicas import Replicas
from condctl.core.kinds.replicated.restore import restore
from condctl.core.kinds.replicated.rollout import Phase
from condctl.core.model.clocks import Moment
from condctl.core.model.policy import Policy
from condctl.core.model.prior import Prior
from condctl.core.model.resources import Resource

_CONTROLLER_REVISIONS = Resource("apps", "v1", "controllerrevisions", "ControllerRevision")


class ReplicatedKind:
    has_pods = True
    first_sight = staticmethod(first_sight)
    observe = staticmethod(observe)
    deadlines = staticmethod(deadlines)
    pods_needed_at = staticmethod(pods_needed_at)
    expire = staticmethod(expire)
    restart_clocks = staticmethod(restart_clocks)
    judge = staticmethod(judge)
    details = staticmethod(details)

    def __init__(
        self,
        resource: Resource,
        short_name: str,
        read: Callable[[bytes | Raw], Replicas],
        revisions: Resource = _CONTROLLER_REVISIONS,
    ) -> None:
        self.revisions = revisions
        self.resource, self.short_name, self._read = resource, short_name, read

    def read(self, data: bytes | Raw) -> Replicas:
        return self._read(data)

    def is_settled(self, workload: Replicas) -> bool:
        return (
            workload.rolled_out and workload.total <= workload.desired and not workload.misscheduled
        )

    def is_news(self, before: Memory, after: Memory) -> bool:
        old, new = before.workload, after.workload
        return not (
            before.at_rest
            and after.at_rest
            and (old.desired, old.available, old.partition)
            == (new.desired, new.available, new.partition)
            and (old.template, old.revision, old.completion)
            == (new.template, new.revision, new.completion)
        )

    def save(self, memory: Memory, now: float) -> bytes:
        return saved.encode(saved.to_saved(memory, now))

    def restore(
        self, record: Raw, gap: float, workload: Replicas, prior: Prior, policy: Policy, at: Moment
    ) -> Memory:
        return restore(saved.decode(record), gap, workload, prior, policy, at)

    def rollout_began(self, memory: Memory) -> float | None:
        return memory.rollout.began

    def tally(self, memory: Memory) -> Tally:
        workload, phase = memory.workload, memory.rollout.phase
        never_changed = workload.generation == 1 and memory.rollout.active
        # One that is first seen in the midst of its first rollout has had no other spec.
        installing = phase is Phase.INSTALLING or never_changed
        return Tally(memory.size, workload.available, installing, memory.version, workload.template)
