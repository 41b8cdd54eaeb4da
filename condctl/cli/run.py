import asyncio
import contextlib
import gc
import re
import signal
from collections.abc import Callable
from pathlib import Path

import click

from condctl.cli.leases import LeaseFlags, election_options
from condctl.cli.options import (
    Connection,
    Selection,
    connection_options,
    option,
    selection_options,
)
from condctl.controller import manager
from condctl.controller.reload import ConfigFile
from condctl.core.config.rules import placed
from condctl.core.model.errors import CondctlError, InputError
from condctl.core.model.text import quoted
from condctl.kube.kubeconfig import Access
from condctl.telemetry import logs

PORT = 9753
_RETRY_AFTER = 10.0


@click.command()
@selection_options
@connection_options
@option("--dry-run", is_flag=True, help="Log the conditions, and write nothing.")
@option(
    "--sidecar",
    is_flag=True,
    help="Retry after an error at start, as an exit would unready the pod.",
)
@option(
    "--log-level",
    type=click.Choice(["debug", "info", "warning", "error"], case_sensitive=False),
    default="info",
    show_default=True,
)
@option(
    "--log-format",
    type=click.Choice(["auto", "json", "console"]),
    default="auto",
    help="auto is JSON off a terminal.",
)
@option(
    "--metrics-bind-address",
    default="",
    metavar="HOST:PORT",
    help=f"Default: port {PORT}. 0 turns it off.",
)
@option("--max-concurrent-requests", type=click.IntRange(1, 256), default=16, show_default=True)
@option(
    "--kube-api-qps",
    type=click.FloatRange(0),
    default=0,
    help="Requests a second. Default: no limit.",
)
@option("--kube-api-burst", type=click.IntRange(1), default=30, show_default=True)
@election_options
def run(
    selection: Selection,
    connection: Connection,
    lease_flags: LeaseFlags,
    dry_run: bool,
    sidecar: bool,
    log_level: str,
    log_format: str,
    metrics_bind_address: str,
    max_concurrent_requests: int,
    kube_api_qps: float,
    kube_api_burst: int,
) -> None:
    """Watch workloads, and keep the targets' conditions right.

    Each flag can also be set as a variable: --dry-run is CONDCTL_DRY_RUN.

    \b
    Examples:
      condctl run --target widgets.example.com/main --deployment web
      condctl run --target widgets.example.com -A   # from what each one owns
      condctl run --config condctl.yaml
      condctl run                                   # every OperatorStatus
    """

    def prepare() -> tuple[Access, manager.Settings]:
        path = Path(selection.config)
        file = ConfigFile(path, lambda: placed(selection.rules(), namespace))
        rules = selection.rules()
        address = _address(metrics_bind_address) if metrics_bind_address else None
        access = connection.access()
        namespace = connection.scope(access.namespace)
        rules = placed(rules, namespace)
        if not metrics_bind_address:
            address = ("" if access.in_pod else "127.0.0.1", PORT)
        return access, manager.Settings(
            rules,
            lease_flags.leases(rules, connection.home(access)),
            lease_flags.timing(),
            address,
            # Standard input and pipes can be read only once, so only a real file is followed.
            file if selection.config != "-" and path.is_file() else None,
            dry_run,
            max_concurrent_requests,
            kube_api_qps,
            kube_api_burst,
        )

    logs.configure(log_level, log_format)
    # The imports live as long as the process, and the collector need not look at them again.
    gc.freeze()
    asyncio.run(_run_until_signalled(prepare, sidecar))


async def _run_until_signalled(
    prepare: Callable[[], tuple[Access, manager.Settings]], retry: bool
) -> None:
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        with contextlib.suppress(NotImplementedError):  # Windows
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
    while not stop.is_set():
        try:
            await manager.run(*prepare(), stop)
        except CondctlError as error:
            if not retry:
                raise
            logs.log.error("cannot start; trying again", error=str(error))
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(stop.wait(), _RETRY_AFTER)


def _address(text: str) -> tuple[str, int] | None:
    if text == "0":
        return None
    found = re.fullmatch(r"(?:\[([0-9a-fA-F:.]+)\]|([-\w.]*)):([0-9]{1,5})", text, re.ASCII)
    if not found or int(found[3]) > 65535:
        raise InputError(f"--metrics-bind-address: expected HOST:PORT or :PORT, got {quoted(text)}")
    return found[1] or found[2], int(found[3])
