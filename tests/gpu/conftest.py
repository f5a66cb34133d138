"""These tests run on the stand-in. `python -m tests.gpu` runs them on a real GPU."""

import os

import pytest

from engine.model.placement import find_gpus
from tests.gpu.stand_in import stand_in

ON_REAL_GPU = bool(os.environ.get("SAVEDSERVE_REAL_GPU"))


@pytest.fixture(scope="module")
def gpu():
    """The real device or the stand-in's, for tests that hold on either."""
    if ON_REAL_GPU:
        yield find_gpus()[0][0]
    else:
        with stand_in(cudnn=True):
            yield find_gpus()[0][0]
