"""What the controller holds for one target under one rule."""

from typing import TYPE_CHECKING

from condctl.core.config.rules import Rule
from condctl.core.judge.tracker import Tracker
from condctl.core.model.conditions import Condition
from condctl.core.model.targets import Target
from condctl.core.publish.publication import Record

if TYPE_CHECKING:
    from condctl.controller.targets import TargetWatch


class TargetState(Tracker):
    __slots__ = ("adopted", "failures", "gone", "quiet_until", "record", "told", "watch")

    def __init__(self, rule: Rule, target: Target, watch: "TargetWatch") -> None:
        super().__init__(rule, target)
        self.watch = watch
        self.record: Record | None = None
        self.gone = self.adopted = False
        self.failures = 0
        # No write before this time: the server said to wait, or another replica is writing.
        self.quiet_until = 0.0
        # The latest warnings about this target, so that each is given once.
        self.told: tuple[str, ...] = ()

    def published(self) -> dict[str, Condition]:
        """What condctl stands by, even if another writer has just erased it."""
        if self.record:
            return {condition.type: condition for condition in self.record.conditions}
        return self.target.published()

    def identity(self) -> dict[str, str]:
        """The log fields that name this target."""
        target = self.target
        return {
            "kind": self.watch.resource.kind,
            "namespace": target.namespace,
            "name": target.name,
        }
