"""condctl inside the process of an operator that is written in Python."""

import asyncio
import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from kubernetes_asyncio.client import ApiClient


async def run(
    api: "ApiClient",
    config: Mapping[str, Any] | str | os.PathLike[str],
    *,
    namespace: str | None = None,
    leader_elect: bool = False,
    lease_name: str | None = None,
    metrics_address: tuple[str, int] | None = None,
) -> None:
    """Keep the conditions of the config's targets right, until this is cancelled.

    `config` is what a config file holds, or the path of one, which is then followed for changes.
    A mapping may leave out `apiVersion` and `kind`.

    `namespace` is for the Leases, and for each rule that names none. It defaults to the pod's, or
    to "default" outside a pod. Pass `leader_elect=True` if the operator has several replicas.
    `metrics_address` is a host and a port to serve the metrics and the probes on.

    It logs to the logger "condctl", and sets up no handler and no signal. It raises `CondctlError`
    for a bad config or an address that is in use, and `TypeError` for a client of another
    package. Any fault of the cluster's is waited out.
    """
    # A program that only patches a status should not pay for loading the controller.
    from condctl.controller import startup
    from condctl.controller.manager import Settings
    from condctl.controller.reload import ConfigFile
    from condctl.core.config.reader import read_config, read_mapping
    from condctl.core.config.rules import Rule, placed
    from condctl.core.model import names
    from condctl.core.select.rights import leases_for
    from condctl.kube.kubeconfig import borrow, pod_namespace, read_file
    from condctl.kube.library import checked_client

    api, home = checked_client(api), pod_namespace(os.environ)
    scope = names.check_namespace(namespace or home)
    home = scope.strip(names.ALL_NAMESPACES) or home

    def read_rules() -> list[Rule]:
        if isinstance(config, Mapping):
            return placed(read_mapping(config), scope)
        return placed(read_config(read_file(Path(config), "config"), str(config)), scope)

    file = None if isinstance(config, Mapping) else ConfigFile(Path(config), read_rules)
    rules, access = read_rules(), borrow(api, home)
    name = names.check_name(lease_name) if lease_name else ""
    settings = Settings(
        rules, leases_for(rules, home, name, election=leader_elect), config_file=file
    )
    await startup.run(
        lambda: (access, settings), lambda _: metrics_address, asyncio.Event(), retry=False
    )
