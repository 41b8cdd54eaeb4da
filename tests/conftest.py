"""Starts one control plane for the whole run, which all xdist workers share."""

import contextlib
import gc
import json
import logging
import os
from itertools import chain, zip_longest

import pytest
from hypothesis import HealthCheck, settings

pytest.register_assert_rewrite("tests.support")

from condctl.sandbox.processes import SandboxError  # noqa: E402
from condctl.telemetry import logs  # noqa: E402
from tests.nodes.cluster import ISOLATED, WholeCluster  # noqa: E402
from tests.support import plane  # noqa: E402

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_configure(config):
    if hasattr(config, "workerinput"):
        # Every test waits on the shared control plane, so it goes before them and their programs.
        os.nice(5)
        return
    only_unit_tests = all("unit" in arg for arg in config.args)
    if only_unit_tests or config.option.collectonly:
        return
    stack = contextlib.ExitStack()
    config.add_cleanup(stack.close)
    try:
        cluster = stack.enter_context(
            WholeCluster() if os.environ.get(ISOLATED) else plane.new_cluster(nodes=True)
        )
    except SandboxError as error:
        raise pytest.UsageError(str(error)) from None
    plane.install_common_crds(cluster.api)
    api = cluster.api
    os.environ[plane.VARIABLE] = json.dumps([api.port, api.authority, api.token, api.host])


def pytest_collection_modifyitems(items):
    # The slow tests wait and the property tests compute, so these two sorts go first, by turns.
    # The other unit tests go last, to fill the time in which the end-to-end ones finish.
    slow, computing, rest = [], [], []
    for item in sorted(items, key=lambda item: item.path.parent.name == "unit"):
        is_computing = item.path.stem.endswith("_property")
        sort = slow if item.get_closest_marker("slow") else computing if is_computing else rest
        sort.append(item)
    items[:] = [*filter(None, chain.from_iterable(zip_longest(slow, computing))), *rest]


def pytest_collection_finish():
    # The tests and their imports live as long as the process, so the collector can pass them over.
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.fixture(autouse=True)
def unconfigured_log():
    """A command that runs in the tests' own process takes the log over, for that test alone."""
    root = logging.getLogger()
    processors, handlers = logs.processors[:], root.handlers[:]
    yield
    logs.processors[:], root.handlers[:] = processors, handlers
    logging.getLogger("condctl").setLevel(logging.NOTSET)
    logging.captureWarnings(False)


@pytest.fixture(scope="session")
def api():
    return plane.shared_api()


@pytest.fixture
def world(api, tmp_path):
    """A namespace of its own, with a Widget named main."""
    from tests.support.world import World

    with World(api, tmp_path) as world:
        yield world


@pytest.fixture
def restricted(world):
    """A pod that breaks the restricted level is never created here, so never ready."""
    world.kubectl("label", "namespace", world.name, "pod-security.kubernetes.io/enforce=restricted")
