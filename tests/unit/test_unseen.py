"""What condctl cannot see is never healthy, and a spell of not seeing changes no verdict."""

import random
from types import SimpleNamespace

from condctl.core.config.rules import Entry, Rule
from condctl.core.judge import tracker
from condctl.core.model.resources import KindRef
from condctl.core.select.store import Store
from tests.support.bench import WIDGET
from tests.support.fake_api import until

SHARD = KindRef("Shard", "example.com", "v1")
THROUGH = Rule(WIDGET, "ns", workloads=(Entry(through=(SHARD,)),))


def owned(thing, owner):
    return thing | {"metadata": thing["metadata"] | {"ownerReferences": [{"uid": owner}]}}


def add_shards(bench, count):
    """Each owns a Deployment."""
    for number in range(count):
        bench.api.put("shards", owned({"metadata": {"name": f"s{number}"}}, "main"))
        bench.deploy(f"w{number}", owner=f"s{number}")


def test_a_stores_index_always_agrees_with_its_objects():
    def tags(item):
        return item.tags

    def item(uid):
        return SimpleNamespace(uid=uid, tags=rng.sample("abc", rng.randint(0, 3)))

    rng, store = random.Random(0), Store()
    steps = [
        lambda uid: store.put(item(uid)),
        store.delete,
        lambda _: store.replace({uid: item(uid) for uid in rng.sample("12345", 3)}),
    ]
    for _ in range(2000):
        rng.choices(steps, [6, 3, 1])[0](rng.choice("12345"))
        tag = rng.choice("abc")
        expected = sorted(uid for uid, one in store.items.items() if tag in one.tags)
        assert sorted(one.uid for one in store.by_index(tags, tag)) == expected


async def test_two_owners_that_are_deleted_while_their_watch_is_away(bench):
    add_shards(bench, 3)
    bench.start(THROUGH)
    await bench.shows("TFF")
    await until(lambda: bench.api.streams["shards"])
    for name in ("s0", "s1"):
        del bench.api.objects["shards"][name]
    bench.api.expire("shards")
    await until(lambda: len(bench.tracked()[0].links) == 1)
    bench.deploy("w2", owner="s2", available=0)
    await bench.shows("FFF", "NoPodsAvailable")


async def test_a_first_list_of_owners_is_followed_at_once_and_not_one_by_one(bench, monkeypatch):
    calls, queries_for = [], tracker.queries_for
    monkeypatch.setattr(tracker, "queries_for", lambda *a: calls.append(1) or queries_for(*a))
    add_shards(bench, 150)
    bench.start(THROUGH)
    await bench.shows("TFF")
    assert len(bench.tracked()[0].links) == 150 and len(calls) < 10
