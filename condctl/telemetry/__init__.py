"""Metrics, logs and the HTTP server."""

import importlib
import sys

# structlog loads rich wherever it is installed, for tracebacks that condctl does not use. That
# would cost every sidecar about 4 MiB, so structlog is loaded first, with rich out of sight.
if "rich" not in sys.modules:
    sys.modules["rich"] = None  # type: ignore[assignment]
    try:
        importlib.import_module("structlog")
    finally:
        del sys.modules["rich"]
