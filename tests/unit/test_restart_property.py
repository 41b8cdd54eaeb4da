"""Random histories of several workloads, under one condctl that restarts and one that does not."""

import copy
import random

import pytest

from condctl.config.rules import Entry, Rule
from condctl.model.meta import KindRef
from tests.support.judging import Judge
from tests.support.simulation import STRATEGIES, SimCluster, act

PAUSES = [1, 5, 29, 31, 60, 119, 121, 599, 601]


def setting(seed, *each_judges_options):
    rng = random.Random(seed)
    kinds = {f"w{n}": rng.choice(list(STRATEGIES)) for n in range(rng.choice([1, 2, 3, 8]))}
    entries = tuple(Entry(kind, name, optional=rng.random() < 0.2) for name, kind in kinds.items())
    rule = Rule(KindRef("Widget"), "ns", workloads=entries, kstatus=True)
    cluster = SimCluster(pods_readable=rng.random() < 0.8, seed=seed)
    cluster.judges = [Judge(rule, cluster, **options) for options in each_judges_options]
    for name, kind in kinds.items():
        cluster.add(kind, name, strategy=rng.choice(STRATEGIES[kind])).converge()
    return rng, kinds, cluster


def first_difference(seed, **options):
    rng, kinds, cluster = setting(seed, {}, options)
    (steady, restarted), story = cluster.judges, []
    for _ in range(120):
        if rng.random() < 0.25:
            cluster.wait(seconds := rng.choice(PAUSES))
            story.append(f"wait {seconds}")
        else:
            story.append(act(cluster, rng, kinds))
        if rng.random() < 0.4:
            restarted.start()
            story.append("restart")
        if (restarted.conditions, restarted.flaws) != (steady.conditions, []):
            return story, steady.conditions, restarted.conditions
    return None


@pytest.mark.parametrize("seeds", [range(n, n + 20) for n in range(0, 80, 20)], ids=str)
def test_a_restart_changes_no_status_reason_message_or_time(seeds):
    assert [(seed, found) for seed in seeds if (found := first_difference(seed))][:1] == []


def verdicts(judge):
    return {name: (c.status, c.reason) for name, c in judge.conditions.items()}


def difference_after_an_absence(seed, checkpoint=True):
    """condctl is away while one thing happens and time passes."""
    rng, kinds, cluster = setting(seed, {})
    [steady], story = cluster.judges, []
    for _ in range(rng.randint(0, 30)):
        story.append(act(cluster, rng, kinds))
        cluster.wait(seconds := rng.choice([0, 0, *PAUSES]))
        story.append(seconds)
    absent = copy.copy(steady)
    absent.checkpoint, absent.stored = checkpoint, steady.stored if checkpoint else None
    story += ["down", act(cluster, rng, kinds), seconds := rng.choice(PAUSES)]
    cluster.wait(seconds)
    cluster.judges, was_degraded = [steady, absent], absent.state[2] == "T"
    absent.start()
    # Unproved time may make it late, but it raises no alarm that a watching condctl would not.
    if absent.state[2] == "T" and steady.state[2] == "F" and not was_degraded:
        return story, verdicts(steady), verdicts(absent)
    cluster.wait(601)
    return (
        (story, verdicts(steady), verdicts(absent))
        if verdicts(steady) != verdicts(absent)
        else None
    )


@pytest.mark.parametrize("seeds", [range(n, n + 150) for n in range(0, 300, 150)], ids=str)
def test_after_an_absence_it_raises_no_false_alarm_and_catches_up(seeds):
    assert [(s, found) for s in seeds if (found := difference_after_an_absence(s))][:1] == []


@pytest.mark.parametrize("difference", [first_difference, difference_after_an_absence])
def test_the_same_histories_do_differ_without_a_checkpoint(difference):
    assert any(difference(seed, checkpoint=False) for seed in range(200))
