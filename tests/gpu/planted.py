"""Launches a kernel with a stray write and a race: python -m tests.gpu.planted

compute-sanitizer must report them. If it does not, its silence on our kernels means nothing.
"""

import ctypes
from contextlib import suppress

from cupy_backends.cuda.api import driver, runtime

from engine import Options
from engine.backends.cuda.kernels import NAME
from engine.compile.devices import choose_gpus

THREADS = 64  # two warps
SOURCE = f"""
#define BUFFERS 1
struct Arguments {{ void* buffer[BUFFERS]; }};
extern "C" __global__ void {NAME}(const Arguments a) {{
  __shared__ volatile int cells[{THREADS}];
  cells[threadIdx.x] = threadIdx.x;
  ((int*)a.buffer[0])[threadIdx.x + 1] = cells[{THREADS - 1} - threadIdx.x];
}}
"""


def launch():
    gpu = choose_gpus(Options(device="cuda"))[0]
    with gpu.stream() as stream:
        function, memory = gpu.function(SOURCE), gpu.allocate(4 * THREADS)
        parameters = ctypes.pointer(ctypes.c_void_p(memory.address))
        where = ctypes.addressof(parameters)
        driver.launchKernel(function, 1, 1, 1, THREADS, 1, 1, 0, stream.handle, where, 0)
        with suppress(runtime.CUDARuntimeError):  # memcheck ends the context
            stream.wait()


if __name__ == "__main__":
    launch()
