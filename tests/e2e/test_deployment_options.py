"""The Helm chart and the kustomize component, installed for real."""

import shutil

import pytest
import yaml

from condctl.sandbox.api import Refused
from tests.support import schemas
from tests.support.helm import CHART, helm, one, render, write_chart
from tests.support.plane import ROOT, eventually

EVERYTHING = {key: {"enabled": True} for key in ("serviceMonitor", "prometheusRule", "dashboard")}


@pytest.fixture
def restricted(world):
    """A pod that breaks the restricted level is never created here, so never ready."""
    world.kubectl("label", "namespace", world.name, "pod-security.kubernetes.io/enforce=restricted")


def run_as_deployed(world, deployment):
    """Start condctl with the pod's own arguments, config, variables and service account."""
    pod = world.api.get(world.workload_path(deployment))["spec"]["template"]["spec"]
    [container] = [
        c for c in pod["containers"] + pod.get("initContainers", []) if c["name"] == "condctl"
    ]
    [volume] = [v for v in pod["volumes"] if v["name"] == "condctl-config"]
    data = world.api.get(f"{world.path}/configmaps/{volume['configMap']['name']}")["data"]
    for name, text in data.items():
        (world.folder / name).write_text(text)
    command, *flags = (arg.replace("/etc/condctl", str(world.folder)) for arg in container["args"])
    assert command == "run"
    env = world.pod_environment(world.token(pod["serviceAccountName"]))
    for source in container.get("envFrom", ()):
        env |= world.api.get(f"{world.path}/configmaps/{source['configMapRef']['name']}")["data"]
    return world.start(*flags, env=env)


def does_its_whole_job(world, condctl, name="main"):
    history = world.watch(name).settled()
    world.change(
        progressDeadlineSeconds=1,
        template={"metadata": {"annotations": {"sandbox.condctl.io/behaviour": "unpullable"}}},
    )
    history.until("TFT", message="ImagePullBackOff")
    eventually(lambda: world.events("ProgressDeadlineExceeded"))
    eventually(world.checkpoints)
    eventually(world.beats)
    assert condctl.metric("rest_client_requests_total", code="403") == 0


def deploy_restricted(world, **fields):
    example = one(
        list(yaml.safe_load_all((ROOT / "config/examples/sidecar/operator.yaml").read_text())),
        "Deployment",
    )
    template = {"metadata": {"labels": {"app": "web"}}, "spec": example["spec"]["template"]["spec"]}
    world.deploy(template=template, **fields)


def test_the_chart_lints_and_refuses_wrong_values(world):
    for values in (None, EVERYTHING):
        assert "0 chart(s) failed" in helm(world, "lint", "--strict", CHART, values=values).stdout
    assert "replicas" in helm(world, "template", CHART, values={"replicas": 2}, code=1).stderr
    for amount, code in (("10%", 0), (2, 0), ("ten", 1), (-1, 1)):
        policy = {"maxUnavailable": amount, "reconcileDeadline": "5m"}
        targets = [{"apiVersion": "example.com/v1", "kind": "Widget", "policy": policy}]
        helm(world, "template", CHART, values={"targets": targets}, code=code)
    unsafe = {"replicaCount": 2, "leaderElection": {"enabled": False}}
    assert (
        "needs leaderElection.enabled"
        in helm(world, "template", CHART, values=unsafe, code=1).stderr
    )
    kinds = {document["kind"] for document in render(world)}
    assert kinds == {"ServiceAccount", "ConfigMap", "Role", "RoleBinding", "Service", "Deployment"}


def test_the_chart_installs_does_the_job_and_upgrades(world, restricted):
    helm(world, "install", "condctl", CHART, "--wait", "--timeout=2m")
    world.kubectl("apply", "-f", ROOT / "config/examples/operatorstatus.yaml")
    world.targets = world.collection("condctl.io/v1alpha1", "operatorstatuses")
    deploy_restricted(world, labels={"app.kubernetes.io/instance": "shop"})
    does_its_whole_job(world, run_as_deployed(world, "condctl"), "shop")

    account = world.account_api()
    for path in (world.workload_path(), world.workload_path() + "/status", f"{world.targets}/shop"):
        with pytest.raises(Refused, match="403"):
            account.merge(path, {})

    def pod_annotations():
        return world.api.get(world.workload_path("condctl"))["spec"]["template"]["metadata"][
            "annotations"
        ]

    before = pod_annotations()
    target = {"apiVersion": "example.com/v1", "kind": "Widget", "workloads": [{"name": "condctl"}]}
    helm(world, "upgrade", "condctl", CHART, "--wait", "--timeout=2m", values={"targets": [target]})
    assert pod_annotations() != before
    world.running[0].process.terminate()
    world.targets = world.collection("example.com/v1", "widgets")
    run_as_deployed(world, "condctl")
    assert world.watch().settled().now["Available"]["message"] == "Deployment condctl is available"


def test_the_charts_rights_follow_unusual_targets(world):
    world.use_own_kind(schemas.status(), scope="Cluster", subresource=False)
    other = world.neighbour()
    elsewhere = [{"kind": "DaemonSet", "owned": True, "namespace": other.name}]
    targets = [
        world.rule(name="main", workloads=elsewhere, scope="Cluster", subresource=False),
        {
            "apiVersion": "example.com/v1",
            "kind": "Widget",
            "namespace": "*",
            "name": "none",
            "write": {"adoptFrom": ["old"]},
        },
        {"apiVersion": "condctl.io/v1alpha1", "kind": "OperatorStatus"},
    ]
    world.use_operator_status(spec={"workloads": [{"kind": "StatefulSet", "name": "db"}]})
    values = {"targets": targets, "workloadKinds": ["StatefulSet"]}
    documents = render(world, values)
    world.kubectl(
        "apply", "-f", world.file(yaml.safe_dump_all(d for d in documents if "Role" in d["kind"]))
    )
    config = world.file(one(documents, "ConfigMap")["data"]["config.yaml"])
    flags = ("--leader-elect", "--leader-elect-resource-name=condctl", f"--as={world.name}/condctl")
    assert "may do all that is needed" in world.cli("check", "--config", config, *flags).stdout


def assert_harmless_sidecar(world, deployment):
    pod = world.api.get(world.workload_path(deployment))["spec"]["template"]["spec"]
    [sidecar] = pod["initContainers"]
    assert (sidecar["restartPolicy"], "--sidecar" in sidecar["args"]) == ("Always", True)
    assert not [key for key in sidecar if key.endswith("Probe")]
    assert all(volume["configMap"]["optional"] for volume in pod["volumes"])
    world.counts(deployment, availableReplicas=1)


def test_an_operators_chart_includes_the_sidecar(world, restricted):
    operator = (ROOT / "config/examples/sidecar/operator.yaml").read_text()
    operator = operator.replace(
        "    spec:\n      serviceAccountName",
        """      annotations:
        {{- include "condctl.checksum" .Subcharts.condctl | nindent 8 }}
    spec:
      initContainers:
        {{- include "condctl.sidecar" .Subcharts.condctl | nindent 8 }}
      volumes:
        {{- include "condctl.volume" .Subcharts.condctl | nindent 8 }}
      serviceAccountName""",
    )
    chart = write_chart(
        world.folder / "operator", operator, dependencies=[{"name": "condctl", "version": "*"}]
    )
    shutil.copytree(CHART, chart / "charts/condctl")
    values = {
        "standalone": False,
        "serviceAccount": {"create": False, "name": "widget-operator"},
        "targets": [{"apiVersion": "example.com/v1", "kind": "Widget"}],
    }
    helm(world, "install", "op", chart, values={"condctl": values})
    assert_harmless_sidecar(world, "widget-operator")
    deploy_restricted(world, owner=world.target)
    does_its_whole_job(world, run_as_deployed(world, "widget-operator"))


def test_the_kustomize_component_adds_the_sidecar(world, restricted):
    world.kubectl(
        "apply", "--dry-run=server", "--server-side", "--force-conflicts", "-k", ROOT / "config/crd"
    )
    world.kubectl("apply", "-k", ROOT / "config/examples/sidecar")
    assert_harmless_sidecar(world, "widget-operator")
    world.targets = world.collection("condctl.io/v1alpha1", "operatorstatuses")
    deploy_restricted(world, labels={"app.kubernetes.io/instance": "widget-operator"})
    does_its_whole_job(world, run_as_deployed(world, "widget-operator"), "widget-operator")


def test_the_component_pins_a_lease_name_of_each_operators_own(world):
    shutil.copytree(ROOT / "config", world.folder / "config")
    overlay = {"namePrefix": "shop-", "resources": ["config/examples/sidecar"]}
    (world.folder / "kustomization.yaml").write_text(yaml.safe_dump(overlay))
    documents = list(yaml.safe_load_all(world.kubectl("kustomize", world.folder).stdout))
    pinned = one(documents, "ConfigMap", "condctl-lease")
    assert pinned["data"] == {"CONDCTL_LEADER_ELECT_RESOURCE_NAME": "shop-condctl"}
    [sidecar] = one(documents, "Deployment")["spec"]["template"]["spec"]["initContainers"]
    # It comes first, so that the user's own ConfigMap can still set the name.
    assert sidecar["envFrom"][0]["configMapRef"]["name"] == pinned["metadata"]["name"]
