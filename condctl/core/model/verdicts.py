"""What is decided about one workload."""

from msgspec import Struct

from condctl.core.model import messages
from condctl.core.model.conditions import FALSE, TRUE, Reason


class Verdict(Struct, frozen=True, gc=False):
    holds: bool
    reason: Reason
    message: str

    @classmethod
    def about(
        cls, label: str, holds: bool, reason: Reason, counts: str = "", causes: str = ""
    ) -> "Verdict":
        """A verdict in the reason's standard words."""
        return cls(holds, reason, messages.clause(label, messages.PHRASES[reason], counts, causes))

    @property
    def status(self) -> str:
        return TRUE if self.holds else FALSE


class Judgement(Struct, frozen=True, gc=False):
    label: str
    available: Verdict
    progressing: Verdict
    degraded: Verdict
    optional: bool = False
