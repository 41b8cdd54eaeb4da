"""Which targets and workloads `run` picks up, and what it shows of its work."""

import os
import pty
import subprocess

import pytest
from aiohttp import web

from condctl.kube.listing import PAGE_SIZE
from condctl.sandbox import manifests
from condctl.selection.scopes import MOST_NAMESPACES, MOST_PER_NAMESPACE
from tests.support import schemas
from tests.support.history import conditions_of
from tests.support.plane import eventually
from tests.support.process import BIN
from tests.support.proxy import Proxy


def test_flags_alone_run_the_main_job(world):
    history = world.watch()
    condctl = world.start("--target", "widgets.example.com/main", "--deployment", "web")
    history.until("FFF", "WorkloadMissing", "Deployment web is missing")
    world.deploy()
    history.settled()
    assert [c["message"] for c in history.now.values()] == [
        "Deployment web is available",
        "Deployment web is up to date",
        "Deployment web is healthy",
    ]
    assert condctl.get("/healthz") == (200, "ok\n")
    assert f"[+] deployments.apps in {world.name} ok" in condctl.get("/readyz?verbose")[1]


def test_variables_stand_in_for_flags(world):
    world.deploy(labels={"tier": "front"})
    world.start(env={"CONDCTL_TARGET": "widget/main", "CONDCTL_SELECTOR": "tier=front"})
    assert world.watch().settled().now["Available"]["message"] == "Deployment web is available"


def test_owned_workloads_follow_their_owner_in_all_namespaces(world):
    world.use_own_kind(schemas.status())
    other = world.neighbour()
    other.api_version, other.kind = world.api_version, world.kind
    other.targets = other.collection(world.api_version, "gadgets")
    world.deploy(owner=world.target)
    world.start("--target", f"gadgets.{world.name}.example.com", "-A")
    here, there = world.watch().settled(), other.watch()
    other.deploy(owner=other.create_target("main"))
    there.settled()

    heir = world.watch("heir")
    owners = manifests.owned_by(world.create_target("heir"))
    world.api.merge(world.workload_path(), {"metadata": {"ownerReferences": owners}})
    heir.settled()
    here.until("FFF", "WorkloadMissing", "Owned Deployment is missing")


def test_a_selector_follows_labels_and_lists_five_workloads(world):
    for number in range(7):
        world.deploy(f"w{number}", labels={"of": "main"}, image="app:pending")
    world.deploy("stranger", labels={"of": "other"}, image="app:crash")
    history = world.watch()
    world.run(workloads=[{"selector": "of={name}"}])
    history.until("FTF", message="Deployment w4 has no pod available (0 of 1); and 2 more")
    world.kubectl("label", "deployment", "-l", "of=main", "of=none", "--overwrite")
    history.until("FFF", "WorkloadMissing", "Deployment matching of=main is missing")


def test_a_target_is_picked_up_and_dropped_with_its_labels(world):
    world.deploy()
    condctl = world.run(selector="shard=a").ready()
    assert "status" not in world.read()
    world.kubectl("label", "widget/main", "shard=a")
    condctl.has_judged(1)
    world.kubectl("label", "widget/main", "shard=b", "--overwrite")
    condctl.has_judged(0)


def test_a_cluster_scoped_target_with_workloads_in_two_namespaces(world):
    world.use_own_kind(schemas.status(), scope="Cluster")
    other = world.neighbour()
    world.deploy()
    other.deploy("db")
    world.run(workloads=[{"name": "web"}, {"name": "db", "namespace": other.name}])
    message = world.watch().settled().now["Available"]["message"]
    assert f"Deployment {other.name}/db is available" in message
    assert f"Deployment {world.name}/web is available" in message
    uid = world.target["metadata"]["uid"]
    eventually(
        lambda: world.api.get(
            f"/api/v1/namespaces/default/events?fieldSelector=involvedObject.uid%3D{uid}"
        )["items"]
    )


def test_optional_workloads_and_a_policy_of_their_own(world):
    workloads = [
        {"name": "web", "policy": {"minAvailable": 2}},
        {"name": "batch", "policy": {"scaledToZero": "Available"}},
        {"name": "extra", "optional": True},
    ]
    world.deploy(replicas=2)
    world.deploy("batch", replicas=0)
    history = world.watch()
    world.run(workloads=workloads)
    history.until("TFF", "ScaledToZero").begin()
    world.deploy("extra", image="app:unpullable", progressDeadlineSeconds=2)
    assert history.until("TFT").states == ["TFF", "TTF", "TFT"]
    world.change(replicas=1)
    history.until("FFT", "BelowMinimumAvailable", "1 of 1 available, 2 needed")


def test_no_workloads_is_unknown(world):
    world.run(workloads=[])
    assert world.watch().until("UUU").reasons("Degraded") == ["NoWorkloads"]


@pytest.mark.parametrize("strategy", ["patch", "apply"])
def test_two_prefixes_share_a_target_and_one_watch(world, strategy):
    proxy = Proxy(world)
    world.deploy()
    rules = [
        world.rule(
            conditions={"prefix": prefix},
            workloads=[{"name": prefix.lower()}],
            policy={"degradedAfter": "1h"},
            write={"strategy": strategy},
        )
        for prefix in ("Web", "Db")
    ]
    web, db = world.watch(prefix="Web"), world.watch(prefix="Db")
    condctl = world.start("--config", world.config(*rules), env=proxy.env)
    web.settled()
    db.until("FFF")
    assert len(world.read()["status"]["conditions"]) == 6
    assert (
        len(proxy.seen("GET", "deployments?limit")) == len(proxy.seen("GET", "widgets?limit")) == 1
    )
    assert condctl.metric("condctl_status_repairs_total") == 0


def test_it_asks_for_little_and_reads_pods_only_for_a_fault(world):
    proxy = Proxy(world)
    world.deploy(replicas=3)
    world.counts(availableReplicas=3)
    history = world.watch()
    world.run(env=proxy.env, name="main")
    history.settled()
    world.change(replicas=5)
    world.counts(availableReplicas=5)
    history.settled()
    assert not proxy.seen(containing="/pods")
    assert all("metadata.name%3Dweb" in r for r in proxy.seen("GET", "/deployments"))
    assert all("metadata.name%3Dmain" in r for r in proxy.seen("GET", "/widgets?"))

    world.set_pods("crash", world.pods()[0])
    history.until("TFT")
    assert all("labelSelector=app%3Dweb" in r for r in proxy.seen(containing="/pods"))
    [checkpoint] = eventually(world.checkpoints)
    leases = world.collection("coordination.k8s.io/v1", "leases")
    expected = {
        f"PATCH {world.targets}/main/status",
        f"POST {world.path}/events",
        f"PUT {leases}/condctl-heartbeat",
        f"PUT {leases}/{checkpoint['metadata']['name']}",
    }

    def changes():
        return {r.partition("?")[0] for r in proxy.requests if not r.startswith("GET")}

    eventually(lambda: changes() == expected, changes)


def test_a_restart_writes_only_its_heartbeat_and_then_only_watches(world):
    def others():
        return [request for request in proxy.requests if "condctl-heartbeat" not in request]

    proxy = Proxy(world)
    history = world.healthy(env=proxy.env)
    world.stop_once_recorded(history)
    proxy.requests.clear()
    world.condctl.restart().has_judged()
    assert {request.split()[0] for request in others()} == {"GET"}
    proxy.requests.clear()
    history.stays(6)
    assert others() == proxy.seen("GET", "watch=true")
    assert history.writes == 0


def test_a_change_of_message_alone_waits_its_turn(world):
    history = world.healthy(
        replicas=12, strategy={"rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}}
    )
    world.change(image="app:slow-0.3")
    history.until("TTF").settled()
    seconds = world.condctl.metric("condctl_rollout_duration_seconds_sum")
    assert 2 <= history.writes <= 2 + seconds / 5


def test_a_dry_run_logs_and_writes_nothing(world):
    proxy = Proxy(world)
    world.deploy()
    world.counts(availableReplicas=1)
    line = world.run("--dry-run", "--leader-elect", env=proxy.env).logged("condition changed")
    assert (line["condition"], line["status"], line["dry_run"]) == ("Available", "True", True)
    assert proxy.requests == proxy.seen("GET")


def test_a_transition_gives_one_line_one_event_and_metrics(world):
    world.deploy()
    world.counts(availableReplicas=1)
    history, condctl = world.watch(), world.run()
    history.settled()
    world.change(replicas=0)
    history.until("FFF")
    [event] = eventually(lambda: world.events("ScaledToZero"))
    assert (event["type"], event["involvedObject"]["uid"]) == (
        "Normal",
        world.target["metadata"]["uid"],
    )
    assert event["message"] == "Available is False: Deployment web is scaled to zero"
    [line] = [line for line in condctl.lines("condition changed") if line["previous"]]
    assert (line["name"], line["previous"], line["status"]) == ("main", "True", "False")
    [series] = condctl.samples("condctl_condition", condition="Available")
    assert series.labels == {
        "kind": "Widget",
        "namespace": world.name,
        "name": "main",
        "condition": "Available",
        "status": "False",
        "reason": "ScaledToZero",
    }
    assert condctl.metric("condctl_condition_transitions_total") == 1
    text = condctl.get("/metrics")[1]
    for name in (
        "condctl_condition_last_transition_timestamp_seconds",
        "condctl_status_repairs_total",
        "condctl_watch_last_contact_timestamp_seconds",
        "condctl_reconcile_duration_seconds_count",
        "condctl_build_info",
        "workqueue_depth",
        "rest_client_requests_total",
        "leader_election_master_status",
        "process_resident_memory_bytes",
    ):
        assert f"\n{name}" in text


def test_logs_are_readable_on_a_terminal(world):
    ours, theirs = pty.openpty()
    words = [BIN / "condctl", "run", "--target=widgets.example.com", "--metrics-bind-address=0"]
    process = subprocess.Popen(words, env=world.environment(), stderr=theirs)
    world.callback(process.wait)
    world.callback(process.kill)
    os.close(theirs)
    with os.fdopen(ours) as terminal:
        line = next(line for line in terminal if "condition changed" in line)
    assert "] condition changed condition=Available" in line and " kind=Widget" in line


def test_one_bad_object_does_not_stop_the_others(world):
    world.use_own_kind(schemas.UNTYPED)
    world.create_target("odd")
    world.set_status({"conditions": {"Ready": "yes"}}, name="odd")
    world.set_status({"conditions": ["text", None, {"type": 7}], "observedGeneration": {"a": 1}})
    world.deploy()
    condctl = world.run()
    assert "other than a list" in condctl.logged("cannot write the status")["error"]
    eventually(lambda: len(world.read()["status"]["conditions"]) == 6)
    assert world.read()["status"]["conditions"][:3] == ["text", None, {"type": 7}]
    assert world.read("odd")["status"] == {"conditions": {"Ready": "yes"}}


def test_rules_that_turn_out_to_share_an_object_write_nothing_to_it(world):
    world.create_target("both", labels={"a": "1", "b": "1"})
    world.create_target("one", labels={"a": "1"})
    condctl = world.start(
        "--config", world.config(world.rule(selector="a"), world.rule(selector="b"))
    )
    assert condctl.logged("two rules select one object")["name"] == "both"
    eventually(lambda: conditions_of(world.read("one")))
    assert "status" not in world.read("both")


def test_a_bad_config_exits_2_naming_file_field_and_expectation(world):
    config = world.config(policy={"degradedAfter": 90})
    error = world.command("condctl", "run", "--config", config, code=2).stderr
    assert f"{config}:" in error
    assert (
        "targets[0].policy.degradedAfter: 90 has no unit; expected a duration such as 90s" in error
    )


def test_a_port_in_use_is_an_error_unless_it_is_a_sidecar(world):
    address = world.run().address
    words = ["condctl", "run", "--target=widgets.example.com", f"--metrics-bind-address={address}"]
    assert "Address already in use" in world.command(*words, code=1).stderr

    config = world.folder / "late.yaml"
    sidecar = world.start("--sidecar", "--config", config)
    assert "No such file" in sidecar.logged("cannot start")["error"]
    config.write_text(world.config(conditions={"prefix": "Late"}).read_text())
    world.watch(prefix="Late").until("FFF")


@pytest.mark.slow
def test_pod_watches_widen_as_faults_spread_and_close_afterwards(world):
    proxy, count = Proxy(world), 53
    for number in range(count):
        world.deploy_in_turn(f"w{number}", image="app:unpullable", progressDeadlineSeconds=1)
    eventually(lambda: str(world.api.get(f"{world.path}/pods")).count("ImagePullBackOff") == count)
    world.use_operator_status(spec={"workloads": [{"selector": "app"}]})
    history = world.watch()
    world.start(env=proxy.env)
    history.until("FFT", message=f"app:unpullable); and {count - 5} more")
    # A read that verifies a clock has another page size.
    assert len(proxy.seen("GET", f"/pods?limit={PAGE_SIZE}")) == 1
    assert len(proxy.seen("GET", "/pods?labelSelector")) <= 4 * MOST_PER_NAMESPACE
    assert len(world.read()["status"]["workloads"]) == 50

    def open_watches():
        return [request.partition("?")[2][:20] for request in proxy.watching if "/pods?" in request]

    world.kubectl("delete", "deployments", "-l", "app!=w0")
    eventually(lambda: open_watches() == ["labelSelector=app%3D"], open_watches)
    history.until("FFT", message="ImagePullBackOff")
    world.kubectl("delete", "deployment", "w0")
    eventually(lambda: open_watches() == [], open_watches)


@pytest.mark.parametrize("allowed", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_faults_in_many_namespaces_share_one_pod_watch_where_that_is_allowed(world, allowed):
    proxy, others = Proxy(world), [world.neighbour() for _ in range(MOST_NAMESPACES + 2)]

    async def only_by_namespace(request):
        return web.Response(status=403) if request.path == "/api/v1/pods" else None

    proxy.intercept = None if allowed else only_by_namespace
    for other in others:
        other.deploy(image="app:unpullable", progressDeadlineSeconds=1)
    history = world.watch()
    condctl = world.run(
        env=proxy.env, workloads=[{"name": "web", "namespace": other.name} for other in others]
    )
    history.until("FFT", message=f"app:unpullable); and {len(others) - 5} more")

    def spans():
        return [r.startswith("/api/v1/pods") for r in proxy.watching if "/pods?" in r]

    eventually(lambda: spans() == ([True] if allowed else [False] * len(others)), spans)
    assert condctl.lines("cannot read pods") == []

    # A refusal is not for good.
    proxy.intercept = None
    eventually(lambda: spans() == [True], spans, patience=120)
