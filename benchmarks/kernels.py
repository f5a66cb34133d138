"""Time one row on one core, in process: the engine, and OpenVINO at the same precision.

A model is a folder that make_models.py or make_pretrained.py wrote. NNCF makes OpenVINO's int8
model, calibrated on the sample rows. Each error is relative to our float32 answer. GFLOP counts the
model's products and convolutions as written.

Needs both without their telemetry package:
`pip install --no-deps openvino nncf && pip install networkx pydot rich safetensors tabulate`.
"""

import argparse
import contextlib
import math
import os
import sys
from functools import partial
from importlib.util import find_spec
from pathlib import Path

os.environ["OPENBLAS_NUM_THREADS"] = "1"
if find_spec("openvino_telemetry"):
    sys.exit("Uninstall openvino-telemetry first: it reports to an outside service.")

import numpy as np
import openvino
from narrowed import add_tolerance, in_use, load
from openvino import opset13
from timing import Rows, median_seconds, print_heading, print_row, read_rows, relative_error

GEMM_SIZE = 1536
HINTS = {"float32": "f32", "bfloat16": "bf16", "int8": "f32"}  # for the layers that stay floats


def compiled(model: openvino.Model, precision: str) -> openvino.CompiledModel:
    settings = {"INFERENCE_NUM_THREADS": 1, "INFERENCE_PRECISION_HINT": HINTS[precision]}
    return openvino.Core().compile_model(model, "CPU", settings)


def quantised(model: openvino.Model, rows: Rows) -> openvino.Model:
    count = len(next(iter(rows.values())))
    samples = [{alias: value[i : i + 1] for alias, value in rows.items()} for i in range(count)]
    is_transformer = sum(op.get_type_name() == "Softmax" for op in model.get_ops()) > 1
    with contextlib.redirect_stdout(sys.stderr):  # its progress bars
        import nncf

        kind = nncf.ModelType.TRANSFORMER if is_transformer else None
        return nncf.quantize(model, nncf.Dataset(samples), subset_size=count, model_type=kind)


def multiply_adds(op: openvino.Node) -> int:
    if op.get_type_name() == "MatMul":
        depth = list(op.get_input_shape(0))[-2 if op.get_attributes()["transpose_a"] else -1]
    elif op.get_type_name() in ("Convolution", "GroupConvolution"):
        depth = math.prod(op.get_input_shape(1)) // op.get_output_shape(0)[1]
    else:
        return 0
    return depth * math.prod(op.get_output_shape(0))


def commonest_type(ready: openvino.CompiledModel) -> str:
    """In which its products and convolutions really run."""
    layers = [op.get_rt_info() for op in ready.get_runtime_model().get_ops()]
    types = [
        layer["runtimePrecision"].astype(str)
        for layer in layers
        if layer["layerType"].astype(str) in ("Convolution", "FullyConnected")
    ]
    return max(types, key=types.count)


def measure(folder: Path, precision: str, arguments: argparse.Namespace) -> None:
    row, at = read_rows(folder / "rows.npz", 1), partial(load, folder, threads=1)
    (wanted,) = at("float32", 0.0).predict(row).values()
    ours, graph = at(precision, arguments.tolerance), openvino.Core().read_model(folder / "1")
    graph.reshape({alias: value.shape for alias, value in row.items()})
    flops = 2 * sum(map(multiply_adds, graph.get_ops()))
    if precision == "int8":
        graph = quantised(graph, read_rows(folder / "rows.npz"))
    theirs = compiled(graph, precision)
    errors = [relative_error(got, wanted) for got in (*ours.predict(row).values(), theirs(row)[0])]
    if precision == "float32" and not errors[1] < 1e-3:
        sys.exit(f"{folder.name}: the two answers differ")
    runs = partial(ours.predict, row), partial(theirs, row)
    mine, other = median_seconds(*runs, seconds=arguments.seconds)
    print_row(
        f"`{folder.name}`",
        f"{flops / 1e9:.2f}",
        precision if precision == "float32" else in_use(ours),
        commonest_type(theirs),
        *(f"{seconds * 1e3:.1f}" for seconds in (mine, other)),
        f"{other / mine:.2f}",
        *(f"{error:.1e}" for error in errors),
    )


def gemm_rate() -> float:
    """NumPy's or OpenVINO's: the faster counts, for neither is tuned to every processor."""
    square = np.random.default_rng(0).random((GEMM_SIZE, GEMM_SIZE), np.float32)
    left = opset13.parameter(square.shape, np.float32)
    product = openvino.Model([opset13.matmul(left, square, False, False)], [left])
    theirs = partial(compiled(product, "float32"), square, share_outputs=True)
    return 2 * GEMM_SIZE**3 / min(median_seconds(lambda: square @ square, theirs, seconds=3))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--precisions", nargs="+", choices=HINTS, default=["float32"])
    parser.add_argument("--seconds", type=float, default=10, help="of timing for each line")
    add_tolerance(parser)
    arguments = parser.parse_args()
    print_heading(
        "Model", "GFLOP", "Engine runs", "OpenVINO runs", "Engine, ms", "OpenVINO, ms", "Ratio",
        "Engine's error", "OpenVINO's error",
    )  # fmt: skip
    for folder in arguments.models:
        for precision in arguments.precisions:
            measure(folder, precision, arguments)
    print(f"\nThis core multiplies float32 matrices at {gemm_rate() / 1e9:.0f} GFLOP/s.")
