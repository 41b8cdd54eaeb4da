"""An API server in memory, in the place of `Client`, for quick tests of the controller."""

import asyncio
import contextlib
import itertools
import json
import time
from collections import defaultdict
from types import SimpleNamespace

import jsonpatch

from condctl.kube.errors import Conflict, NotFound
from tests.support.history import conditions_of

WIDGETS = {"name": "widgets", "kind": "Widget", "namespaced": True}
SHARDS = {"name": "shards", "kind": "Shard", "namespaced": True}
SCHEMA = {
    "x-kubernetes-group-version-kind": [
        {"group": "example.com", "version": "v1", "kind": "Widget"}
    ],
    "x-kubernetes-preserve-unknown-fields": True,
}
DISCOVERY = {
    "/apis/example.com/v1": {"resources": [WIDGETS, WIDGETS | {"name": "widgets/status"}, SHARDS]},
    "/openapi/v3/apis/example.com/v1": {"components": {"schemas": {"Widget": SCHEMA}}},
}


async def until(probe):
    async with asyncio.timeout(60):
        while not (value := probe()):
            await asyncio.sleep(0.01)
    return value


class _Stream:
    def __init__(self, query):
        self.query, self.lines = query, asyncio.Queue()
        self.readany = self.lines.get

    def send(self, event, thing):
        if _selected(thing, self.query):
            line = json.dumps({"type": event, "object": thing}, separators=(",", ":"))
            self.lines.put_nowait(line.encode() + b"\n")


def _selected(thing, query):
    return query.get("fieldSelector") in (None, f"metadata.name={thing['metadata']['name']}")


class FakeApi:
    """It has one namespace, and ignores label selectors."""

    def __init__(self):
        self.objects, self.streams = defaultdict(dict), defaultdict(list)
        self.requests = []
        # A function of the method, the plural and the query. It may raise, or await for ever.
        self.intercept = None
        self._versions, self._events = itertools.count(1), defaultdict(list)

    def put(self, plural, thing):
        meta = {"namespace": "ns", "uid": thing["metadata"]["name"], **thing["metadata"]}
        thing = thing | {"metadata": meta | {"resourceVersion": str(next(self._versions))}}
        self.objects[plural][meta["name"]] = thing
        self._announce(plural, "MODIFIED", thing)
        return thing

    def delete(self, plural, name):
        thing = self.objects[plural].pop(name)
        thing["metadata"]["resourceVersion"] = str(next(self._versions))
        self._announce(plural, "DELETED", thing)

    def expire(self, plural):
        """End each watch as a server does that no longer has its version."""
        for stream in self.streams[plural]:
            stream.lines.put_nowait(b'{"type":"ERROR","object":{"code":410}}\n')

    def state(self, name="main", prefix=""):
        found = conditions_of(self.objects["widgets"][name])
        kinds = [prefix + kind for kind in ("Available", "Progressing", "Degraded")]
        return "".join(found[kind]["status"][0] for kind in kinds if kind in found)

    def server_time(self):
        return time.time()

    def count(self, method, plural):
        return self.requests.count((method, plural))

    async def request(self, method, path, *, query=None, body=None, **_):
        if path in DISCOVERY:
            return json.dumps(DISCOVERY[path]).encode()
        plural, name = await self._admit(method, path, query or {})
        stored = self.objects[plural].get(name)
        if method == "GET" and not name:
            items = [t for t in self.objects[plural].values() if _selected(t, query)]
            reply = {"metadata": {"resourceVersion": str(next(self._versions))}, "items": items}
        elif method in ("POST", "PUT"):
            reply = self._replace(plural, stored, body)
        elif stored is None:
            raise NotFound(f"no {plural} {name}", 404)
        elif method == "PATCH":
            try:
                reply = self._replace(plural, stored, jsonpatch.apply_patch(stored, body))
            except jsonpatch.JsonPatchTestFailed:
                raise Conflict("test failed", 422) from None
        else:
            reply = stored
        return json.dumps(reply).encode()

    @contextlib.asynccontextmanager
    async def stream(self, path, query, accept):
        plural, _ = await self._admit("WATCH", path, query)
        stream = _Stream(query)
        for version, event, thing in self._events[plural]:
            if version > int(query["resourceVersion"]):
                stream.send(event, thing)
        self.streams[plural].append(stream)
        try:
            yield SimpleNamespace(content=stream)
        finally:
            self.streams[plural].remove(stream)

    async def _admit(self, method, path, query):
        await asyncio.sleep(0)
        plural, name, *_ = [*path.partition("/namespaces/ns/")[2].split("/"), ""]
        self.requests.append((method, plural))
        if self.intercept:
            await self.intercept(method, plural, query)
        return plural, name

    def _replace(self, plural, stored, thing):
        if (
            stored
            and thing["metadata"].get("resourceVersion") != (stored["metadata"]["resourceVersion"])
        ):
            raise Conflict("stale", 409)
        return self.put(plural, thing)

    def _announce(self, plural, event, thing):
        self._events[plural].append((int(thing["metadata"]["resourceVersion"]), event, thing))
        for stream in self.streams[plural]:
            stream.send(event, thing)
