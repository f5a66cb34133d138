"""Times the engine beside PyTorch on one GPU: python -m benchmarks.gpu

Both go from a NumPy array to a NumPy array, one call at a time. It exits with 1 if the engine's
answer is not the CPU's, or if any timed work ran on the CPU. A missed target is only reported.
"""

import argparse
import statistics
import sys
import time
import traceback
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from benchmarks.gpu_baselines import BASELINES
from engine import Options
from engine.backends.cuda import dnn
from engine.backends.cuda.agreement import FLOAT32_TOLERANCE, disagreement, drift
from engine.compile.devices import choose_gpus
from tests.gpu.recordings import read

TARGETS = {1: 2.0, 64: 1.0}  # by rows: how many times as fast as PyTorch
COMPILED_TARGETS = {64: 1.0}
WARM_UP_CALLS = 3
MOST_DRIFT = {"float32": 1e-3, "tf32": 0.03, "float16": 0.03, "bfloat16": 0.2}
HALVES = {"float16": torch.float16, "bfloat16": torch.bfloat16}


def median_ms(call: Callable[[], Any], calls: int) -> float:
    seconds = []
    for _ in range(WARM_UP_CALLS + calls):
        started = time.perf_counter()
        call()
        seconds.append(time.perf_counter() - started)
    return 1000 * statistics.median(seconds[WARM_UP_CALLS:])


def baseline(
    name: str, precision: str, device: str, compiled: bool
) -> Callable[[np.ndarray], np.ndarray]:
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = precision != "float32"
    model = BASELINES[name]().eval().to(device)
    if compiled:
        model = torch.compile(model, dynamic=False)

    def call(batch: np.ndarray) -> np.ndarray:
        halves = torch.autocast(device, HALVES.get(precision), enabled=precision in HALVES)
        with torch.inference_mode(), halves:
            return model(torch.from_numpy(batch).to(device)).float().cpu().numpy()

    return call


def compare(name: str, precision: str, options: argparse.Namespace) -> None:
    recording, rng = read("full_size")[name], np.random.default_rng(0)
    on_gpu, on_cpu = (
        recording.load("cuda:0", precision, threads=0),
        recording.load("cpu", threads=0),
    )
    theirs = baseline(name, precision, options.torch_device, options.compile)
    ((alias, spec),) = on_gpu.inputs.items()
    for rows in options.rows:
        shape = (rows, *spec.shape[1:])
        batch = rng.random(shape) if spec.dtype.kind == "f" else rng.integers(0, 30_000, shape)
        batch = batch.astype(spec.dtype)
        on_gpu({alias: batch})  # a new shape is checked against the CPU
        calls_before, fallbacks = on_gpu.placement.gpu_calls, on_gpu.placement.fallbacks.copy()
        ours_ms = median_ms(lambda batch=batch: on_gpu({alias: batch}), options.calls)
        theirs_ms = median_ms(lambda batch=batch: theirs(batch), options.calls)
        calls = on_gpu.placement.gpu_calls - calls_before
        if on_gpu.placement.fallbacks != fallbacks or calls != WARM_UP_CALLS + options.calls:
            raise RuntimeError(f"Work ran on the CPU: {dict(on_gpu.placement.fallbacks)}")
        ends = [0, rows - 1]
        got, wanted = on_gpu({alias: batch})["output"][ends], on_cpu({alias: batch[ends]})["output"]
        if precision == "float32" and (fault := disagreement([got], [wanted], FLOAT32_TOLERANCE)):
            raise RuntimeError(f"The answer for {rows} rows is wrong: {fault}")
        if (share := drift([got], [wanted])) > MOST_DRIFT[precision]:
            raise RuntimeError(f"The answer for {rows} rows is off by {share:.1%} of its norm")
        targets = COMPILED_TARGETS if options.compile else TARGETS
        ratio, target = theirs_ms / ours_ms, targets.get(rows)
        verdict = f"{target:g}x {'met' if ratio >= target else 'MISSED'}" if target else ""
        cells = [name, precision, rows, f"{ours_ms:.2f}", f"{theirs_ms:.2f}", f"{ratio:.2f}x"]
        print("|", " | ".join(map(str, [*cells, verdict])), "|")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=BASELINES, default=list(BASELINES))
    parser.add_argument("--precisions", nargs="+", default=["tf32", "float32", "float16"])
    parser.add_argument("--rows", nargs="+", type=int, default=list(TARGETS))
    parser.add_argument("--calls", type=int, default=50)
    parser.add_argument("--torch_device", default="cuda")
    parser.add_argument("--compile", action="store_true", help="compare with torch.compile")
    options = parser.parse_args()
    (gpu,) = choose_gpus(Options(device="cuda:0"))
    convolutions = "cuDNN" if dnn.frontend() else "cuBLAS (cuDNN's front end is not installed)"
    print(f"{gpu.model}, PyTorch {torch.__version__}; our convolutions use {convolutions}\n")
    print("| Model | Precision | Rows | savedserve, ms | PyTorch, ms | Speed | Target |")
    print("|---|---|---|---|---|---|---|")
    failed = False
    for name in options.models:
        for precision in options.precisions:
            try:
                compare(name, precision, options)
            except Exception:
                print(f"{name} in {precision} FAILED\n{traceback.format_exc()}")
                failed = True
    return failed


if __name__ == "__main__":
    sys.exit(main())
