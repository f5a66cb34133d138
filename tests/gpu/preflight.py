"""Names the GPU and the libraries, or exits with what is missing: python -m tests.gpu.preflight"""

import os
import platform
import sys
from importlib.metadata import distributions

from engine import EngineError, Options
from engine.compile.devices import choose_gpus

_NOTED = ("cupy", "numpy", "nvidia-cublas", "nvidia-cuda-nvrtc", "nvidia-cudnn", "triton")

if __name__ == "__main__":
    try:
        gpu = choose_gpus(Options(device="cuda"))[0]
    except EngineError as error:
        sys.exit(f"FAILED to find a GPU. {error} To rehearse without one, pass --stand-in.")
    packages = {each.name.replace("_", "-"): each.version for each in distributions()}
    noted = [f"{name} {packages[name]}" for name in sorted(packages) if name.startswith(_NOTED)]
    print(f"{gpu.model} with {gpu.capacity >> 20} MiB, {len(os.sched_getaffinity(0))} cores")
    print(f"Python {platform.python_version()}", *noted, sep=", ")
