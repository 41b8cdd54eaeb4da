"""Says in a Lease which targets this instance keeps, and learns there who else is running."""

import asyncio
import contextlib
import math
import time
from collections.abc import Sequence

from msgspec.structs import replace

from condctl.cache.cache import Cache
from condctl.config.rules import Rule
from condctl.controller import staleness
from condctl.controller.checkpointer import Checkpointer
from condctl.controller.controller import Runtime
from condctl.controller.rules import ServedRules
from condctl.controller.served import KeptTarget
from condctl.heartbeat import writer_choice
from condctl.heartbeat.format import (
    Beat,
    Standing,
    config_checksum,
    first_seen,
    read_beats,
    with_beats,
)
from condctl.heartbeat.leaderelection import Leadership
from condctl.heartbeat.store import HeartbeatStore
from condctl.kube.errors import ApiError, Forbidden, NotFound
from condctl.kube.flowcontrol import backoff, pause_until
from condctl.selection.rbac import HEARTBEAT_LEASE, Leases, lease_name
from condctl.telemetry.logs import log
from condctl.telemetry.supervisor import LONGEST_STEP, Pulse
from condctl.version import __version__

# Seconds between two beats, and for how long each holds. Two in a row may be lost, and a reader
# still learns of a death within a minute.
CALM = (15.0, 45.0)
# Beside an instance that selects the same targets, each must soon notice the other's end.
CONTESTED = (3.0, 12.0)
# This often it looks for something new to say, which costs no request.
_LOOK_EVERY = 3.0
_SHORTEST_PAUSE = 0.2
_REFUSED_PAUSE = 60.0
# Conditions wait this long at most for the beat that claims their targets.
_CLAIM_TIMEOUT = 2.0
# Overruling another condctl waits this long at most for the beat that may show it to be right.
_RIVAL_TIMEOUT = 5.0
_LAST_BEAT_TIMEOUT = 0.7


class Heartbeat:
    def __init__(
        self,
        runtime: Runtime,
        leases: Leases,
        identity: str,
        rules: ServedRules,
        cache: Cache,
        leadership: Leadership,
        checkpointer: Checkpointer,
    ) -> None:
        self.identity, self._peers = identity, writer_choice.Peers()
        # Some target is also kept by an instance that could judge it differently.
        self._is_contested = False
        self._client, self._leases, self._leadership = runtime.client, leases, leadership
        self._rules, self._cache, self._checkpointer = rules, cache, checkpointer
        self._store = HeartbeatStore(runtime.client, leases.namespace, self.identity)
        self._config, self._derived, self._since = "", "", 0.0
        # The Lease has been asked when this config was first in force.
        self._dated = False
        # What a rival must be able to read before this instance acts on it, and since when.
        self._claim: tuple[object, ...] = ()
        self._claimed_at = 0.0
        # When the latest beat was begun, and the latest that has ended.
        self._begun_at = self._looked_at = -math.inf
        # Nothing waits for a Lease that is turned off or failing.
        self._worth_waiting = leases.heartbeat
        self._tried = not leases.heartbeat
        self._said: Beat | None = None
        self._heard: list[Beat] = []
        self._wanted, self._beaten = asyncio.Event(), asyncio.Event()

    def follow(self, rules: Sequence[Rule]) -> None:
        config = config_checksum(rules, __version__)
        if config != self._config:
            self._config, self._derived = config, lease_name(rules)
            self._since, self._dated = time.time(), False
            if self._said:
                self.wake()

    def standing(self, *, as_holder: bool) -> Standing:
        """A holder is excused a short interruption, and a challenger none."""
        excused = staleness.UNSYNCED_AFTER if as_holder else 0.0
        caches = [freshness for _, _, freshness in self._rules.caches()]
        unsynced = sum(not cache.current and cache.down_for() >= excused for cache in caches)
        undated = not (as_holder or self._tried)
        weight = writer_choice.impairment(unreadable=unsynced + undated, unwritable=0, lacking=0)
        weight += sum(map(staleness.impairment, self._rules))
        return Standing(self.identity, self._config, self._since, weight)

    def superior(self, tracked: KeptTarget) -> writer_choice.Rival | None:
        """The instance to leave this target to."""
        rule = tracked.rule
        rival = self._peers.rival(tracked.resource, tracked.target, rule.types, rule.to)
        if rival and not (rival.has_won or self._is_contested):
            log.warning("taking over targets that another condctl also selects", other=rival.name)
        self._is_contested |= rival is not None
        self._checkpointer.is_outranked |= bool(rival and rival.has_won and rival.is_namesake)
        return rival if rival and rival.has_won else None

    def wake(self) -> None:
        self._wanted.set()

    async def claim(self) -> None:
        """Wait until the Lease has this instance's rules and role, and has shown the others'.

        An older instance that saw a write before its claim would take the write back.
        """
        while (wait := self._ask_for_beat(self._claim_time(), _CLAIM_TIMEOUT)) > 0:
            await pause_until(self._beaten, wait)
        self._tried = True

    def has_looked_since(self, moment: float) -> bool:
        """Whether it knows the others as of then, or cannot. If neither, it asks for a beat."""
        return self._ask_for_beat(moment, _RIVAL_TIMEOUT) <= 0

    async def run(self, pulse: Pulse) -> None:
        failures, beaten_at = 0, 0.0
        while True:
            pulse.expect_within(LONGEST_STEP)
            await pause_until(self._wanted, _LOOK_EVERY)
            every, seconds = CONTESTED if self._is_contested else CALM
            beat = self._describe(seconds)
            news = self._said is None or replace(self._said, renewed=0.0) != beat
            if not (news or self._wanted.is_set() or time.monotonic() - beaten_at >= every):
                continue
            self._wanted.clear()
            # The claim is dated first, so that this beat counts as having made it.
            self._begun_at = max(self._claim_time(), time.monotonic())
            pause = _SHORTEST_PAUSE
            try:
                await self._write(beat)
                failures, beaten_at = 0, time.monotonic()
            except ApiError as error:
                failures += 1
                refused = isinstance(error, Forbidden | NotFound)
                pause = _REFUSED_PAUSE if refused else max(backoff(failures), error.retry_after)
                if failures == 1:
                    self._report(error)
                if refused:
                    self._heard = []
            self._review_peers()
            self._tried, self._worth_waiting, self._looked_at = True, not failures, self._begun_at
            self._beaten.set()
            self._beaten.clear()
            await asyncio.sleep(pause)

    async def stop(self) -> None:
        """Other instances take over at once. Readers allow for a restart until the beat expires."""
        if self._said:
            with contextlib.suppress(ApiError, TimeoutError):
                async with asyncio.timeout(_LAST_BEAT_TIMEOUT):
                    await self._write(replace(self._said, stopped=True))

    def _claim_time(self) -> float:
        rules = ((served, staleness.impairment(served)) for served in self._rules)
        claim = (self._config, self._leadership.is_leading, *rules)
        if claim != self._claim:
            self._claim, self._claimed_at = claim, time.monotonic()
        return self._claimed_at

    def _ask_for_beat(self, since: float, timeout: float) -> float:
        """Returns for how many more seconds to wait for a beat that begins at `since` or later."""
        if self._looked_at >= since or not self._worth_waiting:
            return 0.0
        if self._begun_at < since:
            self.wake()
        return since + timeout - time.monotonic()

    def _describe(self, seconds: float) -> Beat:
        return Beat(
            Standing(self.identity, self._config, self._since),
            (self._leases.name, self._derived),
            tuple(c for served in self._rules for c in staleness.coverages(served, self._cache)),
            seconds=seconds,
            election=self._leases.election,
            standby=not self._leadership.is_leading,
        )

    async def _write(self, beat: Beat) -> None:
        stamped = beat

        def edit(annotations: dict[str, str]) -> dict[str, str]:
            nonlocal stamped
            now, standing = self._client.server_time(), beat.standing
            # What an earlier config covered stays on record, so that it shows as stale.
            replaced = [self._said] if self._said and self._said.key != beat.key else []
            ended = [replace(old, stopped=True) for old in replaced]
            if not self._dated:
                others = [b for b in read_beats(annotations) if b not in replaced]
                since = first_seen(standing, [*others, *ended], now)
                standing = replace(standing, since=since)
            stamped = replace(beat, standing=standing, renewed=round(now, 1))
            return with_beats(annotations, [*ended, stamped], now)

        self._heard = read_beats(await self._store.change(edit))
        self._said = stamped
        if stamped.standing.config == self._config:
            self._since, self._dated = stamped.standing.since, True

    def _review_peers(self) -> None:
        others = (beat for beat in self._heard if beat.standing.identity != self.identity)
        oldest_first = sorted(others, key=lambda beat: beat.renewed)
        self._rules.hear(coverage for beat in oldest_first for coverage in beat.covers)
        if self._said and self._peers.update(self._said, self._heard, self._client.server_time()):
            self._is_contested = self._checkpointer.is_outranked = False
            for served in self._rules:
                self._rules.look_again(served)

    def _report(self, error: ApiError) -> None:
        log.warning(
            "cannot keep the heartbeat; readers cannot tell whether the conditions are current",
            lease=f"{self._leases.namespace}/{HEARTBEAT_LEASE}",
            error=str(error),
        )
