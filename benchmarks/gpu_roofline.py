"""Estimates a batch's time on an H100, with no GPU: python -m benchmarks.gpu_roofline

It traces each model as the server would, and supposes that cuDNN and cuBLASLt take every fused
problem. A launch costs a fixed time, plus the longer of its memory traffic and its products. Each
tensor that it touches counts once, and none is in a cache. Copies to and from the host are listed
apart. This is a floor under the real time, not a measurement. It exits with 1 on a missed target.
"""

import argparse
import math
import sys
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from unittest.mock import patch

from engine.backends.cuda import blas, blas_lt, dnn, dnn_graphs, trace
from engine.backends.cuda.program import Launch, Program
from engine.backends.cuda.values import Address, Load, Position, Term, Value
from engine.runtime.signature import Signature
from tests.gpu import dry_run
from tests.gpu.recordings import read

BYTES_PER_SECOND, LAUNCH_SECONDS = 2.5e12, 2.5e-6
FLOPS = {"float16": 600e12, "bfloat16": 600e12, "tf32": 300e12}
TARGETS_MS = {("resnet50", "float16", 64): 3.0, ("bert_base", "float16", 64): 4.0}


@dataclass(frozen=True)
class Cost:
    bytes: int
    flops: int = 0

    def seconds(self, precision: str) -> float:
        return LAUNCH_SECONDS + max(self.bytes / BYTES_PER_SECOND, self.flops / FLOPS[precision])


def _touched(value: Value) -> int:
    """At a computed place, as in a gather, every element may be another."""
    count = value.size
    if isinstance(value.term.operands[0], Position):
        count = math.prod(n for n, s in zip(value.shape, value.position.strides, strict=True) if s)
    return min(count * value.storage.itemsize, value.buffer.size)


def _loads(term: Term, seen: set[Term]) -> Iterator[Load]:
    if term not in seen and not isinstance(term, Address):
        seen.add(term)
        yield from [term] if isinstance(term, Load) else []
        for operand in term.operands:
            yield from _loads(operand, seen)


def _of_library(values: list[Value | None], multiplications: int) -> Cost:
    return Cost(sum(_touched(value) for value in values if value), 2 * multiplications)


def _of_kernel(target: Value, value: Value) -> Cost:
    read_from: Counter = Counter()
    for load in _loads(value.term, set()):
        read_from[load.buffer] += _touched(Value(value.shape, load))
    reads = sum(min(count, buffer.size) for buffer, count in read_from.items())
    return Cost(int(reads + _touched(target)))


def _of_call(launch: Launch) -> Cost:
    match launch:
        case blas.Product(left, right, result):
            return _of_library([left, right, result], result.size * left.shape[-1])
        case blas_lt.FusedProduct(operands=given):
            return _of_library([*vars(given).values()], given.result.size * given.left.shape[-1])
        case dnn.Execution(plan, values) if isinstance(plan.problem, dnn_graphs.Convolution):
            return _of_library([*values], values[-1].size * math.prod(values[1].shape[1:]))
        case dnn.Execution(values=values):
            return _of_library([*values], (values[0].size + values[-1].size) * values[1].shape[2])
    raise TypeError(f"No cost is known for a {type(launch).__name__}")


def traced(signature: Signature, rows: int, precision: str) -> tuple[Program, list[Cost]]:
    inputs = dry_run.blank_inputs(signature, rows)
    with dry_run.planning(), patch.object(trace, "write_kernel", wraps=trace.write_kernel) as spy:
        program = dry_run.trace(dry_run.graph_of(signature), inputs, precision)
    costs = [_of_kernel(*call.args[1:3]) for call in spy.call_args_list]
    costs += [_of_call(launch) for launch in program.launches if launch.library != "kernel"]
    if len(costs) != len(program.launches):
        raise ValueError("The kernels of a loop are not counted")
    return program, costs


def main() -> int:
    models = read("full_size")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=models, default=list(models))
    parser.add_argument("--precisions", nargs="+", choices=FLOPS, default=["float16"])
    parser.add_argument("--rows", nargs="+", type=int, default=[1, 64])
    options, missed = parser.parse_args(), False
    print(
        "| Model | Precision | Rows | Launches | MB moved | GFLOP | Host copies, MB | ms | Target |"
    )
    print("|---" * 9 + "|")
    for name in options.models:
        signature = models[name].load("reference")
        for precision in options.precisions:
            for rows in options.rows:
                program, costs = traced(signature, rows, precision)
                time = 1000 * sum(cost.seconds(precision) for cost in costs)
                target = TARGETS_MS.get((name, precision, rows), math.inf)
                missed |= time > target
                verdict = f"{target:g} {'MISSED' if time > target else 'met'}"
                cells = [name, precision, rows, len(costs)]
                cells += [round(sum(cost.bytes for cost in costs) / 1e6)]
                cells += [round(sum(cost.flops for cost in costs) / 1e9)]
                cells += [f"{program.mirrored / 1e6:.1f}", f"{time:.2f}"]
                print("|", " | ".join(map(str, cells)), "|", verdict * (target < math.inf), "|")
    return missed


if __name__ == "__main__":
    sys.exit(main())
