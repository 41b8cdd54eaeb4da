"""Objects that are too deep or too large to take as they are."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from condctl.core.config.reader import OPERATOR_STATUS, rule_for
from condctl.core.judge.tracker import Tracker
from condctl.core.model import nesting
from condctl.core.model.targets import read_target_with_spec
from condctl.core.publish.status_fields import wanted_fields

TEXT = st.text('a"\\[]{}\n')
VALUES = st.recursive(TEXT, lambda inner: st.lists(inner) | st.dictionaries(TEXT, inner))


@given(VALUES)
def test_only_what_lies_too_deep_is_left_out(value):
    def expected(value, depth):
        if isinstance(value, str):
            return value
        if depth == nesting.DEEPEST:
            return json.loads(nesting.LEFT_OUT)
        if isinstance(value, list):
            return [expected(item, depth + 1) for item in value]
        return {key: expected(item, depth + 1) for key, item in value.items()}

    for _ in range(nesting.DEEPEST - 2):
        value = [value, {}]
    assert json.loads(nesting.shallow(json.dumps(value).encode())) == expected(value, 0)


@pytest.mark.parametrize("depth", [101, *range(900, 1010, 7), 9000])
@pytest.mark.parametrize("place", ["spec", "conditions", "defaults", "managedFields"])
def test_a_target_of_any_depth_can_be_judged(place, depth):
    thing = {
        "metadata": {"name": "main", "managedFields": [{"fieldsV1": {"f:x": "managedFields"}}]},
        "spec": {"workloads": [{"selector": "spec"}]},
        "status": {"conditions": [{"type": "X", "x": "conditions"}], "defaults": {"x": "defaults"}},
    }
    deep = '{"a":' * depth + "1" + "}" * depth
    target = read_target_with_spec(json.dumps(thing).replace(f': "{place}"', f":{deep}").encode())
    rule = rule_for(OPERATOR_STATUS)
    assert ("levels of nesting" in Tracker(rule, target).problem) == (place == "spec")
    assert list(target.published()) == ["X"]
    assert len(json.dumps(wanted_fields(rule, target, []))) < 1000


def test_the_longest_spec_of_names_is_within_the_bound():
    durations = ("degradedAfter", "progressDeadline", "unavailableAfter", "rolloutDeadline")
    policy = dict.fromkeys((*durations, "reconcileDeadline"), "1h30m30s")
    policy |= {"minAvailable": 100, "scaledToZero": "Unavailable", "maxUnavailable": "100%"}
    entry = {"kind": "StatefulSet", "optional": False, "namespace": "n" * 63, "policy": policy}
    entries = [entry | {"name": f"{number:0253}"} for number in range(100)]
    thing = {"metadata": {"name": "a", "namespace": "n" * 63}, "spec": {"workloads": entries}}
    target = read_target_with_spec(json.dumps(thing, separators=(",", ":")).encode())
    assert len(Tracker(rule_for(OPERATOR_STATUS), target).queries) == 100
