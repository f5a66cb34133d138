"""The stand-in is only as good as its likeness to CuPy. NVRTC is not stood in for."""

import inspect
import re
from pathlib import Path

import pytest
from cupy_backends.cuda.api import driver, runtime
from cupy_backends.cuda.libs import nvrtc
from hypothesis import given
from hypothesis import strategies as st

from engine.backends import cuda
from engine.backends.cuda import compiler, kernels
from tests.gpu.recordings import read
from tests.gpu.stand_in import REPLACED, stand_in
from tests.gpu.stand_in.machine import Machine


def test_every_name_that_we_use_is_in_cupy():
    source = "".join(path.read_text() for path in Path(cuda.__file__).parent.rglob("*.py"))
    modules = {"runtime": runtime, "driver": driver, "nvrtc": nvrtc}
    used = set(re.findall(r"(?<![\w.])(runtime|driver|nvrtc)\.([A-Za-z]+)", source))
    assert len(used) > 20
    assert [name for module, name in used if not hasattr(modules[module], name)] == []


@pytest.mark.parametrize("name", REPLACED)
def test_the_stand_in_takes_what_cupy_takes(name):
    declared = re.match(r"\w+\((.*?)\)", getattr(REPLACED[name], name).__doc__)[1]
    parameters = [item.partition("=")[0].split()[-1] for item in declared.split(",") if item]
    assert list(inspect.signature(getattr(Machine, name)).parameters)[1:] == parameters


@pytest.mark.parametrize("architecture", ["sm_75", "sm_120"])
def test_kernels_build_for_the_oldest_and_newest_cards(architecture):
    with stand_in():
        read("ops")["rows of 65"].load(precision="float16")
        sources = list(cuda.visible_gpus()[0]._functions)
    assert sources
    for source in sources:
        assert compiler.compile_kernel(source, architecture).startswith(b"\x7fELF")


@given(st.integers(1, 2**31 - 1), st.integers(0, 2**31 - 1))
def test_division_by_multiplying(size, number):
    magic, shift = kernels._divider(size)
    for n in (number, size - 1, size, 2**31 - 1, number - number % size):
        assert magic < 2**32 and ((n * magic >> 32) + n) >> shift == n // size
