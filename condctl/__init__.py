"""Available, Progressing and Degraded for any Kubernetes operator.

The names in `__all__` are the public Python interface. Everything else may change.
"""

from condctl.api import patch_condition, patch_status, run
from condctl.kube.errors import ApiError, Conflict, NotFound
from condctl.model.text import CondctlError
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
