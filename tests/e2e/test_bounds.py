"""What the controller holds follows the live objects."""

import asyncio
import gc
import json
from collections import Counter

from condctl.controller.manager import Manager, Settings
from condctl.controller.runtime import Runtime
from condctl.core.config.rules import Entry, Rule
from condctl.core.kinds.deployment import read_deployment
from condctl.core.model.resources import KindRef
from condctl.core.model.selectors import parse_selector
from condctl.core.model.targets import read_target
from condctl.core.select.rights import Leases
from condctl.kube.client import Client
from condctl.kube.kubeconfig import find_access
from condctl.sandbox import manifests
from condctl.telemetry import logs
from condctl.telemetry.metrics import Metrics
from tests.support.bench import scrape


async def until(probe):
    async with asyncio.timeout(120):
        while not probe():
            await asyncio.sleep(0.05)


def census():
    gc.collect()
    timers = [t for t in asyncio.get_running_loop()._scheduled if not t.cancelled()]
    kinds = Counter(type(thing).__name__ for thing in gc.get_objects())
    return kinds["Tracked"] + kinds["Link"], len(timers), kinds["dict"] + kinds["list"]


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
        [targets], [workloads] = manager._wiring._target_watches(), manager._wiring._workloads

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
            pairs.append(
                (
                    read_target(json.dumps({"metadata": metadata})),
                    read_deployment(json.dumps(deployment)),
                )
            )
            targets.changed(None, pairs[-1][0])
            workloads.changed(None, pairs[-1][1])
        await until(lambda: not runtime.queue and series() == 30_000)
        # A target has no timer while it is queued or being judged, so all three places count.
        queue = runtime.queue
        assert len(set().union(queue._timers, queue._active, *queue._lines)) == 10_000

        while pairs:
            target, workload = pairs.pop()
            workloads.changed(workload, None)
            targets.changed(target, None)
        assert (series(), bool(workloads.routes)) == (0, False)

        def is_as_before():
            after = census()
            # Each worker still names the last target that it had.
            return after[0] <= held + 16 and after[1] <= timers + 5 and after[2] <= containers + 500

        await until(is_as_before)
        await manager.stop()
