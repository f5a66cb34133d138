"""Chooses which of the CPU back end's kernels a test runs on."""

import platform
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

import pytest

from engine.backends.cpu import backend
from native.binding import open_build

FLAGS = {"avx512": "avx512f", "avx2": "avx2"}


@contextmanager
def using(build):
    """None stands for ONNX Runtime's kernels alone. A build that should exist must do so."""
    if build:
        is_x86_linux = (platform.system(), platform.machine()) == ("Linux", "x86_64")
        if not is_x86_linux or FLAGS[build] not in Path("/proc/cpuinfo").read_text().split():
            pytest.skip(f"This machine cannot run {build}")
        assert open_build(build), f"The {build} kernels were not built: install with a C compiler"
    with patch.object(backend, "best_library", lambda: build and open_build(build)):
        yield build
