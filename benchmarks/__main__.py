"""Runs the benchmark, prints its figures, and saves them and their plot."""

import asyncio
import json
from pathlib import Path
from typing import Any

import click

from benchmarks import behaviour, overview, plot, scaling
from benchmarks.fleet import Fleet
from condctl.kube.client import Client
from condctl.kube.kubeconfig import find_access
from condctl.sandbox.cluster import Cluster
from tests.support import plane


def report(title: str, figures: dict[str, float]) -> dict[str, float]:
    print(
        title, *(f"  {key:26}{value:10.2f}" for key, value in figures.items()), sep="\n", flush=True
    )
    return figures


async def at_scale(cluster: Cluster, sizes: tuple[int, ...], waves: int) -> dict[str, Any]:
    results: dict[str, Any] = {"sizes": {}}
    async with Client(find_access(str(cluster.kubeconfig), "")) as client:

        async def fleet_of(namespace: str, size: int) -> Fleet:
            fleet = Fleet(client, namespace, size)
            await fleet.create_namespace()
            return fleet

        if waves:
            churned = await scaling.churn(cluster, await fleet_of("churn", 1000), waves)
            results["churn"] = report(f"{waves} waves of 1,000 targets", churned)
        apart = await fleet_of("baseline", 1)
        await apart.populate()
        for size in sizes:
            fleet = await fleet_of(f"fleet-{size}", size)
            await fleet.populate()
            await fleet.create_deployment("unrelated", [])
            results["sizes"][size] = {
                name: report(
                    f"{name}, {size:,} targets", await scaling.measure(cluster, fleet, apart, name)
                )
                for name in ("condctl", "kopf")
            }
    return results


@click.command()
@click.option("--size", "sizes", multiple=True, type=click.IntRange(10), default=(10, 1000, 10_000))
@click.option("--waves", default=10, help="How many times 1,000 targets come and go.")
@click.option("--behaviour/--no-behaviour", "with_behaviour", default=True)
@click.option("--output", type=click.Path(path_type=Path), default="build/bench")
def main(sizes: tuple[int, ...], waves: int, with_behaviour: bool, output: Path) -> None:
    with Cluster(controllers=False) as cluster:
        plane.install_common_crds(cluster.api)
        results = asyncio.run(at_scale(cluster, sizes, waves))
    if with_behaviour:
        results["behaviour"] = report("with the real controllers", behaviour.measure())
        results["overview"] = report("status all -A", overview.measure())
    output.mkdir(parents=True, exist_ok=True)
    (output / "figures.json").write_text(json.dumps(results, indent=2))
    plot.draw(results["sizes"], output / "growth.png")


main()
