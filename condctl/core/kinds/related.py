"""Objects that bear on a target without being its workloads, such as what it needs."""

from enum import Enum, auto
from typing import Any

import msgspec
from msgspec import Raw, Struct
from msgspec.structs import replace

from condctl.core.kinds.built_in import built_in_resource, health_of
from condctl.core.kinds.conventions import Health, Sign
from condctl.core.model.expressions import ExpressionError, evaluate
from condctl.core.model.metadata import Metadata, Wire
from condctl.core.model.nesting import read_whole
from condctl.core.model.resources import OPERATOR_STATUSES, KindRef, Resource
from condctl.core.model.targets import Target, read_target_with_spec
from condctl.core.model.workloads import Workload, identity


class Purpose(Enum):
    NEED = auto()
    # It stands between a target and what the target owns through it.
    OWNER = auto()
    ENDPOINTS = auto()
    # It is Helm's record of a release.
    RELEASE = auto()
    COMPANION = auto()


class _Head(Wire):
    metadata: Metadata


_decode_head = msgspec.json.Decoder(_Head).decode


class Source(Struct, frozen=True):
    """A kind, and how its objects are read."""

    ref: KindRef
    purpose: Purpose = Purpose.NEED
    # CEL, in place of the kind's own rules.
    current: str = ""
    failed: str = ""
    in_progress: str = ""

    @property
    def known_resource(self) -> Resource | None:
        """None: the cluster must be asked."""
        if self.purpose is Purpose.COMPANION:
            return OPERATOR_STATUSES
        found = built_in_resource(self.ref.group or "", self.ref.name)
        return found and self.narrowed(found)

    def narrowed(self, resource: Resource) -> Resource:
        """The resource, without its objects' content where that is not needed or not wanted."""
        known = built_in_resource(resource.group, resource.kind)
        private = known is not None and known.metadata_only
        return replace(resource, metadata_only=private or self.purpose is Purpose.OWNER)

    def read(self, data: bytes | Raw) -> "Related":
        facts = identity(self.ref.name, _decode_head(data).metadata, Raw(b""))
        if self.purpose is Purpose.COMPANION:
            return Related(**facts, read_as=self, companion=read_target_with_spec(data))
        if self.purpose in (Purpose.OWNER, Purpose.RELEASE):
            return Related(**facts, read_as=self)
        try:
            return Related(**facts, read_as=self, sign=self._sign(read_whole(data)))
        except ExpressionError as error:
            sign = Sign(Health.UNKNOWN, "an expression fails on it")
            return Related(**facts, read_as=self, sign=sign, complaint=str(error))

    def _sign(self, thing: dict[str, Any]) -> Sign:
        # The order is Flux's.
        for key, health, text in (
            ("inProgress", Health.IN_PROGRESS, self.in_progress),
            ("failed", Health.FAILED, self.failed),
            ("current", Health.CURRENT, self.current),
        ):
            if text and evaluate(text, thing, bool):
                return Sign(health, f"its {key} expression holds")
        if self.current:
            return Sign(Health.IN_PROGRESS, "its current expression does not hold")
        return health_of(self.ref.group or "", self.ref.name, thing)


class Related(Workload, frozen=True, kw_only=True):
    """It is selected as a workload is, but has no memory and no say in Available."""

    read_as: Source
    sign: Sign = Sign(Health.CURRENT)
    complaint: str = ""
    companion: Target | None = None

    @property
    def source(self) -> Source:
        return self.read_as
