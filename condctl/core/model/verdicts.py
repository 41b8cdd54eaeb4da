"""What is decided about one workload."""

from msgspec import Struct
from msgspec.structs import replace

from condctl.core.model import messages
from condctl.core.model.conditions import FALSE, TRUE, UNKNOWN, Reason


class Verdict(Struct, frozen=True, gc=False):
    # None: it is unknown.
    holds: bool | None
    reason: Reason
    message: str
    # A target's message should name this workload, although its reason is AsExpected.
    noteworthy: bool = False
    # How many more workloads have the same verdict, and are only counted.
    others: int = 0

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
    # How many more workloads are judged the same, and are only counted.
    others: int = 0

    def counted(self) -> "Judgement":
        """The same, with each verdict standing for those others too."""
        if not self.others:
            return self
        own = (self.available, self.progressing, self.degraded)
        available, progressing, degraded = (replace(v, others=self.others) for v in own)
        return Judgement(self.label, available, progressing, degraded, self.optional)
