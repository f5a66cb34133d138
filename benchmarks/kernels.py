"""Time one row on one core, in process: the engine, OpenVINO, and the machine's GEMM rate.

Usage: kernels.py MODELS_DIR [NAME ...]

Needs OpenVINO without its telemetry package: `pip install --no-deps openvino`.
"""

import math
import os
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path

os.environ["OPENBLAS_NUM_THREADS"] = "1"
if find_spec("openvino_telemetry"):
    sys.exit("Uninstall openvino-telemetry first: it reports to an outside service.")

import numpy as np
import openvino
from openvino import opset13

import engine
from engine.ir import families
from engine.ir.graph import Node, Tensor

ROUNDS = 30
GEMM_SIZE = 1536
ONE_CORE = {"INFERENCE_NUM_THREADS": 1, "INFERENCE_PRECISION_HINT": "f32"}


def median_seconds(*contestants: Callable[[], object]) -> list[float]:
    """They take turns, so that noise hits all alike."""
    times: list[list[float]] = [[] for _ in contestants]
    for _ in range(ROUNDS):
        for run, taken in zip(contestants, times, strict=True):
            run()  # brings its weights back into the cache
            started = time.perf_counter()
            run()
            taken.append(time.perf_counter() - started)
    return list(map(statistics.median, times))


def elements(tensor: Tensor) -> int:
    """For one row: the batch size is these models' only free size."""
    return math.prod(size if isinstance(size, int) else size.factor for size in tensor.shape)


def multiply_adds(node: Node) -> int:
    if node.op in families.CONVOLUTIONS:
        return elements(node.outputs[0]) * elements(node.inputs[1]) // node.outputs[0].shape[-1]
    if node.op == "MatMul" or node.op in families.BATCH_MATMULS:
        return elements(node.inputs[0]) * node.outputs[0].shape[-1]
    return 0


def matrix_products(core: openvino.Core) -> list[Callable[[], object]]:
    """NumPy's and OpenVINO's: the faster counts, for neither is tuned to every processor."""
    square = np.random.default_rng(0).random((GEMM_SIZE, GEMM_SIZE), np.float32)
    left = opset13.parameter(square.shape, np.float32)
    product = openvino.Model([opset13.matmul(left, square, False, False)], [left])
    compiled = core.compile_model(product, "CPU", ONE_CORE)
    return [lambda: square @ square, partial(compiled, square, share_outputs=True)]


def measure(model: Path) -> None:
    ((alias, rows),) = np.load(model / "rows.npz").items()
    signature = engine.load(model / "1", engine.Options(device="cpu", threads=1)).signature()
    core = openvino.Core()
    theirs = core.read_model(model / "1")
    theirs.reshape(rows[:1].shape)
    compiled = core.compile_model(theirs, "CPU", ONE_CORE)
    runs = partial(signature.run, {alias: rows[:1]}), partial(compiled, rows[:1])
    (got,), want = runs[0]().values(), runs[1]()[0]
    if not np.linalg.norm(got - want) < 1e-3 * np.linalg.norm(want):
        sys.exit(f"{model.name}: the two answers differ")
    ours, other, *gemm = median_seconds(*runs, *matrix_products(core))
    flops = 2 * sum(multiply_adds(node) for step in signature.plan.steps for node in step.nodes)
    print(
        f"{model.name:<14}{ours * 1e3:>10.1f}{other * 1e3:>13.1f}{flops / 1e9:>8.2f}"
        f"{flops / ours / 1e9:>10.1f}{2 * GEMM_SIZE**3 / min(gemm) / 1e9:>14.1f}"
    )


if __name__ == "__main__":
    print(f"{'':<14}{'engine ms':>10}{'OpenVINO ms':>13}{'GFLOP':>8}{'GFLOP/s':>10}  GEMM GFLOP/s")
    for name in sys.argv[2:] or ("resnet50", "mobilenet_v2", "encoder"):
        measure(Path(sys.argv[1], name))
