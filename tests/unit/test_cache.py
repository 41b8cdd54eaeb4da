"""What each line of a watch does to the cache."""

import json

import pytest

from condctl.core.kinds.table import KINDS
from condctl.kube.cache import Cache
from condctl.kube.errors import ApiError


def event(kind, version, replicas=1):
    metadata = {"name": "web", "uid": "u", "resourceVersion": str(version)}
    thing = {"metadata": metadata, "spec": {"replicas": replicas}}
    return json.dumps({"type": kind, "object": thing}).encode()


def new_cache():
    told = []
    cache = Cache(
        KINDS["Deployment"].read,
        lambda old, new: told.append((old and old.desired, new and new.desired)),
        lambda path, what: told.append(path),
    )
    return cache, told


def test_each_change_is_told_once_and_a_bad_object_is_named():
    cache, told = new_cache()
    steps = [("ADDED", 1), ("MODIFIED", 1), ("MODIFIED", 2), ("MODIFIED", "many"), ("DELETED", 2)]
    for version, (kind, replicas) in enumerate(steps):
        cache.apply(event(kind, version, replicas))
    assert (told, cache.version, cache.store.items) == (
        [(None, 1), (1, 2), "web", (2, None)],
        "4",
        {},
    )


@pytest.mark.parametrize(
    "bad", [b'{"type":"ERROR","object":{"code":500}}', b'{"type":"MODIFIED","object":{"a":{}}']
)
def test_after_a_bad_line_the_watch_resumes_from_the_line_before(bad):
    cache, told = new_cache()
    cache.apply(event("MODIFIED", 7))
    with pytest.raises(ApiError):
        cache.apply(bad)
    assert (told, cache.version) == ([(None, 1)], "7")
