"""The processes under test."""

import asyncio
import contextlib
import json
import os
import re
import sys
import time
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any, Self

from benchmarks.fleet import Fleet
from condctl.sandbox.cluster import Cluster
from condctl.sandbox.processes import end, reserve_ports, spawn
from tests.support.process import fetch

REQUEST_LIMIT = 16


def cpu_of(pid: int) -> float:
    """Seconds, over all of its threads."""
    return time.clock_gettime((~pid << 3) | 2)  # This is Linux's id for another process's clock.


def server_cpu(cluster: Cluster) -> float:
    return sum(cpu_of(cluster.pid_of(name)) for name in ("etcd", "kube-apiserver"))


async def servers_at_rest(cluster: Cluster) -> None:
    """What the last step left them to do must not count against the next."""
    before = -1.0
    while (now := server_cpu(cluster)) - before > 0.15:
        before = now
        await asyncio.sleep(1)


class Contender:
    def __init__(
        self,
        name: str,
        cluster: Cluster,
        namespace: str,
        rule: dict[str, Any] | None = None,
        kubeconfig: str = "",
    ) -> None:
        """`rule` holds further keys for condctl's rule."""
        self.address = f"127.0.0.1:{reserve_ports(1)[0]}"
        self._config = cluster.folder / f"{namespace}.json"
        selection = "--target=widgets.example.com"
        if rule is not None:
            self.configure(rule)
            selection = f"--config={self._config}"
        own = [selection, f"--metrics-bind-address={self.address}"]
        folder, programs = Path(__file__).parent, Path(sys.executable).parent
        command = {
            "condctl": [programs / "condctl", "run", *own],
            "kopf": [programs / "kopf", "run", "--standalone", "-q", folder / "kopf_operator.py"],
        }[name]
        env = {
            "PATH": os.defpath,
            "KUBECONFIG": kubeconfig or str(cluster.kubeconfig),
            "REQUEST_LIMIT": str(REQUEST_LIMIT),
            "CONDCTL_MAX_CONCURRENT_REQUESTS": str(REQUEST_LIMIT),
        }
        self.process = spawn([*command, "-n", namespace], cluster.folder / f"{name}.log", env)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        end(self.process)

    def configure(self, rule: dict[str, Any]) -> None:
        targets = [{"apiVersion": "example.com/v1", "kind": "Widget"} | rule]
        config = {"apiVersion": "condctl.io/v1alpha1", "kind": "Config", "targets": targets}
        self._config.write_text(json.dumps(config))

    def cpu(self) -> float:
        return cpu_of(self.process.pid)

    def memory(self, field: str = "VmRSS") -> float:
        """MiB resident. VmHWM is the most so far."""
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(re.findall(rf"{field}:\s*(\d+)", status)[0]) / 1024

    async def idle(self) -> None:
        """Wait until it has used no CPU to speak of for a second."""
        before = -1.0
        while (now := self.cpu()) - before > 0.015:
            before = now
            await asyncio.sleep(1)

    def ready(self) -> bool:
        try:
            return bool(fetch(f"http://{self.address}/readyz")[0] == 200)
        except OSError:
            return False

    def metric(self, pattern: str) -> float:
        text = fetch(f"http://{self.address}/metrics")[1]
        return sum(map(float, re.findall(rf"^{pattern}.* (\S+)$", text, re.M)))


@contextlib.asynccontextmanager
async def serving(
    name: str,
    cluster: Cluster,
    fleet: Fleet,
    rule: dict[str, Any] | None = None,
    kubeconfig: str = "",
) -> AsyncIterator[Contender]:
    """A new process that has written every target of the fleet, and come to rest."""
    await fleet.clear_conditions()
    await fleet.follow()
    with Contender(name, cluster, fleet.namespace, rule, kubeconfig) as contender:
        await fleet.until(lambda: len(fleet.seen) == len(fleet.names))
        await contender.idle()
        yield contender
    fleet.stop_following()
