"""What one assessment of a target comes to."""

import math

from msgspec import Struct

from condctl.core.model.clocks import Clock, Deadline, Moment
from condctl.core.model.conditions import Condition
from condctl.core.model.verdicts import Judgement, Verdict
from condctl.core.select.queries import Query

# What a judgement or a clock is about: a workload's uid, a query that has none, or the target.
Subject = str | Query
THE_TARGET = ""


class Overdue(Struct, frozen=True):
    """A clock that is due, but whose data has not been known to be current for that long."""

    subject: Subject
    # The query whose watch the clock depends on. None: the target's own watch.
    source: Query | None
    seconds: float


class Concern(Struct, frozen=True):
    """A need that is not Current, or a bad condition of the operator's. It keeps Ready False."""

    verdict: Verdict
    is_overdue: bool = False
    is_moving: bool = False


class Need(Struct, frozen=True):
    name: str
    state: str
    why: str = ""


class Assessment(Struct):
    conditions: tuple[Condition, ...] = ()
    judgements: dict[Subject, Judgement] = {}
    deadlines: dict[Subject, list[Deadline]] = {}
    # Seconds until it must be made again. Infinity: only an event can change the conditions.
    wait: float = math.inf
    overdue: list[Overdue] = []
    # The uids of the workloads whose pods should be followed.
    pods_wanted: list[str] = []
    pods_pending: bool = False
    needs: list[Need] = []
    concerns: list[Concern] = []
    # The expressions that could not be evaluated, and why.
    complaints: list[str] = []
    timers: dict[int, Clock] = {}

    def add_deadline(
        self, subject: Subject, deadline: Deadline, at: Moment | None, source: Query | None
    ) -> None:
        """Note a running clock and, given the time, look again when it is due."""
        self.deadlines.setdefault(subject, []).append(deadline)
        if at and deadline.at <= at.now:
            self.overdue.append(Overdue(subject, source, at.now - deadline.at))
        elif at:
            self.wait = min(self.wait, deadline.at - at.now)
