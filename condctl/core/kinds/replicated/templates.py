"""What is kept of a pod template: a checksum, and the version that it runs."""

import sys
import zlib

import msgspec
from msgspec import Struct, field

from condctl.core.model.metadata import Wire


class _Labels(Struct, rename={"version": "app.kubernetes.io/version"}, gc=False):
    version: str | float = ""


class _TemplateMeta(Wire):
    labels: _Labels | None = None


class _Image(Wire):
    image: str = ""


class _PodSpec(Wire):
    containers: tuple[_Image, ...] = ()


class _Template(Wire):
    metadata: _TemplateMeta | None = None
    spec: _PodSpec = field(default_factory=_PodSpec)


_decode = msgspec.json.Decoder(_Template).decode


def checksum_and_version(template: bytes) -> tuple[int, str]:
    return _checksum(template), _version(template)


def _version(template: bytes) -> str:
    wire = _decode(template)
    if wire.metadata and wire.metadata.labels and wire.metadata.labels.version:
        return sys.intern(str(wire.metadata.labels.version))
    image = wire.spec.containers[0].image if wire.spec.containers else ""
    # A registry's port is no tag, and neither is a digest.
    return sys.intern(image.partition("@")[0].rpartition("/")[2].partition(":")[2][:128])


def _checksum(template: bytes) -> int:
    # API servers before 1.34 print this null in each nested metadata, and later ones do not.
    null = b'"creationTimestamp":null'
    if null in template:
        for printed in (null + b",", b"," + null, null):
            template = template.replace(printed, b"")
    return zlib.crc32(template)
