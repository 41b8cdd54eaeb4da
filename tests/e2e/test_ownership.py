"""A type of condition that the operator keeps is the operator's."""

import os
import signal

import pytest
import yaml

from condctl.sandbox.processes import spawn
from tests.support import schemas
from tests.support.operators import python_with
from tests.support.plane import eventually
from tests.support.rivals import condition, set_condition

KSTATUS = {"conditions": {"kstatus": True}}


@pytest.mark.parametrize("keyed", [True, False])
def test_a_ready_in_other_words_on_one_object_is_theirs_on_all_and_counts(world, keyed):
    world.use_own_kind(schemas.status(keyed=keyed))
    world.create_target("other")
    other, history = world.watch("other"), world.healthy(rule=KSTATUS)
    eventually(lambda: "Ready" in other.now)
    theirs = condition("Ready", "Verify failed", "False")
    set_condition(world, theirs)
    history.until("TFT", "OperatorReported", "Verify failed")
    assert history.now["Ready"] == theirs and history.now["Stalled"]["status"] == "True"
    eventually(lambda: other.settled().now.keys() == history.now.keys() - {"Ready"})
    events = eventually(lambda: world.events("ConditionLeft"))
    [line] = world.condctl.lines("leaving a condition")
    assert (line["condition"], line["manager"], len(events)) == ("Ready", "operator", 1)
    assert (
        "disagrees"
        not in world.cli("explain", f"{world.crd['metadata']['name']}/main", code=1).stdout
    )

    def check(code, **rule):
        write = {"observedGeneration": True} | rule.pop("write", {})
        return world.cli("check", "--config", world.config(write=write, **rule), code=code).stdout

    assert "conditions.omit: [Ready]" in check(1, **KSTATUS)
    check(0, conditions={"kstatus": True, "omit": ["Ready"]})
    world.condctl.stop()
    world.run(write={"adoptFrom": ["operator"]}, **KSTATUS)
    eventually(
        lambda: history.settled().now["Ready"]["reason"] == "AsExpected" and "Ready" in other.now
    )


@pytest.mark.parametrize("time", [None, "2020-01-01T00:00:00Z"])
def test_a_crds_default_is_nobodys(world, time):
    status = schemas.status(keyed=False) | {"default": {}}
    entries = status["properties"]["conditions"]
    entries["items"]["required"] = ["type"]
    entries["default"] = [
        {k: v for k, v in condition("Ready", "Wait", "False", lastTransitionTime=time).items() if v}
    ]
    world.use_own_kind(status)
    world.set_status({"phase": "New"})
    assert world.healthy(rule=KSTATUS).now["Ready"]["status"] == "True"


@pytest.mark.parametrize("keyed", [True, False])
def test_a_type_that_is_overwritten_three_times_is_theirs_and_stays_in_the_metrics(world, keyed):
    world.use_own_kind(schemas.status(keyed=keyed))
    world.deploy()
    history, condctl = world.watch(checked=False), world.run()
    copy = history.settled().now

    def is_repaired(after):
        version = int(after["metadata"]["resourceVersion"])
        eventually(lambda: int(history.versions[-1]["metadata"]["resourceVersion"]) > version)
        return history.now["Progressing"]["reason"] != "Theirs"

    theirs = condition("Progressing", "Reconciling")
    for _ in range(2):
        assert is_repaired(world.set_status({"conditions": []}))
        assert is_repaired(world.set_status({"conditions": [copy["Available"], theirs]}))
    set_condition(world, theirs)
    condctl.logged("leaving a condition")
    world.change(image="app:pending")
    eventually(
        lambda: condctl.samples("condctl_condition", condition="Progressing", reason="RollingOut")
    )
    eventually(lambda: world.beats()[0].covers[0].theirs == {"Progressing": "operator"})
    assert "Progressing" in world.cli("check", "--config", world.config(), code=1).stdout
    condctl.restart().logged("leaving a condition")
    assert world.read()["status"]["conditions"].count(theirs) == 1


def test_omit_removes_what_was_written_and_keeps_it_in_the_metrics(world):
    history = world.healthy()
    world.condctl.stop()
    condctl = world.run(conditions={"omit": ["Progressing"]})
    eventually(lambda: history.now.keys() == {"Available", "Degraded"})
    assert condctl.has_judged().samples("condctl_condition", condition="Progressing")
    assert "disagrees" not in world.cli("explain", "widget/main").stdout


@pytest.mark.parametrize("in_schema", [True, False])
def test_versions_that_are_a_mapping_are_named_and_left(world, in_schema):
    world.use_own_kind(schemas.status(top={"versions": {"type": "object"}} if in_schema else {}))
    if not in_schema:
        world.set_status({"versions": {"reconciled": "1"}})
    rule = {"write": {"versions": True}}
    world.healthy(rule=rule)
    assert "must be a list" in world.condctl.logged("cannot write versions")["remedy"]
    assert "must be a list" in world.cli("check", "--config", world.config(**rule), code=1).stdout


OPER8 = """
import oper8


@oper8.component(name="web")
class Web(oper8.Component):
    def build_chart(self, session):
        labels = {"app": "web"}
        pod = {"containers": [{"name": "app", "image": session.spec.image}]}
        template = {"metadata": {"labels": labels}, "spec": pod}
        spec = {"selector": {"matchLabels": labels}, "template": template}
        head = {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "web"}}
        self.add_resource("web", head | {"spec": spec})


@oper8.controller(group="GROUP", version="v1", kind="Gadget")
class Gadgets(oper8.Controller):
    def setup_components(self, session):
        Web(session)
"""


def is_as_condctl_wrote_it(version):
    """An atomic list of conditions belongs to the manager that changed it last."""
    return any(
        entry["manager"] == "condctl" and "f:conditions" in entry["fieldsV1"].get("f:status", {})
        for entry in version["metadata"]["managedFields"]
    )


@pytest.mark.slow
def test_an_operator_on_the_unmodified_oper8_goes_through_an_upgrade(world):
    def becomes_stable(version):
        def is_stable():
            status = history.versions[-1].get("status", {})
            return status.get("versions", {}).get("reconciled") == version

        eventually(is_stable, lambda: log.read_text()[-3000:], patience=180)
        assert history.settled().now["Ready"]["reason"] == "Stable"
        written.settled()

    def upgrade(major):
        """It returns the conditions in the middle of the rollout."""
        history.begin()
        written.begin()
        world.new_pods("pending")
        spec = {"image": f"app:v{major}", "version": f"{major}.0.0"}
        world.api.merge(f"{world.targets}/main", {"spec": spec})
        rolling_out = written.until("TTF", patience=120).now
        world.let_pods_start()
        becomes_stable(spec["version"])
        assert written.states == ["TFF", "TTF", "TFF"]
        assert set(history.states) == {"TFF", "TTF"}
        assert "ReadyReason" not in log.read_text()
        return rolling_out

    venv = python_with("oper8==0.1.40")
    world.use_own_kind(schemas.UNTYPED)
    world.api.delete(f"{world.targets}/main")
    history, log = world.watch(checked=False), world.folder / "operator.log"
    # oper8 reads the status, and later writes it whole under the newest resourceVersion. So it
    # can put back conditions that condctl has since changed, which then stand until the repair.
    written = world.watch(only=is_as_condctl_wrote_it)
    world.run(workloads=[{"owned": True}], policy={"degradedAfter": "2m"}, **KSTATUS).ready()
    # condctl is there first, which is when an operator has no Ready to show yet.
    world.create_target("main", spec={"image": "app:v1", "version": "1.0.0"})
    assert written.until("FFF", "WorkloadMissing").now["Reconciling"]["status"] == "True"
    (world.folder / "gadgets.py").write_text(OPER8.replace("GROUP", world.crd["spec"]["group"]))
    words = [
        venv / "python",
        "-m",
        "oper8",
        "run",
        "--module_name=gadgets",
        "--watch_manager=python",
    ]
    words += [f"--watch_namespace={world.name}", "--requeue_after_seconds=5"]
    words += ["--python_watch_manager.process_context=fork"]
    operator = spawn(words, log, world.environment(PYTHONPATH=str(world.folder)))
    world.callback(operator.wait)
    world.callback(os.killpg, operator.pid, signal.SIGKILL)
    becomes_stable("1.0.0")
    assert upgrade(2)["Reconciling"]["status"] == "True"
    assert [line["condition"] for line in world.running[0].lines("leaving a")] == ["Ready"]

    world.running[0].stop()
    printed = world.cli("init", world.crd["metadata"]["name"]).stdout
    [rule] = yaml.safe_load(printed)["targets"]
    assert (rule["conditions"]["omit"], rule["workloads"]) == (
        ["Ready"],
        [{"kind": "Deployment", "owned": True}],
    )
    world.cli("check", "--config", config := world.file(printed))
    condctl = world.start("--config", config)
    upgrade(3)
    assert not condctl.lines("leaving a")
