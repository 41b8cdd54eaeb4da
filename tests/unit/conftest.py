import pytest

from condctl.telemetry.logs import log
from tests.support.bench import Bench, take_errors


@pytest.fixture
def logs(monkeypatch):
    lines = []
    monkeypatch.setattr(log, "write", lines.append)
    monkeypatch.setattr(log.throttle, "admits", lambda line: True)
    yield lines
    assert take_errors(lines) == []


@pytest.fixture
async def bench(logs):
    bench = Bench()
    yield bench
    await bench.stop()
