"""The other instances that the heartbeat shows, and which targets to leave to them."""

from collections.abc import Sequence

from msgspec.structs import replace

from condctl.controller.served import ServedRule
from condctl.controller.sinks.announcements import Superseded
from condctl.core.model.targets import Target
from condctl.core.model.text import printable, shorten
from condctl.core.publish.heartbeat import Beat, Coverage, Standing
from condctl.telemetry.logs import log

Claimant = tuple[Standing, Coverage]


class Peers:
    def __init__(self) -> None:
        # Some target is also kept by an instance that could judge it differently.
        self.contested = False
        # An instance that outranks this one writes the same checkpoint.
        self.loses_checkpoint = False
        self._own: list[Claimant] = []
        self._others: list[Claimant] = []
        self._namesakes: set[str] = set()

    def update(self, own: Beat, beats: Sequence[Beat], now: float) -> bool:
        """Whether each target must be looked at again."""
        resources = {coverage.resource for coverage in own.covers}
        writers = [
            beat
            for beat in beats
            if beat.is_running(now)
            and not (beat.standby or beat.standing.identity == own.standing.identity)
            # The election decides between two that take part in it, and sooner.
            and not (beat.election and own.election and beat.leases[0] == own.leases[0])
        ]
        others = [c for beat in writers for c in _claimants(beat) if c[1].resource in resources]
        mine = _claimants(own) if others else []
        if (mine, others) == (self._own, self._others):
            return False
        self._own, self._others = mine, others
        self._namesakes = {b.standing.identity for b in writers if b.leases[0] == own.leases[0]}
        self.contested = self.loses_checkpoint = False
        return True

    def superior(self, served: ServedRule, target: Target) -> Superseded | None:
        if not self._others:
            return None
        about = (served.resource, target, served.rule.types)
        own = next((standing for standing, c in self._own if c.selects(*about)), None)
        if own is None:
            return None
        for other in (
            standing for standing, c in self._others if c.selects(*about) and c.to == served.rule.to
        ):
            name = shorten(printable(other.identity), 120)
            if other.outranks(own):
                self.contested = True
                self.loses_checkpoint |= other.identity in self._namesakes
                sees_more = other.blind < own.blind
                return Superseded(name, "it can read more" if sees_more else "its config is newer")
            if own.outranks(other) and not self.contested:
                self.contested = True
                log.warning("taking over targets that another condctl also selects", other=name)
        return None


def _claimants(beat: Beat) -> list[Claimant]:
    """Blindness counts rule by rule, and nothing else that goes wrong counts at all."""
    return [
        (
            replace(beat.standing, blind=int(coverage.blind)),
            replace(coverage, problem="", unkept={}, more=False, judging=None),
        )
        for coverage in beat.covers
    ]
