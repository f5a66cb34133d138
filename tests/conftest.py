import logging
import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ["CUDA_VISIBLE_DEVICES"] = "-1"
# The oracle is TensorFlow's own CPU kernels, not oneDNN's replacements for them.
os.environ["TF_ENABLE_ONEDNN_OPTS"] = "0"

import pytest
from hypothesis import HealthCheck, settings

from tests.support.native_builds import FLAGS, using

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=25,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

# Those that start many servers, or go through every op's cases once more.
SLOW = (
    *("tests/e2e/", "tests/gpu/", "tests/app/cli/", "tests/app/config/test_files"),
    *("tests/app/rollouts/", "tests/app/security/", "tests/app/server/", "tests/app/transports/"),
    *("test_allocation", "test_declining", "test_shape_rules", "test_differential"),
    *("_sweep", "_properties", "test_fuzzing", "test_host_kernels"),
    "tests/engine/frontends/stablehlo/",
)


def pytest_collection_modifyitems(items):
    for item in items:
        if any(part in item.nodeid.partition("::")[0] for part in SLOW):
            item.add_marker("slow")


@pytest.fixture(params=list(FLAGS))
def native_build(request):
    with using(request.param) as build:
        yield build


@pytest.fixture(params=[*FLAGS, None])
def any_kernels(request):
    with using(request.param) as build:
        yield build


@pytest.fixture
def no_native_build():
    with using(None):
        yield


@pytest.fixture(autouse=True)
def no_rule_fails():
    """A rule declines by saying so. Anything else that it raises is only logged."""
    failures = []
    handler, log = logging.Handler(), logging.getLogger("engine.ir.decline")
    handler.emit = failures.append
    log.addHandler(handler)
    yield
    log.removeHandler(handler)
    if failures:
        raise failures[0].exc_info[1]
