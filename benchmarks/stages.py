"""Where the time from a change to its condition goes."""

import itertools
import json
import statistics
from collections.abc import Iterator

from benchmarks.contenders import serving
from benchmarks.fleet import Figures, Fleet
from benchmarks.latency import latency
from condctl.sandbox.cluster import Cluster

STAGES = ("woken", "read", "decoded", "judged", "planned", "sent")


async def measure(cluster: Cluster, fleet: Fleet, apart: Fleet) -> Figures:
    async with serving("traced", cluster, fleet) as contender:
        found = (await latency({"traced": fleet}, apart))["traced"]
        contender.process.terminate()
        contender.process.wait()
    figures = {key: found[key] for key in ("latency_ms", "baseline_ms")}
    marks = json.loads((cluster.folder / "traced.log").read_text().splitlines()[-1])
    runs = list(_transitions(marks))
    for index, stage in enumerate(STAGES[1:]):
        figures[f"{stage}_ms"] = statistics.median(run[index] for run in runs)
    return figures


def _transitions(marks: list[tuple[str, float]]) -> Iterator[list[float]]:
    """The milliseconds of each stage, wherever an event went straight through to a write."""
    for first in range(len(marks) - len(STAGES) + 1):
        names, times = zip(*marks[first : first + len(STAGES)], strict=True)
        if names == STAGES:
            yield [(later - earlier) * 1000 for earlier, later in itertools.pairwise(times)]
