"""Two pods that go at the same moment, and that the real controller replaces at once."""

import pytest

from condctl.sandbox.kubelet import timestamp
from tests.support.plane import eventually
from tests.support.world import PAST_DEGRADED_AFTER


@pytest.mark.parametrize("by_kubelet", [True, False])
def test_two_evictions_at_once_are_no_fault_and_no_dead_node(world, by_kubelet):
    history = world.healthy()
    victims = world.pods()[:2]
    unready = {"type": "Ready", "status": "False", "lastTransitionTime": timestamp()}
    evicted = {"phase": "Failed", "reason": "Evicted", "conditions": [unready]}
    for victim in victims:
        if by_kubelet:
            world.api.merge(f"{world.path}/pods/{victim}/status", {"status": evicted})
        else:
            world.evict(victim)
    eventually(lambda: len(set(world.pods()) - set(victims)) == 3)
    world.counts(availableReplicas=3)
    history.stays(PAST_DEGRADED_AFTER)
    assert not any("is down" in message for message in history.messages("Degraded"))
    assert history.states == ["TFF"]
