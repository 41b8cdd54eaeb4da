"""The part of object metadata that condctl decodes. msgspec skips the rest."""

from msgspec import Struct


class Wire(Struct, rename="camel", gc=False):
    """Base for the structs that mirror API objects."""


class OwnerReference(Wire):
    uid: str = ""
    kind: str = ""
    name: str = ""
    controller: bool | None = None


class Annotations(
    Struct,
    gc=False,
    rename={
        "deployment_revision": "deployment.kubernetes.io/revision",
        "daemon_set_revision": "deprecated.daemonset.template.generation",
        "mute": "condctl.io/mute",
        "helm_release": "meta.helm.sh/release-name",
    },
):
    deployment_revision: str | int = ""
    daemon_set_revision: str | int = ""
    mute: str | bool = ""
    helm_release: str | int = ""


class Metadata(Wire):
    name: str
    namespace: str = ""
    uid: str = ""
    resource_version: str | int = ""
    generation: int = 0
    creation_timestamp: str | None = None
    deletion_timestamp: str | None = None
    labels: dict[str, str] | None = None
    annotations: Annotations | None = None
    owner_references: tuple[OwnerReference, ...] | None = None


class WireCondition(Wire):
    type: str = ""
    status: str | bool = ""
    reason: str = ""
    message: str = ""
    last_update_time: str | None = None
    last_transition_time: str | None = None


def is_earlier(version: str, other: str) -> bool:
    """Compares two resourceVersions. Only an aggregated API has ones that are not numbers."""
    return version.isdecimal() and other.isdecimal() and int(version) < int(other)
