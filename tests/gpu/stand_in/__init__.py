"""A machine with GPUs, for one without.

The back end runs unchanged on CuPy's real bindings, of which only the calls that need a driver are
replaced. Each kernel is compiled by the real NVRTC, and the same source is run through g++.
"""

import pickle
import threading
from contextlib import ExitStack, contextmanager
from functools import partial
from types import SimpleNamespace
from unittest.mock import patch

from cupy_backends.cuda.api import driver, runtime

from engine.backends.cuda import blas, blas_lt, compiler, dnn, gpu
from engine.backends.cuda.planner import Planner
from engine.backends.cuda.preparer import PREPARER
from engine.compile import devices as placement
from tests.gpu.stand_in import libraries
from tests.gpu.stand_in.cudnn import frontend as cudnn_frontend
from tests.gpu.stand_in.machine import SOURCES, Machine

REPLACED = {
    name: module
    for module in (runtime, driver)
    for name in vars(Machine)
    if not name.startswith("_") and hasattr(module, name)
}


class _PlannerWithoutProcess(Planner):
    """Spares each test an interpreter's start. test_planner.py has the real one."""

    def _exchange(self, request):
        function, arguments = pickle.loads(request)
        try:
            return "", function(*arguments)
        except Exception as error:
            return repr(error), None


def _compile(source, architecture):
    image = compiler.compile_kernel(source, architecture)
    SOURCES[image] = source
    return image


def _counted(machine, name, *arguments):
    machine.calls[name] += 1
    return getattr(machine, name)(*arguments)


def _forget_devices():
    for function in (placement.find_gpus, gpu.visible_gpus, blas.library, dnn._slot, dnn._card):
        function.cache_clear()
    blas_lt.library.cache_clear()
    blas_lt.refused.clear()


def _stop_freeing(device):
    """What is still held must not be freed later, on the next machine."""
    stopped = threading.Event()
    device._disposals.put(lambda: (stopped.set(), threading.Event().wait()))
    assert stopped.wait(60), "the thread that frees has died, as when one stand-in holds another"


@contextmanager
def stand_in(gpus=1, capacity=4 << 30, cudnn=False):
    machine = Machine(gpus, capacity)
    machine.cublas = libraries.Cublas(machine)
    frontend = machine.cudnn = cudnn_frontend(machine) if cudnn else None
    paths = dict.fromkeys(["cublas", "cublasLt"], SimpleNamespace(abs_path=libraries.cublas_path()))
    with ExitStack() as stack:
        for owner, name, replacement in [
            *((owner, name, partial(_counted, machine, name)) for name, owner in REPLACED.items()),
            (placement, "DRIVER", None),  # the process itself, which always loads
            (placement, "_demanded", set()),
            (gpu, "compile_kernel", _compile),
            (blas, "pathfinder", SimpleNamespace(load_nvidia_dynamic_lib=paths.get)),
            (dnn, "frontend", lambda: frontend),
            (dnn, "PLANNER", _PlannerWithoutProcess()),
        ]:
            stack.enter_context(patch.object(owner, name, replacement))
        _forget_devices()
        stack.callback(_forget_devices)
        devices = gpu.visible_gpus()
        try:
            yield machine
        finally:
            PREPARER.wait()
            for device in devices:
                _stop_freeing(device)
    assert not machine.misuses
