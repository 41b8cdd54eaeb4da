"""The built image, in real pods."""

import shutil

import pytest
import yaml

from tests.nodes.supplies import APP, CONDCTL
from tests.support.helm import CHART, helm
from tests.support.plane import ROOT, eventually

SLOWLY = {"patience": 180}


def pod_of(world, selector):
    pods = world.api.get(f"{world.path}/pods?labelSelector={selector}")["items"]
    return [pod for pod in pods if "deletionTimestamp" not in pod["metadata"]]


@pytest.mark.slow
def test_the_chart_runs_reloads_its_config_map_and_keeps_its_checkpoint(world):
    world.start_nodes("a", images=("app", "condctl"))
    values = {
        "image": {"repository": CONDCTL},
        "nodeSelector": {"test": world.name},
        "targets": [world.rule(policy={"degradedAfter": "1h"})],
    }
    helm(world, "install", "condctl", CHART, "--wait", "--timeout=3m", values=values)
    history = world.watch()
    world.deploy()
    history.until("TFF", "AsExpected", **SLOWLY).begin()

    path = f"{world.path}/configmaps/condctl"
    config = yaml.safe_load(world.api.get(path)["data"]["config.yaml"])
    config["targets"][0]["policy"]["minAvailable"] = 2
    world.api.merge(path, {"data": {"config.yaml": yaml.safe_dump(config)}})
    history.until("FFF", "BelowMinimumAvailable", **SLOWLY)
    [pod] = pod_of(world, "app.kubernetes.io/name%3Dcondctl")
    assert pod["status"]["containerStatuses"][0]["restartCount"] == 0
    assert [lease["metadata"]["name"] for lease in world.checkpoints()] == ["condctl-checkpoint"]
    log = world.kubectl(
        "logs", pod["metadata"]["name"], "--insecure-skip-tls-verify-backend"
    ).stdout
    assert "config reloaded" in log and '"level": "warning"' not in log


@pytest.mark.slow
def test_as_a_native_sidecar_it_reports_on_its_own_pods_upgrade(world):
    world.start_nodes("a", images=("app", "condctl"))
    shutil.copytree(ROOT / "config", world.folder / "config")
    example = world.folder / "config/examples/sidecar"
    for name, old, new in (
        ("kustomization.yaml", "registry.example.com/condctl", CONDCTL),
        ("operator.yaml", "registry.example.com/widget-operator:1.0", f"{APP}:v1"),
        (
            "operator.yaml",
            "      containers:",
            f"      nodeSelector: {{test: {world.name}}}\n      containers:",
        ),
    ):
        (example / name).write_text((example / name).read_text().replace(old, new))
    world.kubectl("apply", "-k", example)
    world.targets = world.collection("condctl.io/v1alpha1", "operatorstatuses")
    history = world.watch("widget-operator").until("TFF", "AsExpected", **SLOWLY).begin()
    [first] = pod_of(world, "app%3Dwidget-operator")
    assert "running" in first["status"]["initContainerStatuses"][0]["state"]

    world.kubectl("set", "image", "deployment/widget-operator", "operator=127.0.0.1:1/app:none")
    history.until("TTF", message="new pods are failing with ImagePullBackOff", **SLOWLY)
    world.change("widget-operator", progressDeadlineSeconds=1)
    history.until("TFT", "ProgressDeadlineExceeded", "ImagePullBackOff")
    world.change("widget-operator", progressDeadlineSeconds=600)
    world.kubectl("set", "image", "deployment/widget-operator", f"operator={APP}:v2")
    history.until("TFF", "AsExpected", **SLOWLY)

    # Only the new pod's sidecar is left to report this.
    eventually(lambda: first["metadata"]["name"] not in str(world.api.get(f"{world.path}/pods")))
    world.api.merge(f"{world.targets}/widget-operator", {"spec": {"policy": {"minAvailable": 2}}})
    history.until("FFF", "BelowMinimumAvailable", **SLOWLY)
    assert history.states == ["TFF", "TTF", "TFT", "TTF", "TFF", "FFF"]
