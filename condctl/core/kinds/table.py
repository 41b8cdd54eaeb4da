"""Every kind of workload, by the name that a config gives it."""

from typing import Any

from condctl.core.kinds import daemon_set, deployment, stateful_set
from condctl.core.kinds.protocol import Kind
from condctl.core.model.resources import KindRef

_ROWS: list[Kind[Any, Any]] = [
    deployment.KIND,
    stateful_set.KIND,
    daemon_set.KIND,
]
KINDS = {kind.resource.kind: kind for kind in _ROWS}
# What an entry means when it names no kind.
DEFAULT_KIND = deployment.KIND.resource.kind
# An entry of this kind finds workloads of every kind.
ANY_KIND = "*"


def workload_kind(ref: KindRef) -> str | None:
    """The kind that a person means by `deploy`, `deployments.apps` and the like."""
    for name, kind in KINDS.items():
        spellings = (name.lower(), kind.resource.plural, kind.short_name)
        if ref.name.lower() in spellings and ref.may_be_in(kind.resource.group):
            return name
    return None
