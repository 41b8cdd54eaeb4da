import contextlib
import os
import queue
import shlex
import signal
import sys
import time
from pathlib import Path
from typing import Any

import click
from rich.console import Console
from rich.text import Text

from condctl.cli import display
from condctl.cli.display import plain
from condctl.core.model.conditions import MAIN_TYPES, Condition, Reason
from condctl.core.model.errors import CondctlError

_STEP_TIMEOUT = 90.0
_WIDTHS = (11, 13, 10)


@click.command()
@click.option("--keep", is_flag=True, help="Leave the cluster up afterwards, until Ctrl-C.")
def demo(keep: bool) -> None:
    """Watch condctl work, on a real control plane on this machine.

    The first run downloads etcd and Kubernetes from conda-forge. No container runs, and no cluster
    of yours is touched.

    \b
    Examples:
      condctl demo
      condctl demo --keep
    """
    try:
        from condctl.sandbox.programs import SandboxError
    except ImportError:
        raise CondctlError(
            "this build of condctl has no sandbox; run the demo from a clone, on Linux"
        ) from None
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    try:
        with contextlib.ExitStack() as cleanup:
            _demo(display.console(), cleanup, keep)
    except SandboxError as error:
        for line in str(error).splitlines():
            click.echo(plain(line).plain, err=True)
        raise click.exceptions.Exit(1) from None


def _demo(out: Console, cleanup: contextlib.ExitStack, keep: bool) -> None:
    from condctl.sandbox import processes, tour
    from condctl.sandbox.api import Follower
    from condctl.sandbox.cluster import Cluster

    cluster = Cluster()
    out.print(plain("Starting etcd, kube-apiserver and kube-controller-manager on loopback", "dim"))
    cleanup.enter_context(cluster)
    steps = tour.prepare(cluster.api)
    address = f"127.0.0.1:{processes.free_ports(1)[0]}"
    command = ["condctl", "run", "--target", "widgets.example.com/main"]
    local = [f"--kubeconfig={cluster.kubeconfig}", f"--metrics-bind-address={address}"]
    environ = {k: v for k, v in os.environ.items() if not k.startswith("CONDCTL_")}
    log = cluster.folder / "condctl.log"
    cleanup.callback(
        processes.end, processes.spawn([sys.executable, "-m", *command, *local], log, environ)
    )
    out.print(plain(f"$ {shlex.join(command)}", "bold"))

    timeline = _Timeline(out)
    cleanup.callback(Follower(cluster.api, tour.WIDGETS, timeline.receive).stop)
    rival = tour.Rival(cluster.api)
    cleanup.callback(rival.stop)
    timeline.follow("No Deployment yet", ("WorkloadMissing", "WorkloadMissing", "AsExpected"))
    for step in steps:
        step.act()
        timeline.follow(step.title, step.until)
    rival.stop()
    out.print(
        f"\nA rival wrote to the same status {rival.written} times. Writes lost: {rival.lost}."
    )
    if rival.lost:
        raise CondctlError("a rival's write was lost")
    if keep:
        programs = f"{cluster.programs}:{Path(sys.executable).parent}"
        out.print("\nThe cluster stays up until Ctrl-C. In another terminal, try:\n")
        for line in (
            f"export KUBECONFIG={shlex.quote(str(cluster.kubeconfig))}",
            f"export PATH={shlex.quote(programs)}:$PATH",
            "kubectl get widget main -o yaml",
            "kubectl set image deployment/web app=web:crash",
            "kubectl condctl explain widget/main",
            f"curl -s http://{address}/metrics | grep ^condctl_condition",
        ):
            out.print(plain(f"  {line}", "cyan"), soft_wrap=True)
        with contextlib.suppress(KeyboardInterrupt):
            signal.pause()


class _Timeline:
    def __init__(self, out: Console) -> None:
        self._out = out
        self._updates: queue.SimpleQueue[list[Condition]] = queue.SimpleQueue()
        self._shown: list[tuple[str, str]] = []
        self._started = time.monotonic()
        titles = "".join(name.ljust(width) for name, width in zip(MAIN_TYPES, _WIDTHS, strict=True))
        out.line()
        out.print(plain(f"{'':9}{titles}Reason", "dim"))

    def receive(self, _event: str, widget: dict[str, Any]) -> None:
        entries = {entry["type"]: entry for entry in widget.get("status", {}).get("conditions", [])}
        if entries.keys() >= set(MAIN_TYPES):
            self._updates.put([Condition.from_entry(entries[name]) for name in MAIN_TYPES])

    def follow(self, title: str, until: tuple[str, ...]) -> None:
        self._out.print(plain(title, "bold"))
        deadline = time.monotonic() + _STEP_TIMEOUT
        while True:
            try:
                conditions = self._updates.get(timeout=max(0.0, deadline - time.monotonic()))
            except queue.Empty:
                raise CondctlError(f"the step {title!r} did not end as it should") from None
            if (state := [(c.status, c.reason) for c in conditions]) != self._shown:
                self._shown = state
                self._row(conditions)
                if tuple(c.reason for c in conditions) == until:
                    return

    def _row(self, conditions: list[Condition]) -> None:
        telling = next(
            (c for c in conditions[::-1] if c.reason != Reason.AS_EXPECTED), conditions[0]
        )
        cells = [
            plain(c.status.ljust(width), display.colour(c.type, c.status))
            for c, width in zip(conditions, _WIDTHS, strict=True)
        ]
        elapsed = plain(f"{time.monotonic() - self._started:6.1f}s  ", "dim")
        self._out.print(Text.assemble(elapsed, *cells, plain(telling.reason)))
        if conditions[-1].is_bad:
            subject, _, details = telling.message.partition(" (")
            self._out.print(plain(f"{'':9}{subject}", "red"))
            self._out.print(plain(f"{'':9}({details}", "red"))
