"""`condctl run`, which notes when each stage of a transition ends, and prints that at its exit."""

import asyncio.selector_events
import atexit
import functools
import json
import time
from typing import Any

from condctl.cli import footprint
from condctl.cli.main import main

marks: list[tuple[str, float]] = []


def mark(owner: Any, name: str, before: str = "", after: str = "") -> None:
    original = getattr(owner, name)

    @functools.wraps(original)
    def marked(*arguments: Any, **options: Any) -> Any:
        marks.append((before, time.perf_counter()))
        result = original(*arguments, **options)
        marks.append((after, time.perf_counter()))
        return result

    setattr(owner, name, marked)


def trace() -> None:
    footprint.trim()
    from condctl.controller import reconciler
    from condctl.controller.registry import Registry
    from condctl.kube.cache import Cache
    from condctl.kube.client import Client

    socket = asyncio.selector_events._SelectorSocketTransport
    mark(socket, "_read_ready", before="woken")
    mark(Cache, "apply", before="read")
    mark(Registry, "workload_changed", before="decoded")
    mark(reconciler, "assess", after="judged")
    mark(Client, "request", before="planned")
    mark(socket, "write", after="sent")
    atexit.register(lambda: print(json.dumps([found for found in marks if found[0]])))


trace()
main()
