"""What the controller holds follows the live objects."""

import asyncio
import gc
import json
from collections import Counter

import pytest

from condctl.config.rules import Entry, Rule
from condctl.controller.controller import Runtime
from condctl.controller.manager import Manager, Settings
from condctl.kube.client import Client
from condctl.kube.kubeconfig import find_access
from condctl.model.meta import KindRef
from condctl.model.selectors import parse_selector
from condctl.sandbox import manifests
from condctl.selection.rbac import Leases
from condctl.telemetry import logs
from condctl.telemetry.metrics import Metrics
from tests.support.bench import scrape


async def until(probe):
    async with asyncio.timeout(400):
        while not probe():
            await asyncio.sleep(0.5)


def census():
    gc.collect()
    timers = [t for t in asyncio.get_running_loop()._scheduled if not t.cancelled()]
    kinds = Counter(type(thing).__name__ for thing in gc.get_objects())
    return kinds["KeptTarget"] + kinds["Link"], len(timers), kinds["dict"] + kinds["list"]


@pytest.mark.slow
async def test_after_10000_targets_come_and_go_nothing_is_left(world):
    """The watches are real. The 40,000 events are handed to them, to spare the API server;
    `make bench` does the same through it, and measures resident memory."""
    logs.configure("error", "json")
    rule = Rule(
        KindRef("Widget", "example.com", "v1"),
        world.name,
        selector=parse_selector("churn"),
        workloads=(Entry(),),
    )
    async with Client(find_access(str(world.kubeconfig), "")) as client:
        runtime = Runtime(client, Metrics())
        manager = Manager(runtime, Settings([rule], Leases(world.name, "condctl"), dry_run=True))
        manager.start()
        await until(lambda: len(manager.caches()) == 2 and not any(manager.caches().values()))
        controller = manager.controller
        workloads, targets = sorted(controller.cache.sources(), key=lambda s: s.reader.is_target)

        def send(source, event, stored):
            source.apply(json.dumps({"type": event, "object": stored}).encode())

        def series():
            return scrape(manager).count("\ncondctl_condition{")

        held, timers, containers = census()
        pairs = []
        for number in range(10_000):
            metadata = {
                "name": f"w{number}",
                "namespace": world.name,
                "uid": f"t{number}",
                "labels": {"churn": ""},
            }
            deployment = manifests.workload(f"w{number}")
            deployment["metadata"] = metadata | {
                "uid": f"d{number}",
                "ownerReferences": [{"uid": f"t{number}"}],
            }
            pairs.append(({"metadata": metadata}, deployment))
            send(targets, "ADDED", pairs[-1][0])
            send(workloads, "ADDED", pairs[-1][1])
        await until(lambda: not controller.queue and series() == 30_000)
        # A target has no timer while it is queued or being judged, so all three places count.
        queue = controller.queue
        assert len(set().union(queue._timers, queue._active, *queue._lines)) == 10_000

        while pairs:
            target, workload = pairs.pop()
            send(workloads, "DELETED", workload)
            send(targets, "DELETED", target)
        await until(lambda: series() == 0)
        assert not controller._routes

        def is_as_before():
            after = census()
            # Each worker still names the last target that it had.
            return after[0] <= held + 16 and after[1] <= timers + 5 and after[2] <= containers + 500

        await until(is_as_before)
        await manager.stop()
