"""What is decided about one workload."""

from msgspec import Struct

from condctl.core.model import messages
from condctl.core.model.conditions import FALSE, TRUE, UNKNOWN, Reason


class Verdict(Struct, frozen=True, gc=False):
    # None: it is unknown.
    holds: bool | None
    reason: Reason
    message: str
    # A target's message should name this workload, although its reason is AsExpected.
    noteworthy: bool = False

    @classmethod
    def about(
        cls, label: str, holds: bool | None, reason: Reason, counts: str = "", causes: str = ""
    ) -> "Verdict":
        """A verdict in the reason's standard words."""
        return cls(holds, reason, messages.clause(label, messages.PHRASES[reason], counts, causes))

    @property
    def status(self) -> str:
        return UNKNOWN if self.holds is None else TRUE if self.holds else FALSE


class Judgement(Struct, frozen=True, gc=False):
    label: str
    available: Verdict
    progressing: Verdict
    degraded: Verdict
    optional: bool = False
