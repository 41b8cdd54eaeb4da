"""A workload of any kind, reduced to the facts that the rules read."""

from enum import Enum, auto

import msgspec
from msgspec import Struct

from condctl.core.model.selectors import Selector, structured_selector

PLURALS = {"Deployment": "deployments", "StatefulSet": "statefulsets", "DaemonSet": "daemonsets"}


class Report(Enum):
    """What the workload's controller says of its rollout. Evidence, never the verdict."""

    NOTHING = auto()
    DONE = auto()
    MOVING = auto()
    HELD = auto()
    TIMED_OUT = auto()


class Workload(Struct, frozen=True, kw_only=True, gc=False):
    kind: str
    namespace: str
    name: str
    uid: str
    labels: dict[str, str]
    owners: tuple[str, ...]
    selector_json: bytes
    created: str
    deleting: bool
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
    first_ordinal: int = 0
    # Recreate has removed the old pods, and not yet asked for new ones.
    emptied: bool = False
    report: Report = Report.NOTHING
    reported_at: str = ""
    failure: str = ""
    failing_since: str = ""

    @property
    def observed(self) -> bool:
        return self.observed_generation >= self.generation

    @property
    def rolled_out(self) -> bool:
        return self.observed and self.replaced and self.available >= self.desired

    def pod_selector(self) -> Selector:
        return structured_selector(msgspec.json.decode(self.selector_json) or {})
