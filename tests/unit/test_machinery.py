"""The queue, the health checks, the log throttle and the sandbox's platform check."""

import asyncio
import platform

import aiohttp
import pytest
import structlog
from prometheus_client.parser import text_string_to_metric_families

from condctl.controller.queue import WorkQueue
from condctl.core.model.conditions import Condition
from condctl.kube.pacing import backoff
from condctl.sandbox import programs
from condctl.telemetry import logs
from condctl.telemetry.health import Supervisor
from condctl.telemetry.metrics import Metrics
from condctl.telemetry.server import serve


async def test_news_overtakes_the_backlog_and_a_key_has_one_worker():
    queue = WorkQueue()
    for key in "abc":
        queue.add(key, backlog=True)
    queue.add("c")
    queue.add("c")
    assert await queue.get() == "c"
    queue.add("c")
    assert [await queue.get(), await queue.get(), len(queue)] == ["a", "b", 0]
    queue.done("c")
    assert await queue.get() == "c"


async def test_endless_news_does_not_starve_the_backlog():
    queue = WorkQueue()
    queue.add("old", backlog=True)
    for number in range(100):
        queue.add(number)
    assert "old" in [await queue.get() for _ in range(8)]


async def test_healthz_fails_only_for_a_task_that_died_or_hangs():
    async def idle(pulse):
        await asyncio.Future()

    async def hang(pulse):
        pulse.expect_within(-1)
        await asyncio.Future()

    async def die(pulse):
        raise RuntimeError

    supervisor = Supervisor()
    async with serve("127.0.0.1", 0, supervisor) as port, aiohttp.ClientSession() as session:

        async def healthz():
            reply = await session.get(f"http://127.0.0.1:{port}/healthz")
            return reply.status, await reply.text()

        supervisor.start("idle", idle)
        supervisor.start("stopped", idle).cancel()
        assert await healthz() == (200, "ok\n")
        supervisor.start("a", die)
        supervisor.start("b", hang)
        assert await healthz() == (500, "a has died\nb hangs\n")
    await supervisor.stop()


def test_repeated_errors_are_throttled_and_counted(monkeypatch):
    throttle, now = logs.Throttle(), 0

    def passes(name, level="error"):
        try:
            return throttle(None, level, {"event": "failed", "name": name})
        except structlog.DropEvent:
            return None

    monkeypatch.setattr(logs.time, "monotonic", lambda: now)
    assert [bool(passes("a")) for _ in range(3)] == [True, False, False]
    assert sum(bool(passes(number)) for number in range(100)) == 9
    assert passes("a", "info")
    now = 60
    assert passes("a")["suppressed"] == 91


def test_backoff_is_jittered_and_capped():
    waits = {backoff(10_000) for _ in range(50)}
    assert len(waits) > 1 and min(waits) >= 5 and max(waits) <= 10


def test_a_name_stays_a_label_value():
    name = 'a"} 1\nx{y="\\'
    published = [("Widget", "", name, [Condition("Available", "True", "AsExpected")])]
    families = text_string_to_metric_families(
        b"".join(Metrics().expose(lambda: published)).decode()
    )
    assert [
        s.labels["name"] for f in families if f.name == "condctl_condition" for s in f.samples
    ] == [name]


def test_a_platform_without_a_build_is_told_what_to_do(monkeypatch):
    monkeypatch.delenv(programs.FOLDER_VARIABLE, raising=False)
    monkeypatch.setattr(platform, "system", lambda: "Darwin")
    with pytest.raises(
        programs.SandboxError, match=r"Darwin.*container or VM.*CONDCTL_SANDBOX_BIN"
    ):
        programs.control_plane_folder()
