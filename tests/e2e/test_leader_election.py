"""Several replicas."""

import signal

import pytest

from tests.support.plane import eventually
from tests.support.proxy import Proxy

QUICK = (
    "--leader-elect",
    "--leader-elect-lease-duration=7s",
    "--leader-elect-renew-deadline=5s",
    "--leader-elect-retry-period=500ms",
)


def leases(world):
    return [lease for lease in world.leases() if "-checkpoint" not in lease["metadata"]["name"]]


def leads(condctl):
    return condctl.metric("leader_election_master_status") == 1


def test_only_the_leader_writes_and_a_clean_stop_hands_over(world):
    # A Lease that long would outlast the test, so only a release can explain the takeover.
    flags = ("--leader-elect", "--leader-elect-lease-duration=10m")
    history = world.healthy(*flags)
    leader, standby = world.condctl, world.run(*flags).ready()
    world.set_pods("crash", world.pods()[0])
    history.until("TFT")
    assert (leads(leader), leads(standby), standby.written) == (True, False, 0)
    assert not standby.samples("condctl_condition")

    leader.process.terminate()
    standby.has_judged()
    assert (history.states, standby.written) == (["TFF", "TFT"], 0)
    [lease] = leases(world)
    assert lease["spec"]["leaseTransitions"] == 1


def test_the_defaults_are_client_gos(world):
    world.healthy("--leader-elect")
    assert leases(world)[0]["spec"]["leaseDurationSeconds"] == 15


def test_a_standby_remembers_a_rollout_that_no_snapshot_shows(world):
    history = world.healthy(*QUICK, replicas=1, strategy={"type": "Recreate"})
    world.roll_out_v2(history)
    standby = world.run(*QUICK).has_looked()
    world.condctl.kill()
    world.new_pods("pending")
    world.change(image="app:v1")
    history.until("FTF", "RollingOut")
    assert leads(standby)


def test_a_late_standby_does_not_clear_a_fault_that_its_own_clock_has_not_reached(world):
    standby = world.run(*QUICK, policy={"degradedAfter": "1h"}).ready()
    history = world.healthy(*QUICK)
    world.condctl.has_judged()
    world.set_pods("crash", world.pods()[0])
    history.until("TFT")
    world.condctl.process.terminate()
    standby.has_judged()
    assert history.states == ["TFF", "TFT"]


@pytest.mark.parametrize("fault", ["frozen", "cut off"])
def test_a_leader_that_cannot_renew_stops_writing_and_stands_by(world, fault):
    proxy = Proxy(world)
    history = world.healthy(*QUICK, env=proxy.env)
    old, new = world.condctl, world.run(*QUICK).ready()
    written = old.has_judged().written
    if fault == "frozen":
        old.process.send_signal(signal.SIGSTOP)
    else:
        proxy.cut()
    world.change(replicas=0)
    history.until("FFF", "ScaledToZero")
    assert leads(new)

    old.process.send_signal(signal.SIGCONT)
    proxy.down = False
    old.logged("standing by")
    old.ready()
    assert (leads(old), old.written, old.get("/healthz")[0]) == (False, written, 200)
    new.process.terminate()
    eventually(lambda: leads(old))
    assert history.states == ["TFF", "FFF"]


def test_two_shards_lead_side_by_side(world):
    world.deploy()
    shards = {}
    for name in "ab":
        world.create_target(name, labels={"shard": name})
        shards[name] = world.run("--leader-elect", selector=f"shard={name}")
    for name, condctl in shards.items():
        assert {s.labels["name"] for s in condctl.has_judged().samples("condctl_condition")} == {
            name
        }
    assert len(leases(world)) == 2


def test_a_standby_does_not_blame_a_fix_for_the_deadline_before_it(world):
    history = world.healthy(*QUICK)
    standby = world.run(*QUICK).has_looked()
    world.change(image="app:unpullable", progressDeadlineSeconds=2)
    history.until("TFT")
    world.condctl.kill()
    world.change(image="app:pending", progressDeadlineSeconds=600)
    assert history.until("TTF").states == ["TFF", "TTF", "TFT", "TTF"]
    assert leads(standby)
