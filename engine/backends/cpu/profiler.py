"""Times the kernels inside regions, with ONNX Runtime's own profiler."""

import json
import statistics
import tempfile
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from engine.backends.cpu.runtime import onnxruntime


@dataclass(frozen=True)
class KernelTime:
    kernel: str  # ONNX Runtime's name, after its own fusions
    runs: int
    seconds: float


def time_kernels(load_and_run: Callable[[], object]) -> list[KernelTime]:
    """The totals, longest first, for the regions that `load_and_run` both compiles and runs.

    The profiler can only be switched on as a session is made, so this is not for a process that
    loads other models meanwhile.
    """
    create, sessions = onnxruntime.InferenceSession, list[Any]()
    with tempfile.TemporaryDirectory() as folder:

        def create_profiled(model: bytes, options: Any, **keywords: Any) -> Any:
            options.enable_profiling = True
            options.profile_file_prefix = f"{folder}/{len(sessions)}"
            sessions.append(create(model, options, **keywords))
            return sessions[-1]

        onnxruntime.InferenceSession = create_profiled
        try:
            load_and_run()
        finally:
            onnxruntime.InferenceSession = create
            files = [session.end_profiling() for session in sessions]
        microseconds = defaultdict(list)
        for file in files:
            for event in json.loads(Path(file).read_bytes()):
                if event["name"].endswith("_kernel_time"):
                    microseconds[event["args"]["op_name"], file, event["name"]].append(event["dur"])

    runs, seconds = defaultdict[str, int](int), defaultdict[str, float](float)
    for (kernel, *_), times in microseconds.items():
        if kernel == "Scan":  # the kernels inside it are listed too
            continue
        runs[kernel] += len(times)
        seconds[kernel] += len(times) * statistics.median(times) / 1e6  # the first run is slow
    return sorted((KernelTime(k, runs[k], seconds[k]) for k in runs), key=lambda k: -k.seconds)
