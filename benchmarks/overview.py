"""How long `condctl status all -A` takes for a cluster of Deployments with their pods."""

import asyncio
import statistics
import time

from benchmarks.contenders import servers_at_rest
from benchmarks.fleet import Fleet
from benchmarks.pods import Pods
from condctl.kube.client import Client
from condctl.kube.kubeconfig import find_access
from condctl.sandbox.cluster import Cluster
from tests.support import plane
from tests.support.process import BIN, environment, run_command

DEPLOYMENTS, RUNS = 2000, 5


def measure() -> dict[str, float]:
    with Cluster(controllers=False) as cluster:
        plane.install_common_crds(cluster.api)
        asyncio.run(_populate(cluster))
        env, times = environment(cluster.folder, KUBECONFIG=str(cluster.kubeconfig)), []
        for _ in range(RUNS):
            started = time.perf_counter()
            done = run_command([BIN / "condctl", "status", "all", "-A"], env)
            times.append(time.perf_counter() - started)
            assert done.stdout.endswith(f"{DEPLOYMENTS} Healthy ({DEPLOYMENTS} workloads)\n")
    return {"median_s": statistics.median(times), "slowest_s": max(times)}


async def _populate(cluster: Cluster) -> None:
    async with Client(find_access(str(cluster.kubeconfig), "")) as client:
        fleet = Fleet(client, "overview", DEPLOYMENTS)
        await fleet.create_namespace()
        await fleet.populate()
        await Pods(fleet).populate()
    await servers_at_rest(cluster)
