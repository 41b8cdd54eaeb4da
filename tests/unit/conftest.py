import pytest
import structlog

from tests.support.bench import Bench, take_errors


@pytest.fixture
def logs():
    structlog.reset_defaults()
    with structlog.testing.capture_logs() as lines:
        yield lines
    assert take_errors(lines) == []


@pytest.fixture
async def bench(logs):
    bench = Bench()
    yield bench
    await bench.stop()
