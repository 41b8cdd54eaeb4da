"""A noisy watch is held in the kernel, and nothing is ever left there."""

import asyncio
import select
import socket

import pytest

from condctl.kube import batching
from condctl.kube.batching import NOISY, Batching
from tests.support.fake_api import until

pytestmark = pytest.mark.skipif(not batching.is_supported(), reason="needs Linux 4.18")


@pytest.fixture
def pair(monkeypatch):
    # With this, no test below depends on how fast it runs.
    monkeypatch.setattr(batching, "LONGEST_HOLD", 3600)
    monkeypatch.setattr(batching, "WINDOW", 3600)
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        socket.create_connection(listener.getsockname()) as ours,
        listener.accept()[0] as theirs,
    ):
        ours.setblocking(False)
        theirs.setblocking(False)
        yield ours, theirs


def is_held(connection):
    return connection.getsockopt(socket.SOL_SOCKET, socket.SO_RCVLOWAT) > 1


async def readable(connection):
    woken, loop = asyncio.Event(), asyncio.get_running_loop()
    loop.add_reader(connection, woken.set)
    try:
        await asyncio.wait_for(woken.wait(), 60)
    finally:
        loop.remove_reader(connection)


async def test_only_a_noisy_watch_is_held(pair):
    ours, theirs = pair
    watch = Batching(ours)
    watch.took(NOISY - 1)
    assert not is_held(ours)
    watch.took(1)
    theirs.send(b"event\n")
    assert is_held(ours) and select.select([ours], [], [], 0)[0] == []


async def test_news_ends_a_hold_and_starts_the_count_again(pair):
    ours, _ = pair
    watch = Batching(ours)
    watch.took(NOISY)
    watch.took_news()
    assert not is_held(ours)
    watch.took(NOISY - 1)
    assert not is_held(ours)


async def test_only_events_that_change_nothing_count_as_noise(bench, monkeypatch):
    idle = []
    monkeypatch.setattr(Batching, "took", lambda _, events, **__: idle.append(events))
    bench.start()
    await bench.shows("TFF")
    [tracked] = bench.tracked()
    await until(lambda: bench.deploy() or idle)
    # The echo of a write is idle too, so from here on only the Deployment changes.
    for available in (2, 1, 2, 1):
        bench.deploy(available=available)
        await until(lambda n=available: tracked.links["web"].workload.available == n)
        if available == 2:
            idle.clear()
    assert idle == []


async def test_a_hold_ends_by_itself_and_delivers_what_has_gathered(pair, monkeypatch):
    ours, theirs = pair
    monkeypatch.setattr(batching, "LONGEST_HOLD", 0.05)
    Batching(ours).took(NOISY)
    theirs.send(b"event\n")
    assert is_held(ours)
    await readable(ours)
    assert ours.recv(100) == b"event\n" and not is_held(ours)


async def test_what_has_arrived_already_is_not_held(pair):
    ours, theirs = pair
    Batching(ours).took(NOISY, more_to_come=True)
    assert not is_held(ours)
    theirs.send(b"event\n")
    await readable(ours)
    Batching(ours).took(NOISY)
    assert not is_held(ours)


@pytest.mark.parametrize("cause", ["flood", "close"])
async def test_a_flood_or_the_end_of_the_watch_does_not_wait(pair, cause):
    ours, theirs = pair
    Batching(ours).took(NOISY)
    sending = asyncio.create_task(asyncio.get_running_loop().sock_sendall(theirs, bytes(2**20)))
    if cause == "close":
        sending.cancel()
        theirs.shutdown(socket.SHUT_WR)
    await readable(ours)
    sending.cancel()
    assert is_held(ours) and ours.recv(1) == (b"" if cause == "close" else b"\0")


async def test_a_socket_that_closes_during_a_hold_raises_nothing(pair):
    ours, _ = pair
    watch = Batching(ours)
    watch.took(NOISY)
    assert is_held(ours)
    ours.close()
    watch.took(NOISY)
    watch.release()
