"""Tests run on the stand-in, or under `python -m tests.gpu` on a real GPU."""

import os

import pytest

from engine import Options
from engine.compile.devices import choose_gpus
from tests.gpu.stand_in import stand_in

ON_REAL_GPU = bool(os.environ.get("SAVEDSERVE_REAL_GPU"))


@pytest.fixture(scope="module")
def gpu():
    """The real device or the stand-in's, for tests that hold on either."""
    if ON_REAL_GPU:
        yield choose_gpus(Options(device="cuda"))[0]
    else:
        with stand_in(cudnn=True):
            yield choose_gpus(Options(device="cuda"))[0]
