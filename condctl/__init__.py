"""Available, Progressing and Degraded for any Kubernetes operator.

The names in `__all__` are the public Python interface. Everything else may change.
"""

from condctl.core.model.errors import CondctlError
from condctl.embedded import run
from condctl.kube.errors import ApiError, Conflict, NotFound
from condctl.kube.library import patch_condition, patch_status
from condctl.version import __version__

__all__ = [
    "ApiError",
    "CondctlError",
    "Conflict",
    "NotFound",
    "__version__",
    "patch_condition",
    "patch_status",
    "run",
]
