"""Available, Progressing and Degraded for any Kubernetes operator.

The names in `__all__` are the public Python interface. Everything else may change.
"""

from typing import TYPE_CHECKING, Any

from condctl.core.model.errors import CondctlError
from condctl.embedded import run
from condctl.kube.errors import ApiError, Conflict, NotFound
from condctl.version import __version__

if TYPE_CHECKING:
    from condctl.kube.library import patch_condition, patch_status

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


def __getattr__(name: str) -> Any:
    """These two bring in aiohttp, which the command loads in a way of its own."""
    if name not in ("patch_condition", "patch_status"):
        raise AttributeError(f"module 'condctl' has no attribute {name!r}")
    from condctl.kube import library

    return getattr(library, name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
