"""Gives the package its dependencies, with CEL only where that has a wheel.

CEL has no source release, so asking for it anywhere else would fail the whole install. A marker can
name a processor and a Python, but not musl, so the machine that builds the package is asked.
"""

from typing import Any

from hatchling.metadata.plugin.interface import MetadataHookInterface
from packaging import tags


class DependenciesHook(MetadataHookInterface):
    def update(self, metadata: dict[str, Any]) -> None:
        is_musl = any(name.startswith("musllinux") for name in tags.platform_tags())
        unless_musl = [] if is_musl else self.config["except-on-musl"]
        metadata["dependencies"] = [*self.config["dependencies"], *unless_musl]
