"""A real Prometheus, with the chart's alerts and dashboard."""

import json
import re
import urllib.parse

import pytest
from aiohttp import web

from condctl.sandbox.processes import end, free_ports, spawn
from condctl.sandbox.programs import install
from tests.support.helm import one, render
from tests.support.plane import ROOT, eventually
from tests.support.process import fetch
from tests.support.proxy import Proxy

QUICK = {
    "enabled": True,
    **dict.fromkeys(
        ("unavailableFor", "degradedFor", "progressingFor", "absentFor", "leaderlessFor"), "1s"
    ),
    "writesFailingFor": "1s",
    "flappingTransitions": 3,
    "repairs": 2,
}


class Prometheus:
    def __init__(self, world, condctl, **values):
        enabled = {"enabled": True}
        self.documents = render(
            world,
            {"prometheusRule": QUICK | values, "dashboard": enabled, "serviceMonitor": enabled},
        )
        [endpoint] = one(self.documents, "ServiceMonitor")["spec"]["endpoints"]
        job = {
            "job_name": endpoint["relabelings"][0]["replacement"],
            "honor_labels": endpoint["honorLabels"],
            "static_configs": [
                {"targets": [condctl.address], "labels": {"namespace": "condctls-own"}}
            ],
        }
        config = {
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": [str(world.file(one(self.documents, "PrometheusRule")["spec"]))],
            "scrape_configs": [job],
        }
        self._address = f"127.0.0.1:{free_ports(1)[0]}"
        flags = [
            f"--config.file={world.file(config)}",
            f"--web.listen-address={self._address}",
            f"--storage.tsdb.path={world.folder}/tsdb",
        ]
        world.callback(
            end,
            spawn(
                [install("prometheus=2.34.0") / "prometheus", *flags],
                world.folder / "prometheus.log",
            ),
        )
        eventually(self._scrapes)

    def _scrapes(self):
        try:
            return fetch(f"http://{self._address}/-/ready")[0] == 200 and self.query(
                "condctl_build_info"
            )
        except OSError:
            return False

    def query(self, expression):
        status, text = fetch(
            f"http://{self._address}/api/v1/query?query={urllib.parse.quote(expression)}"
        )
        assert status == 200, f"{expression}: {text}"
        return [series["metric"] for series in json.loads(text)["data"]["result"]]

    def fires(self, alert):
        return eventually(
            lambda: self.query(f'ALERTS{{alertname="{alert}",alertstate="firing"}}'), alert
        )[0]


@pytest.mark.slow
def test_silent_on_a_scale_up_and_fires_on_a_bad_image(world):
    history = world.healthy()
    prometheus = Prometheus(world, world.condctl)
    for replicas, reason in ((0, "ScaledToZero"), (1, "AsExpected")):
        world.change(replicas=replicas)
        world.counts(availableReplicas=replicas)
        eventually(
            lambda reason=reason: prometheus.query(
                f'condctl_condition{{condition="Available",reason="{reason}"}}'
            )
        )
        if not replicas:
            history.stays(3)
            assert not prometheus.query('count_over_time(ALERTS{alertname=~"CondctlTarget.*"}[5m])')
    eventually(lambda: not prometheus.query("ALERTS"))
    world.new_pods("pending")
    world.change(replicas=6)
    eventually(lambda: prometheus.query('condctl_condition{reason="Scaling"}'))
    history.stays(4)
    assert not prometheus.query("count_over_time(ALERTS[3s])")

    world.let_pods_start()
    history.settled()
    world.change(image="app:unpullable")
    prometheus.fires("CondctlTargetProgressingTooLong")
    world.change(progressDeadlineSeconds=1)
    alert = prometheus.fires("CondctlTargetDegraded")
    assert (alert["kind"], alert["namespace"], alert["name"]) == ("Widget", world.name, "main")

    dashboard = json.loads(
        one(prometheus.documents, "ConfigMap", "dashboard")["data"]["condctl.json"]
    )
    queries = [target["expr"] for panel in dashboard["panels"] for target in panel["targets"]]
    assert len(queries) > 10
    for query in queries:
        assert prometheus.query(query.replace("$job", ".*").replace("$__rate_interval", "1m")), (
            query
        )

    alerts = [
        rule["alert"]
        for rule in one(prometheus.documents, "PrometheusRule")["spec"]["groups"][0]["rules"]
    ]
    assert re.findall(r"^## (\w+)$", (ROOT / "docs/runbook.md").read_text(), re.M) == alerts


@pytest.mark.slow
def test_each_other_alert_fires_on_its_fault(world):
    proxy = Proxy(world)
    lease = ("--leader-elect-lease-duration=7s", "--leader-elect-renew-deadline=5s")
    history, condctl = (
        world.watch(checked=False),
        world.run("--leader-elect", *lease, env=proxy.env),
    )
    prometheus = Prometheus(world, condctl, staleAfterSeconds=5)
    prometheus.fires("CondctlTargetUnavailable")
    world.deploy()
    for replicas in (1, 0, 1, 0):
        world.change(replicas=replicas)
        history.until("TFF" if replicas else "FFF").stays(2)
    prometheus.fires("CondctlTargetFlapping")
    for _ in range(4):
        world.set_status({"conditions": []})
        eventually(lambda: world.read()["status"]["conditions"])
    prometheus.fires("CondctlStatusFoughtOver")

    async def refuse_writes(request):
        return web.Response(status=500) if request.method == "PATCH" else None

    proxy.intercept = refuse_writes
    world.change(replicas=1)
    prometheus.fires("CondctlStatusWritesFailing")
    proxy.cut()
    prometheus.fires("CondctlWatchStale")
    prometheus.fires("CondctlLeaderless")
    condctl.kill()
    assert prometheus.fires("CondctlAbsent")["severity"] == "critical"
