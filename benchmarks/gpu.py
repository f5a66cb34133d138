"""Times the engine beside PyTorch on one GPU: python -m benchmarks.gpu

Both go from a NumPy array to a NumPy array, one call at a time. It exits with 1 if the engine's
answer is not the CPU's, or if any timed work ran on the CPU. A missed target is only reported.
"""

import argparse
import logging
import statistics
import sys
import time
import traceback
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from benchmarks.gpu_baselines import BASELINES, baseline, made_up_batch, skipped_cuda_graphs
from engine import Options, Signature
from engine.backends.cuda import dnn
from engine.backends.cuda.agreement import FLOAT32_TOLERANCE, disagreement, drift
from engine.compile.devices import choose_gpus
from tests.gpu.recordings import read

EAGER, COMPILED = "eager", "torch.compile"
TARGETS = {("float16", 1, EAGER): 2.0, ("float16", 64, COMPILED): 1.0}  # times as fast
MOST_DRIFT = {"float32": 1e-3, "tf32": 0.03, "float16": 0.03, "bfloat16": 0.2}
_COLUMNS = "Model", "Precision", "Rows", "savedserve, ms", "PyTorch", "Its ms", "Speed", "Target"


def median_ms(call: Callable[[], Any], options: argparse.Namespace) -> float:
    seconds = []
    for _ in range(options.warm_up_calls + options.calls):
        started = time.perf_counter()
        call()
        seconds.append(time.perf_counter() - started)
    return 1000 * statistics.median(seconds[options.warm_up_calls :])


def time_ours(signature: Signature, inputs: dict, options: argparse.Namespace) -> float:
    placement = signature.placement
    signature(inputs)  # a new shape is checked against the CPU
    calls, fallbacks = placement.gpu_calls, placement.fallbacks.copy()
    milliseconds = median_ms(lambda: signature(inputs), options)
    calls += options.warm_up_calls + options.calls
    if (placement.gpu_calls, placement.fallbacks) != (calls, fallbacks) or "op" in fallbacks:
        raise RuntimeError(f"Work ran on the CPU: {dict(placement.fallbacks)}")
    return milliseconds


def check_answer(got: np.ndarray, wanted: np.ndarray, precision: str) -> None:
    if precision == "float32" and (fault := disagreement([got], [wanted], FLOAT32_TOLERANCE)):
        raise RuntimeError(f"The answer is wrong: {fault}")
    if not (share := drift([got], [wanted])) <= MOST_DRIFT[precision]:
        raise RuntimeError(f"The answer is off by {share:.1%} of its norm")


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def compare(name: str, precision: str, options: argparse.Namespace) -> None:
    recording = read("full_size")[name]
    on_gpu = recording.load("cuda:0", precision, threads=0)
    on_cpu = recording.load("cpu", threads=0)
    (alias,) = on_gpu.inputs
    for rows in options.rows:
        batch, ends = made_up_batch(name, rows), [0, rows - 1]
        ours = time_ours(on_gpu, {alias: batch}, options)
        for mode in [EAGER, COMPILED] if rows in options.compiled_rows else [EAGER]:
            skipped = skipped_cuda_graphs()
            call = baseline(name, precision, options.torch_device, batch, mode == COMPILED)
            theirs = median_ms(call, options)
            if options.torch_device != "cpu" and skipped_cuda_graphs() > skipped:
                mode += ", with no CUDA graph"  # too easy to count for a target
            ratio, target = theirs / ours, TARGETS.get((precision, rows, mode))
            verdict = f"{target:g}x {'met' if ratio >= target else 'MISSED'}" if target else ""
            times = f"{ours:.2f}", mode, f"{theirs:.2f}", f"{ratio:.2f}x"
            print_row(name, precision, rows, *times, verdict)
        got, wanted = on_gpu({alias: batch})["output"][ends], on_cpu({alias: batch[ends]})["output"]
        check_answer(got, wanted, precision)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=BASELINES, default=list(BASELINES))
    parser.add_argument("--precisions", nargs="+", choices=MOST_DRIFT, default=["float16"])
    parser.add_argument("--rows", nargs="+", type=int, default=[1, 64])
    parser.add_argument(
        "--compiled_rows", nargs="*", type=int, default=[64], help="where torch.compile runs too"
    )
    parser.add_argument("--calls", type=int, default=50)
    # torch.compile records its graph on the second call, and first replays it on the third.
    parser.add_argument("--warm_up_calls", type=int, default=10)
    parser.add_argument("--torch_device", default="cuda")
    options = parser.parse_args()
    logging.basicConfig(format="%(levelname)s %(message)s")
    logging.getLogger("engine").setLevel(logging.INFO)  # it gives the reason for each fallback
    (gpu,) = choose_gpus(Options(device="cuda:0"))
    convolutions = "cuDNN" if dnn.frontend() else "cuBLAS (cuDNN's front end is not installed)"
    print(f"{gpu.model}, PyTorch {torch.__version__}; our convolutions use {convolutions}\n")
    print_row(*_COLUMNS)
    print_row(*["---"] * len(_COLUMNS))
    failed = False
    for name in options.models:
        for precision in options.precisions:
            try:
                compare(name, precision, options)
            except Exception as error:
                print(f"{traceback.format_exc()}FAILED {name} in {precision}: {error}")
                failed = True
    return failed


if __name__ == "__main__":
    sys.exit(main())
