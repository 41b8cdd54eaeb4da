"""Latency, CPU, memory and start time for one size of fleet. Deployment status is set directly."""

import asyncio
import itertools
import signal
import statistics
import sys
import time

from benchmarks.contenders import Contender, server_cpu
from benchmarks.fleet import NOW, Fleet, in_parallel
from condctl.core.model.policy import Policy
from condctl.core.publish.ledger import DATA_KEY
from condctl.kube.listing import PAGE_SIZE
from condctl.sandbox.cluster import Cluster
from condctl.sandbox.processes import end, spawn

Figures = dict[str, float]
TRANSITIONS, ROUNDS, STEADY_SECONDS, BURST = 300, 5, 60, 8
# For each figure: how many events a round has, how many come at a time, and the pause after those.
# The pauses are long enough for each event, or each burst, to find the watch at rest.
_IDLE_EVENTS = {
    "event_cpu_us": (60, 1, 0.02),
    "burst_cpu_us": (400, BURST, 0.0),
    "lone_burst_cpu_us": (80, BURST, 0.15),
}
_SCRAPER = (
    "import sys\nfrom tests.support.process import fetch\nfor _ in range(500): fetch(sys.argv[1])"
)


async def measure(
    cluster: Cluster, fleet: Fleet, apart: Fleet, name: str, *, thorough: bool = False
) -> Figures:
    """`apart` is a fleet of one that no contender watches, for the baseline.

    `thorough` adds what only condctl has: scrapes, the checkpoint, a relist and a restart.
    """
    await fleet.clear_conditions()
    watch = await fleet.follow()
    started, server_before = time.perf_counter(), server_cpu(cluster)
    with Contender(name, cluster, fleet.namespace) as contender:
        figures: Figures = {}
        if len(fleet.names) >= 1000:
            await fleet.until(lambda: len(fleet.seen) >= 100)
            # One that is still at the back of the queue.
            last = fleet.names[-BURST - 1]
            figures["transition_in_backlog_ms"] = await transition(fleet, last, "False")
            await transition(fleet, last, "True")
        await fleet.until(lambda: len(fleet.seen) == len(fleet.names))
        figures["start_s"] = time.perf_counter() - started
        figures["start_cpu_s"] = contender.cpu()
        figures["start_server_cpu_s"] = server_cpu(cluster) - server_before
        await contender.idle()
        figures["memory_mib"] = contender.memory()

        # These come first, because the transitions below leave clocks running.
        quiet = fleet.names[-BURST:]
        for key, pattern in _IDLE_EVENTS.items():
            figures[key] = await _idle_event_cost(fleet, contender, quiet, *pattern)
        figures |= await latency(fleet, apart)
        if thorough:
            figures |= await _while_scraped(cluster, fleet, contender)
        figures |= await _amid_bursts(fleet, quiet)
        watch.cancel()
        if thorough:
            figures |= await _checkpoint_rate(fleet, contender)
            figures["relist_peak_mib"] = await _relist_peak(
                cluster, apart, contender, len(fleet.names)
            )
    if thorough:
        figures |= await _restart(cluster, fleet)
    for touched in fleet.names[-BURST:]:
        current = await fleet.client.get(f"{fleet.deployments}/{touched}")
        observed = {"status": {"observedGeneration": current["metadata"]["generation"]}}
        await fleet.merge(f"{fleet.deployments}/{touched}/status", observed)
    return figures


async def latency(fleet: Fleet, apart: Fleet) -> Figures:
    """It takes turns with the bare PATCH, so that both meet the same machine."""
    own, bare, baseline_watch = [], [], await apart.follow()
    for number in range(TRANSITIONS):
        name, status = fleet.names[number // 2 % (len(fleet.names) - BURST)], str(number % 2 == 1)
        own.append(await transition(fleet, name, status))
        bare.append(await _bare_patch(apart, status))
    baseline_watch.cancel()
    return _spread("latency", own) | _spread("baseline", bare)


def _spread(name: str, samples: list[float]) -> Figures:
    p99 = statistics.quantiles(samples, n=100, method="inclusive")[98]
    return {
        f"{name}_ms": statistics.median(samples),
        f"{name}_p99_ms": p99,
        f"{name}_max_ms": max(samples),
    }


async def transition(fleet: Fleet, name: str, status: str) -> float:
    """From the reply to the Deployment's change, to the condition showing on a watch."""
    await asyncio.sleep(0.02)
    count = 3 if status == "True" else 0
    await fleet.merge(
        f"{fleet.deployments}/{name}/status",
        {"status": {"readyReplicas": count, "availableReplicas": count}},
    )
    changed = time.perf_counter()
    return (await fleet.visible(name, status) - changed) * 1000


async def _bare_patch(fleet: Fleet, status: str) -> float:
    await asyncio.sleep(0.02)
    [name] = fleet.names
    await fleet.set_available(name, 3 if status == "True" else 0)
    changed = time.perf_counter()
    entry = {"status": status, "reason": "Bare", "message": "Bare", "lastTransitionTime": NOW}
    conditions = [entry | {"type": kind} for kind in ("Available", "Progressing", "Degraded")]
    await fleet.merge(f"{fleet.widgets}/{name}/status", {"status": {"conditions": conditions}})
    return (await fleet.visible(name, status) - changed) * 1000


async def _annotate(fleet: Fleet, name: str) -> None:
    """An annotation raises the generation, so this is the dearest change that alters nothing."""
    patch = {"metadata": {"annotations": {"touched": str(time.time_ns())}}}
    await fleet.merge(f"{fleet.deployments}/{name}", patch)


async def _idle_event_cost(
    fleet: Fleet, contender: Contender, names: list[str], events: int, width: int, pause: float
) -> float:
    costs, turns = [], itertools.cycle(names)
    await contender.idle()
    for _ in range(ROUNDS):
        before = contender.cpu()
        for _ in range(events // width):
            await asyncio.gather(*(_annotate(fleet, next(turns)) for _ in range(width)))
            await asyncio.sleep(pause)
        await contender.idle()
        costs.append((contender.cpu() - before) / events * 1e6)
    return statistics.median(costs)


async def _amid_bursts(fleet: Fleet, names: list[str]) -> Figures:
    """What a real change pays for the batching of a noisy watch."""

    async def make_noise() -> None:
        while True:
            await asyncio.gather(*(_annotate(fleet, name) for name in names))

    noise = asyncio.create_task(make_noise())
    samples = [await transition(fleet, fleet.names[0], str(n % 2 == 1)) for n in range(60)]
    noise.cancel()
    return _spread("amid_bursts", samples)


async def _while_scraped(cluster: Cluster, fleet: Fleet, contender: Contender) -> Figures:
    started = time.perf_counter()
    contender.metric("workqueue_depth")
    scrape = time.perf_counter() - started
    command = [sys.executable, "-c", _SCRAPER, f"http://{contender.address}/metrics"]
    scraper = spawn(command, cluster.folder / "scraper.log")
    try:
        await asyncio.sleep(1)
        samples = [await transition(fleet, fleet.names[0], str(n % 2 == 1)) for n in range(100)]
    finally:
        end(scraper)
    return {"scrape_ms": scrape * 1000, **_spread("scraped", samples)}


async def _checkpoint_rate(fleet: Fleet, contender: Contender) -> Figures:
    """Every Deployment is scaled down by one and back, for half a minute at least."""
    written = "condctl_checkpoint_written_bytes_total"
    before, started = contender.metric(written), time.perf_counter()

    async def scale(name: str, replicas: int) -> None:
        path = f"{fleet.deployments}/{name}"
        await fleet.merge(path, {"spec": {"replicas": replicas}})
        if replicas == 3:
            generation = (await fleet.client.get(path))["metadata"]["generation"]
            await fleet.merge(f"{path}/status", {"status": {"observedGeneration": generation}})

    while time.perf_counter() - started < 30:
        for replicas in (2, 3):
            await in_parallel(lambda name, replicas=replicas: scale(name, replicas), fleet.names)
    rate = (contender.metric(written) - before) / (time.perf_counter() - started)
    await contender.idle()
    leases = await fleet.client.get(
        f"/apis/coordination.k8s.io/v1/namespaces/{fleet.namespace}/leases"
    )
    size = sum(len(lease["metadata"]["annotations"].get(DATA_KEY, "")) for lease in leases["items"])
    return {"checkpoint_kib_per_s": rate / 1024, "checkpoint_kib": size / 1024}


async def _relist_peak(cluster: Cluster, apart: Fleet, contender: Contender, size: int) -> float:
    """A restarted API server has no history, so each watch has to list again."""
    answered = 'rest_client_requests_total{code="200".*"GET"'
    before = contender.metric(answered)
    contender.process.send_signal(signal.SIGSTOP)
    for available in (1, 3):  # Moves the cluster's version past the one that the watches have.
        await apart.set_available(apart.names[0], available)
    cluster.stop_apiserver()
    cluster.start_apiserver()
    apart.client.drop_connections()
    contender.process.send_signal(signal.SIGCONT)
    pages = 2 * (size // PAGE_SIZE + 1)
    async with asyncio.timeout(600):
        while contender.metric(answered) < before + pages or not contender.ready():
            await asyncio.sleep(2)
    await contender.idle()
    return contender.memory("VmHWM")


async def _restart(cluster: Cluster, fleet: Fleet) -> Figures:
    with Contender("condctl", cluster, fleet.namespace) as contender:
        while not contender.ready():
            await asyncio.sleep(0.5)
        # The clocks of the transitions before the restart must run out first.
        await asyncio.sleep(Policy().recovery_time + 10)
        await contender.idle()

        def other_requests() -> float:
            return contender.metric("rest_client_requests_total") - contender.metric(
                "condctl_watch_restarts_total"
            )

        requests, cpu = other_requests(), contender.cpu()
        await asyncio.sleep(STEADY_SECONDS)
        return {
            "steady_millicores": (contender.cpu() - cpu) / STEADY_SECONDS * 1000,
            "steady_requests": other_requests() - requests,
            "restart_writes": contender.metric("condctl_status_writes_total"),
        }


async def churn(cluster: Cluster, fleet: Fleet, waves: int) -> Figures:
    with Contender("condctl", cluster, fleet.namespace) as contender:
        memory = []
        for _ in range(waves):
            watch = await fleet.follow()
            await fleet.populate()
            await fleet.until(lambda: len(fleet.seen) == len(fleet.names))
            watch.cancel()
            await fleet.remove_all()
            await contender.idle()
            memory.append(contender.memory())
        return {
            "first_wave_mib": memory[0],
            "last_wave_mib": memory[-1],
            "series_left": contender.metric("condctl_condition{"),
        }
