"""Builds CUDA source for the CPU, with g++."""

import ctypes
import subprocess
import tempfile
import threading
from ctypes import c_bool, c_uint, c_void_p
from functools import cache
from itertools import count
from pathlib import Path

HERE = Path(__file__).parent
_FOLDER = tempfile.TemporaryDirectory(prefix="gpu-stand-in-")
_numbers = count()
_one_grid_at_a_time = threading.Lock()
_ENTRY = """
extern "C" void body(const void* arguments) {{ {name}(*(const Arguments*)arguments); }}
extern "C" {{ unsigned argument_bytes = sizeof(Arguments), pointers = BUFFERS; }}
"""


def build(source, *flags):
    path = Path(_FOLDER.name) / f"{next(_numbers)}.so"
    command = ["g++", "-std=c++17", "-shared", "-fPIC", "-pipe", "-w", "-xc++", "-", "-o", path]
    command.append("-Wl,-Bsymbolic")  # TensorFlow exports cuBLAS's names too
    done = subprocess.run([*command, *flags], input=source, text=True, capture_output=True)
    assert done.returncode == 0, done.stderr
    return path


@cache
def _run_grid():
    library = ctypes.CDLL(build((HERE / "threads.cpp").read_text(), "-O1"), ctypes.RTLD_GLOBAL)
    library.run_grid.argtypes = [c_void_p, c_void_p, c_uint, c_uint, c_void_p, c_void_p, c_bool]
    library.run_grid.restype = c_bool
    return library.run_grid


@cache
class HostKernel:
    def __init__(self, source, name):
        self._run_grid, self._has_barriers = _run_grid(), "__syncthreads" in source
        text = (HERE / "cuda.h").read_text() + source + _ENTRY.format(name=name)
        # The math library is the process's own, and linking none is three times as fast.
        flags = ["-ffp-contract=off", "-nostdlib", "-lgcc"]
        self._library = ctypes.CDLL(build(text, *flags))
        self.argument_bytes = c_uint.in_dll(self._library, "argument_bytes").value
        self.pointers = c_uint.in_dll(self._library, "pointers").value

    def run(self, arguments, blocks, threads):
        library = self._library
        indices = [ctypes.byref(c_uint.in_dll(library, n)) for n in ("blockIdx", "threadIdx")]
        with _one_grid_at_a_time:
            ended = self._run_grid(
                library.body, arguments, blocks, threads, *indices, self._has_barriers
            )
        assert ended, "the threads of a block did not all reach a barrier"
