"""A kind's place in the API."""

from urllib.parse import quote

from msgspec import Struct

from condctl.core.model.names import ALL_NAMESPACES


class KindRef(Struct, frozen=True):
    """A kind as a person names it: a kind, plural, singular or short name, in any case."""

    name: str
    group: str | None = None
    version: str = ""

    def __str__(self) -> str:
        return f"{self.name}.{self.group}" if self.group else self.name

    @property
    def key(self) -> str:
        """Equal for one kind in any letter case or version."""
        return str(self).lower()

    def may_be_in(self, group: str) -> bool:
        """As with kubectl, the start of a group is enough where no version is given."""
        if self.group and not self.version:
            return group.startswith(self.group)
        return self.group in (None, group)

    def same_as(self, other: "KindRef") -> bool:
        return self.key == other.key and self.version == other.version


class Resource(Struct, frozen=True):
    group: str
    version: str
    plural: str
    kind: str = ""
    namespaced: bool = True
    has_status: bool = True
    # The server is asked for each object's metadata, and sends nothing else of it.
    metadata_only: bool = False

    @property
    def api_version(self) -> str:
        return f"{self.group}/{self.version}" if self.group else self.version

    @property
    def ref(self) -> KindRef:
        return KindRef(self.kind, self.group, self.version)

    def path(self, namespace: str, name: str = "", subresource: str = "") -> str:
        parts = ["apis", self.group] if self.group else ["api"]
        parts.append(self.version)
        if self.namespaced and namespace not in ("", ALL_NAMESPACES):
            parts += ["namespaces", namespace]
        parts += [self.plural, name, subresource]
        return "".join(f"/{quote(part, safe='')}" for part in parts if part)

    def __str__(self) -> str:
        return f"{self.plural}.{self.group}" if self.group else self.plural


PODS = Resource("", "v1", "pods", "Pod")
EVENTS = Resource("", "v1", "events", "Event")
LEASES = Resource("coordination.k8s.io", "v1", "leases", "Lease")


def guess_resource(ref: KindRef) -> Resource:
    """The usual plural of a kind, for when there is no cluster to ask."""
    name = ref.name.lower()
    if ref.name.islower() and name.endswith("s"):
        plural = name
    elif name.endswith(("s", "x", "z", "ch", "sh")):
        plural = name + "es"
    elif name.endswith("y") and name[-2:-1] not in "aeiou":
        plural = name[:-1] + "ies"
    else:
        plural = name + "s"
    return Resource(ref.group or "", ref.version, plural, ref.name)


OPERATOR_STATUSES = Resource("condctl.io", "v1alpha1", "operatorstatuses", "OperatorStatus")
