"""Time, as the rules are given it. They never read a clock themselves."""

from msgspec import Struct

from condctl.model.conditions import Reason

# The API's timestamps are cut to the second, so an event can look this much older than it is.
ROUNDING = 1.0


class Moment(Struct, frozen=True, gc=False):
    # Seconds on a clock that only moves forward, and that stops while a watch is down.
    now: float
    # The time of day, to compare with the timestamps in objects.
    wall: float
    # How long ago the watch was last heard from, and how long ago a consistent read agreed with it.
    lag: float = 0.0
    unverified: float = 0.0

    @property
    def known(self) -> float:
        """Clocks may run out up to here. A watch can be late, so its word is not enough."""
        return self.now - max(self.lag, self.unverified)

    def reading_at(self, wall: float) -> float:
        """What `now` was at this time of day."""
        return self.now - (self.wall - wall)


class Clock(Struct, frozen=True, gc=False):
    """How long something has lasted."""

    # Counting from here gives only the time that condctl has watched, or has had proved to it.
    since: float
    # It may have lasted this much longer, in time that nobody was watching.
    unwatched: float = 0.0
    # It has lasted long enough to be a fault, and stays one until its cause is gone.
    expired: bool = False
    # It has stood still since this time.
    paused_at: float | None = None

    def paused(self, now: float) -> "Clock":
        if self.paused_at is not None:
            return self
        return Clock(self.since, self.unwatched, self.expired, now)

    def resumed(self, now: float) -> "Clock":
        """The clock as it goes on from where it was paused, if it was."""
        if self.paused_at is None:
            return self
        return Clock(self.since + now - self.paused_at, self.unwatched, self.expired)

    def with_gap(self, seconds: float) -> "Clock":
        return self if self.expired else Clock(self.since, self.unwatched + seconds)

    def proved_since(self, proof: float | None) -> "Clock":
        """Count the unwatched time from `proof` on, when an object says that it had begun."""
        if proof is None or not self.unwatched:
            return self
        return Clock(min(self.since, max(self.since - self.unwatched, proof)))

    def run_out(self) -> "Clock":
        return Clock(self.since, expired=True)

    def deadline(self, limit: float, reason: Reason) -> "Deadline":
        return Deadline(self.since + limit, reason, self.unwatched)


class Deadline(Struct, frozen=True, order=True, gc=False):
    """At this time Degraded gets this reason, unless something changes first."""

    at: float
    reason: Reason
    unwatched: float = 0.0
    # What it times began after all that another process has published, so explains none of that.
    is_new: bool = False
    # Nothing is being timed. The object only has to be looked at again then, as a CronJob has when
    # its next run is due.
    is_reminder: bool = False

    @property
    def earliest(self) -> float:
        """When it is due if all of the unwatched time turns out to count."""
        return self.at - self.unwatched


class SavedClock(Struct, frozen=True, array_like=True, omit_defaults=True, gc=False):
    """A clock in a checkpoint, in milliseconds. One that has run out never changes."""

    expired: bool = False
    watched: int = 0
    unwatched: int = 0

    @classmethod
    def of(cls, clock: Clock, now: float) -> "SavedClock":
        if clock.expired:
            return cls(True)
        watched = (now if clock.paused_at is None else clock.paused_at) - clock.since
        return cls(False, round(watched * 1000), round(clock.unwatched * 1000))

    def resumed(self, now: float) -> Clock:
        return Clock(now - self.watched / 1000, self.unwatched / 1000, self.expired)
