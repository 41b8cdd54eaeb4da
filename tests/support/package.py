"""The package's metadata, as the build backend works it out."""

from hatchling.metadata.core import ProjectMetadata
from hatchling.plugin.manager import PluginManager

from tests.support.plane import ROOT


def declared_dependencies():
    """What a package that is built on this machine asks for."""
    return ProjectMetadata(str(ROOT), PluginManager()).core.dependencies
