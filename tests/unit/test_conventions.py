"""The state of a need, as `status -f` gives it."""

import json

import pytest
from click.testing import CliRunner

from condctl.cli.main import condctl
from condctl.core.kinds.related import Source
from condctl.core.model.resources import KindRef


def conditions(*entries):
    keys = ("type", "status", "reason")
    return {"conditions": [dict(zip(keys, entry.split(), strict=False)) for entry in entries]}


def thing(status=None, kind="example.com/v1 Database", spec=None, **metadata):
    version, kind = kind.split()
    head = {"apiVersion": version, "kind": kind, "metadata": {"name": "a", **metadata}}
    return head | {"spec": spec or {}, "status": status}


def states(*things):
    done = CliRunner().invoke(condctl, ["status", "-f", "-", "-ojson"], input=json.dumps(things))
    found = [item["state"] for item in json.loads(done.output)["items"]]
    assert done.exit_code == (set(found) != {"Current"})
    return found


JOB, CRON, POD = "batch/v1 Job", "batch/v1 CronJob", "v1 Pod"
EARLY, LATE = "2026-01-01T00:00:00Z", "2026-01-02T00:00:00Z"
UNPULLABLE = {"containerStatuses": [{"state": {"waiting": {"reason": "ErrImagePull"}}}]}


@pytest.mark.parametrize(
    ("one", "state"),
    [
        (thing(), "Unknown"),
        (thing({"colour": "blue", **conditions("Upgradeable True")}), "Unknown"),
        (thing({"conditions": "none", "phase": ["Ready"]}), "Unknown"),
        (thing(conditions("Ready True")), "Current"),
        (thing(conditions("example.com/app-ready True", "NoWarnings True")), "Current"),
        (thing(conditions("Ready False Creating")), "InProgress"),
        (thing(conditions("Ready False BadConfigError")), "Failed"),
        (thing(conditions("Ready True", "Synced False ReconcileError")), "Failed"),
        (thing(conditions("Ready True", "Degraded True")), "Failed"),
        (thing(conditions("Ready True", "Degraded False", "NoErrors True")), "Current"),
        (thing(conditions("NotReady True")), "Failed"),
        (thing(conditions("PartiallyReady True")), "InProgress"),
        (thing(conditions("Complete True RunFailed")), "Failed"),
        (thing(conditions("Ready True", "Reconciling True")), "InProgress"),
        (thing(conditions("Available True", "Progressing True NewSetAvailable")), "Current"),
        (thing(conditions("Ready True", "BackupReady False Disabled")), "Current"),
        (thing(conditions("Ready True", "Paused True")), "Suspended"),
        (thing(conditions("Ready True"), spec={"suspend": True}), "Suspended"),
        (thing(conditions("Ready True") | {"observedGeneration": 1}, generation=2), "InProgress"),
        (thing(conditions("Ready True"), deletionTimestamp=EARLY), "InProgress"),
        (
            thing({"parents": [conditions("Accepted True"), conditions("Accepted False")]}),
            "InProgress",
        ),
        (thing({"phase": "Running"}), "Current"),
        (thing({"phase": "NotReady"}), "InProgress"),
        (thing({"phase": "Ready", "health": "red"}), "Failed"),
        (thing({"appState": {"state": "FAILED"}}), "Failed"),
        (thing({"phase": "Running", "replicas": 3, "readyReplicas": 2}), "InProgress"),
        (thing(kind="v1 Secret"), "Current"),
        (thing({"active": 1}, JOB), "InProgress"),
        (thing(conditions("Complete True"), JOB), "Current"),
        (thing(conditions("Failed True BackoffLimitExceeded"), JOB), "Failed"),
        (thing({"conditions": [1]}, JOB), "Unknown"),
        (thing({}, CRON), "Current"),
        (thing({"lastScheduleTime": LATE, "lastSuccessfulTime": EARLY}, CRON), "Failed"),
        (thing({"lastScheduleTime": LATE, "active": [{}]}, CRON), "Current"),
        (thing({"phase": "Pending"}, "v1 PersistentVolumeClaim"), "InProgress"),
        (thing({"phase": "Bound"}, "v1 PersistentVolumeClaim"), "Current"),
        (thing({"phase": "Running"}, POD), "InProgress"),
        (thing({"phase": "Succeeded"}, POD), "Current"),
        (thing(UNPULLABLE, POD), "Failed"),
        (thing({}, "v1 Service"), "Unknown"),
        (thing({}, "v1 Service", {"type": "ExternalName"}), "Current"),
        (thing({"observedGeneration": 1}, "apps/v1 Deployment"), "InProgress"),
    ],
)
def test_the_state_of_one_object(one, state):
    assert states(one) == [state]


@pytest.mark.parametrize(("ready", "state"), [(True, "Current"), (False, "InProgress")])
def test_a_service_needs_a_ready_endpoint(ready, state):
    part = thing(
        kind="discovery.k8s.io/v1 EndpointSlice", labels={"kubernetes.io/service-name": "a"}
    )
    part["endpoints"] = [{"conditions": {"ready": ready}}]
    assert states(thing({}, "v1 Service"), part) == [state, state]


@pytest.mark.parametrize(
    ("status", "state", "complaint"),
    [
        ({"phase": "Serving"}, "Current", ""),
        ({"phase": "Lost"}, "Failed", ""),
        ({"phase": "Ready"}, "InProgress", ""),
        (None, "Unknown", "phase"),
    ],
)
def test_expressions_take_the_place_of_conventions(status, state, complaint):
    kind = KindRef("Database", "example.com", "v1")
    source = Source(kind, current="status.phase == 'Serving'", failed="status.phase == 'Lost'")
    found = source.read(json.dumps(thing(status)).encode())
    assert (found.sign.health, complaint in found.complaint) == (state, True)


def test_a_mistyped_kind_is_refused():
    text = json.dumps(thing(kind="batch/v1 Job."))
    done = CliRunner().invoke(condctl, ["status", "-f", "-"], input=text)
    assert (done.exit_code, "expected a kind such as Job" in done.output) == (2, True)
