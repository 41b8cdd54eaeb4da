"""What is skipped or cached for speed gives the same answer as the long way."""

import json
import random

import pytest
from msgspec.structs import replace

from condctl.core.kinds.deployment import read_deployment
from condctl.core.kinds.replicated import observation, templates
from condctl.core.kinds.replicated.memory import Loss, Memory
from condctl.core.kinds.replicated.rollout import Phase, Rollout
from condctl.core.kinds.table import KINDS
from condctl.core.model.clocks import Clock
from condctl.core.model.policy import Policy

COUNTS = ("desired", "total", "updated", "ready", "available")
ODD_FACTS = dict.fromkeys(COUNTS, (0, 2, 4)) | {
    "generation": (2,),
    "template": (7,),
    "revision": ("9",),
    "outdated": (1,),
    "misscheduled": (1,),
    "partition": (1,),
    "min_ready": (5,),
    "paused": (True,),
    "replaced": (False,),
    "failure": ("refused",),
}
ODD_MEMORIES = {
    "reached": (0, 2),
    "rollout": (Rollout(Phase.UNCERTAIN), Rollout(Phase.ROLLING, Clock(0))),
    "loss": (Loss(Clock(0), 3, 2),),
    "growth": (Clock(0),),
    "failure": (Clock(0),),
    "shrinking": (True,),
    "stranded": (1,),
    "causes": ("CrashLoopBackOff",),
    "failing": ("ErrImagePull",),
}


def disturbed(dice, value, oddities):
    chosen = [name for name in oddities if dice.random() < 0.08]
    return replace(value, **{name: dice.choice(oddities[name]) for name in chosen})


@pytest.mark.parametrize("kind", ["Deployment", "StatefulSet", "DaemonSet"])
def test_an_event_that_leaves_all_well_needs_no_other_rule(kind):
    blank = KINDS[kind].read(b'{"metadata": {"name": "web", "generation": 1}}')
    well = replace(blank, observed_generation=1, replaced=True, **dict.fromkeys(COUNTS, 3))
    dice, taken = random.Random(1), 0
    for _ in range(20_000):
        before = disturbed(dice, Memory(disturbed(dice, well, ODD_FACTS), 3), ODD_MEMORIES)
        workload = disturbed(dice, well, ODD_FACTS)
        policy = Policy(max_unavailable=dice.choice([0, 0, 1]))
        long_way = observation._follow_everything(before, workload, policy, 10)
        assert observation.observe(before, workload, policy, 10) == long_way
        taken += observation._stays_well(before, workload, policy)
    assert taken > 1000


@pytest.mark.parametrize(("padding", "cached"), [(0, 2), (20_000, 0)])
def test_only_small_templates_are_cached_and_each_keeps_its_own_facts(padding, cached):
    def read(tag):
        container = {"image": f"web:{tag}", "args": ["x" * padding]}
        spec = {"template": {"spec": {"containers": [container]}}}
        return read_deployment(json.dumps({"metadata": {"name": "web"}, "spec": spec}))

    templates._read_cached.cache_clear()
    first, second, again = map(read, "121")
    assert (first.version, second.version, again.version) == ("1", "2", "1")
    assert first.template == again.template != second.template
    assert templates._read_cached.cache_info().currsize == cached
