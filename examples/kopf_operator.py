"""A Kopf operator that makes a Deployment for each Widget, and has condctl report on it.

Usage: kopf run --all-namespaces --standalone kopf_operator.py
"""

import asyncio
import contextlib
from typing import Any

import kopf
from kubernetes_asyncio import client, config

import condctl

# With no workloads named, each Widget is judged by those that it owns.
CONFIG = {"targets": [{"apiVersion": "example.com/v1", "kind": "Widget", "namespace": "*"}]}


@kopf.on.startup()
async def start(memo: kopf.Memo, **_: Any) -> None:
    try:
        config.load_incluster_config()
    except config.ConfigException:
        await config.load_kube_config()
    memo.api = client.ApiClient()
    memo.conditions = asyncio.create_task(condctl.run(memo.api, CONFIG))
    # A bad config is raised at once, and should stop the operator instead of going unseen.
    await asyncio.sleep(0)
    if memo.conditions.done():
        raise kopf.PermanentError(str(memo.conditions.exception()))


@kopf.on.cleanup()
async def stop(memo: kopf.Memo, **_: Any) -> None:
    memo.conditions.cancel()
    with contextlib.suppress(asyncio.CancelledError):
        await memo.conditions
    await memo.api.close()


@kopf.on.create("example.com", "v1", "widgets")
async def create(name: str, namespace: str, spec: kopf.Spec, memo: kopf.Memo, **_: Any) -> None:
    labels = {"widget": name}
    pod = {"containers": [{"name": "app", "image": spec.get("image", "nginx:alpine")}]}
    deployment = {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": name},
        "spec": {
            "selector": {"matchLabels": labels},
            "template": {"metadata": {"labels": labels}, "spec": pod},
        },
    }
    kopf.adopt(deployment)
    await client.AppsV1Api(memo.api).create_namespaced_deployment(namespace, deployment)
