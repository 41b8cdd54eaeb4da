"""What every kind of workload has: enough to select it, name it and find its pods."""

import sys
from typing import Any

import msgspec
from msgspec import Raw, Struct

from condctl.core.model.metadata import Metadata
from condctl.core.model.pods import LONGEST_OWNER
from condctl.core.model.selectors import Selector, structured_selector


class Workload(Struct, frozen=True, kw_only=True, gc=False):
    kind: str
    namespace: str
    name: str
    uid: str
    labels: dict[str, str]
    owners: tuple[str, ...]
    selector_json: bytes
    created: str
    deleting: bool
    # The Helm release that made it.
    release: str = ""

    @property
    def source(self) -> object:
        """What it was read as. None for a workload, which its kind says enough of."""
        return None

    @property
    def has_status(self) -> bool:
        """False for a manifest that no controller has seen."""
        return True

    @property
    def unobserved_since(self) -> int | None:
        """The last generation that its controller has seen, if there is a later one."""
        return None

    @property
    def pod_controller(self) -> str:
        """The `controller` of its pods."""
        return f"{self.kind}/{self.name[:LONGEST_OWNER]}"

    def pod_selector(self) -> Selector:
        return structured_selector(msgspec.json.decode(self.selector_json) or {})


def identity(kind: str, meta: Metadata, selector: Raw) -> dict[str, Any]:
    """The fields of `Workload`, for the record of any kind."""
    return {
        "kind": kind,
        "namespace": sys.intern(meta.namespace),
        "name": meta.name,
        "uid": meta.uid,
        "labels": meta.labels or {},
        "owners": tuple([owner.uid for owner in meta.owner_references or ()]),
        "selector_json": bytes(selector),
        "created": meta.creation_timestamp or "",
        "deleting": meta.deletion_timestamp is not None,
        "release": sys.intern(str(meta.annotations.helm_release)) if meta.annotations else "",
    }
