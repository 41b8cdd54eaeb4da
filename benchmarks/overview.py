"""How long `condctl status all -A` takes for a cluster of Deployments with their pods."""

import asyncio
import json
import statistics
import time

from benchmarks.fleet import NOW, Fleet, Json, in_parallel, realistic_deployment
from condctl.kube.client import Client
from condctl.kube.kubeconfig import find_access
from condctl.sandbox.cluster import Cluster
from tests.support import plane
from tests.support.process import BIN, environment, run_command

DEPLOYMENTS, PODS_EACH, RUNS = 2000, 3, 5
_RUNNING = {"ready": True, "state": {"running": {"startedAt": NOW}}, "image": "", "imageID": ""}
_STATUS = {
    "phase": "Running",
    "conditions": [{"type": "Ready", "status": "True", "lastTransitionTime": NOW}],
    "containerStatuses": [{"name": name, **_RUNNING} for name in ("service", "proxy")],
}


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
        fleet, pods = Fleet(client, "overview", DEPLOYMENTS), "/api/v1/namespaces/overview/pods"

        async def create_pods(name: str) -> None:
            for number in range(PODS_EACH):
                pod = json.loads(await client.request("POST", pods, body=_pod(name, number)))
                await fleet.merge(f"{pods}/{pod['metadata']['name']}/status", {"status": _STATUS})

        await fleet.create_namespace()
        await fleet.populate()
        await in_parallel(create_pods, fleet.names)


def _pod(deployment: str, number: int) -> Json:
    owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": f"{deployment}-5d9c"}
    metadata = {
        "name": f"{deployment}-5d9c-{number}",
        "labels": {"app": deployment, "pod-template-hash": "5d9c"},
        "ownerReferences": [owner | {"uid": deployment, "controller": True}],
    }
    return {
        "metadata": metadata,
        "spec": realistic_deployment(deployment)["spec"]["template"]["spec"],
    }
