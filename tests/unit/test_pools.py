"""A pool's verdict, when its members or condctl itself are replaced at an awkward time."""

import asyncio
import copy

import pytest

from condctl.config.rules import Entry, Rule
from tests.support.bench import WIDGET
from tests.support.simulation import SimPod
from tests.support.stage import Stage
from tests.support.virtual_time import in_virtual_time

pytestmark = pytest.mark.usefixtures("logs")
PODS = Rule(WIDGET, "ns", workloads=(Entry("Pod", pool=True),))
DEPLOYMENTS = Rule(WIDGET, "ns", workloads=(Entry(pool=True),))


def put_pod(stage, pod, state):
    pod.become(state, stage.now)
    stored = pod.json()
    stored["metadata"]["ownerReferences"] = [{"uid": "main", "controller": True}]
    stage.api.put("pods", stored)
    return pod


def add_pod(stage, name, state):
    return put_pod(stage, SimPod(name, 1, stage.now, 0, since=stage.now), state)


def add_worker(stage, name):
    stage.owners[name] = "main"
    return stage.add("Deployment", name, desired=1)


@pytest.mark.parametrize("crashed_before_the_start", [0, 100, 1000])
@in_virtual_time
async def test_a_reported_loss_stands_until_the_pod_in_its_place_is_ready(crashed_before_the_start):
    stage = Stage()
    _, lost = (add_pod(stage, name, "ready") for name in ("a", "b"))
    await asyncio.sleep(1000)
    put_pod(stage, lost, "crash")
    await asyncio.sleep(crashed_before_the_start)
    stage.start(PODS)
    async with asyncio.timeout(200):
        while stage.api.state() != "TFT":
            await asyncio.sleep(0.1)
    stage.published.clear()

    replacement = add_pod(stage, "c", "starting")
    stage.api.delete("pods", "b")
    await asyncio.sleep(300)
    assert stage.states() == ["TFT"]
    put_pod(stage, replacement, "ready")
    await asyncio.sleep(60)
    assert stage.states() == ["TFT", "TFF"]


@pytest.mark.parametrize("checkpoint", ["current", "from the install", "none"])
@in_virtual_time
async def test_a_member_that_joins_a_whole_pool_is_scaling_after_any_restart(checkpoint):
    stage = Stage().open()
    stage.startup = 100
    add_worker(stage, "w0")
    manager = stage.start(DEPLOYMENTS)
    await asyncio.sleep(50)
    early = copy.deepcopy(stage.api.objects["leases"])
    await asyncio.sleep(100)
    add_worker(stage, "w1")
    await asyncio.sleep(20)
    assert stage.conditions()[1] == ("False", "Scaling")

    await manager.stop()
    if checkpoint != "current":
        stage.api.objects["leases"] = early if checkpoint == "from the install" else {}
    stage.start(DEPLOYMENTS)
    await asyncio.sleep(200)
    assert stage.states() == ["FTF", "TFF"]
