"""An event as the API server prints it takes a short cut, which must change nothing."""

import json

import pytest

from condctl.core.kinds.table import KINDS
from condctl.kube.cache import Cache
from condctl.kube.errors import ApiError

SPACINGS = pytest.mark.parametrize("spacing", [(",", ":"), (", ", ": ")], ids=["plain", "spaced"])


def event(kind, version, spacing, replicas=1, **more):
    metadata = {"name": "web", "uid": "u", "resourceVersion": str(version)}
    thing = {"metadata": metadata, "spec": {"replicas": replicas}}
    return json.dumps({"type": kind, "object": thing, **more}, separators=spacing).encode()


def new_cache():
    told = []
    cache = Cache(
        KINDS["Deployment"].read,
        lambda old, new: told.append((old and old.desired, new and new.desired)),
        lambda path, what: told.append(path),
    )
    return cache, told


@SPACINGS
def test_each_change_is_told_once_and_a_bad_object_is_named(spacing):
    cache, told = new_cache()
    steps = [("ADDED", 1), ("MODIFIED", 1), ("MODIFIED", 2), ("MODIFIED", "many"), ("DELETED", 2)]
    cache.apply(event(kind, n, spacing, replicas) for n, (kind, replicas) in enumerate(steps))
    assert (told, cache.version, cache.items) == ([(None, 1), (1, 2), "web", (2, None)], "4", {})


@SPACINGS
def test_a_field_after_the_object_is_passed_over(spacing):
    cache, told = new_cache()
    cache.apply([event("MODIFIED", 7, spacing, later={"a": 1})])
    assert (told, cache.version) == ([(None, 1)], "7")


@SPACINGS
@pytest.mark.parametrize(
    "bad", [b'{"type":"ERROR","object":{"code":500}}', b'{"type":"MODIFIED","object":{"a":{}}']
)
def test_after_a_bad_line_the_watch_resumes_from_the_line_before(spacing, bad):
    cache, told = new_cache()
    with pytest.raises(ApiError):
        cache.apply([event("MODIFIED", 7, spacing), bad, event("MODIFIED", 9, spacing, 5)])
    assert (told, cache.version) == ([(None, 1)], "7")
