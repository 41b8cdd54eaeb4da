"""What every kind of workload has, and the policy and the past that it is judged by."""

import math
import sys
import zlib
from collections.abc import Mapping
from functools import lru_cache
from operator import attrgetter
from typing import Any

import msgspec
from msgspec import Raw, Struct

from condctl.model.conditions import Reason
from condctl.model.meta import Metadata, OwnerReference
from condctl.model.pods import LONGEST_OWNER
from condctl.model.selectors import Selector, structured_selector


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
    release_namespace: str = ""
    parent: OwnerReference | None = None
    # Nothing but its metadata could be decoded.
    is_undecodable: bool = False
    # The `label_sums` of its pod template.
    pod_labels: tuple[int, ...] = ()
    # An annotation asks that the commands pass it over.
    is_ignored: bool = False

    @property
    def is_finished(self) -> bool:
        """Only a pod can have ended for good."""
        return False

    @property
    def read_as(self) -> object:
        """It is None for a workload, which its kind says enough of."""
        return None

    @property
    def key(self) -> str:
        """One object can be read in several ways, and each has its own key."""
        return self.uid

    @property
    def has_status(self) -> bool:
        """False for a manifest that no controller has seen."""
        return True

    @property
    def hides_failures(self) -> bool:
        """Only Events tell of its pods that are refused, or that fail and are deleted at once."""
        return False

    @property
    def failure_backoff(self) -> float:
        """For how long at most its controller keeps and counts a pod that has failed again."""
        return 0.0

    @property
    def lacks_pods(self) -> bool:
        """Its controller may be trying to make a pod."""
        return False

    @property
    def unobserved_since(self) -> int | None:
        """The last generation that its controller has seen, if there is a later one."""
        return None

    @property
    def pod_controller(self) -> str:
        """The `controller` of its pods."""
        return f"{self.kind}/{self.name[:LONGEST_OWNER]}"

    def pod_selector(self) -> Selector:
        return structured_selector(msgspec.json.decode(self.selector_json or b"{}") or {})


def label_sums(labels: Mapping[str, object]) -> tuple[int, ...]:
    """A checksum of each label, which is enough to tell whether a Service selects them."""
    return tuple(sorted(zlib.crc32(f"{key}={value}".encode()) for key, value in labels.items()))


_uid_of = attrgetter("uid")


def identity(kind: str, meta: Metadata, selector: Raw) -> dict[str, Any]:
    """The fields of `Workload`, for the record of any kind."""
    return {
        "kind": kind,
        "namespace": sys.intern(meta.namespace),
        "name": meta.name,
        "uid": meta.uid,
        "labels": meta.labels or {},
        "owners": tuple(map(_uid_of, meta.owner_references or ())),
        "selector_json": bytes(selector),
        "created": meta.creation_timestamp or "",
        "deleting": meta.deletion_timestamp is not None,
        "release": sys.intern(str(meta.annotations.helm_release)) if meta.annotations else "",
        "release_namespace": str(meta.annotations.helm_namespace) if meta.annotations else "",
        "parent": meta.parent,
        "is_ignored": meta.is_ignored,
    }


@lru_cache(maxsize=256)  # Each event asks this several times.
def share_of(total: int, amount: int | str, *, round_up: bool = False) -> int:
    """A count, or a percentage of `total`, as Kubernetes writes either."""
    if isinstance(amount, int):
        return amount
    digits = amount.removesuffix("%")
    percent = int(digits) if digits.isascii() and digits.isdigit() and len(digits) < 10 else 0
    return (total * percent + 99 * round_up) // 100


class Policy(Struct, frozen=True):
    degraded_after: float = 120.0
    progress_deadline: float = 600.0
    min_available: int | str = 1
    zero_is_available: bool = False
    max_unavailable: int | str = 0
    unavailable_after: float = 0.0
    rollout_deadline: float = math.inf
    # None: it is `progress_deadline`.
    reconcile_deadline: float | None = None
    # No config has a key for this cap, which only the operator's own workload gets.
    scaling_deadline: float = math.inf

    @property
    def longest_lag(self) -> float:
        """For how long an observedGeneration may stand behind."""
        return self.reconcile_deadline or self.progress_deadline

    def needed(self, size: int) -> int:
        """How many of this many pods it takes to be available."""
        return max(1, share_of(size, self.min_available, round_up=True))

    def tolerated(self, size: int) -> int:
        """How many of this many pods may be absent with no fault. It is never all of them."""
        return max(0, min(share_of(size, self.max_unavailable), size - 1))

    @property
    def recovery_time(self) -> float:
        """How long lost pods must stay back before the loss is over.

        A crashing container with no readiness probe is Ready at each start, but not for this long.
        """
        return self.degraded_after / 4


class Prior(Struct, frozen=True, gc=False):
    # These three are the published reasons, where they are taken to be about this workload.
    available: Reason | None = None
    progressing: Reason | None = None
    fault: Reason | None = None
    # Degraded says that pods were lost, perhaps by this workload, although it has them all now.
    may_be_recovering: bool = False
    # When Progressing turned True, for this workload or another.
    progressing_since: float | None = None
    # The latest transition of Progressing or Degraded, or 0 if condctl has published neither.
    published_at: float = 0.0
    # The target has conditions of condctl's, whether or not they have times.
    exists: bool = False
    # The conditions say that none of the target's workloads is in a rollout, or at fault.
    no_rollouts: bool = False
    no_faults: bool = False
