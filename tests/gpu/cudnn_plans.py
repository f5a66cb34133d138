"""Asks the real libraries, with no GPU: python -m tests.gpu.cudnn_plans

In the planner's process, cuDNN builds and serialises every plan of the test models for an H100 and
a T4. NVRTC compiles every kernel of their programs. It fails if a convolution or an attention has
no plan, or if one of ResNet-50's is not fused whole. Loading a plan needs a device.
"""

import json
import os
import sys
from functools import cache

from engine.backends.cuda import CudaBackend, blas, blas_lt, dnn, dnn_graphs, planner
from engine.backends.cuda.compiler import compile_kernel
from engine.compile.partition import partition
from engine.ir.graph import Graph
from engine.ops.binding import bind
from engine.runtime.placement import Placement
from tests.gpu import dry_run
from tests.gpu.launches import libraries
from tests.gpu.recordings import read
from tests.gpu.stand_in.no_device import preloaded_libraries

SMALL = [("tf32", dry_run.H100), ("float16", dry_run.H100), ("float16", dry_run.T4)]
EVERY_WAY = [
    *SMALL,
    ("float32", dry_run.H100),
    ("bfloat16", dry_run.H100),
    ("tf32", dry_run.T4),
]
_EVERY_CARD = {
    "warpSize": 32,
    "maxSharedMemoryPerBlock": 48 << 10,
    "maxRegistersPerSM": 65536,
    "maxThreadsPerBlock": 1024,
    "regsPerBlock": 65536,
    "maxBlockSize": [1024, 1024, 64],
    "maxGridSize": [2**31 - 1, 65535, 65535],
    "supportCoopLaunch": 1,
    "pciDeviceId": 0,
    "isTccDriver": 0,
    "cudaDeviceId": 0,
    "driverVer": 13000,
    "smCountOrigin": 0,
    "oversizedSharedMemoryPerBlock": 0,
}
CARDS = {
    dry_run.H100: {
        "deviceName": "NVIDIA H100",
        "deviceVer": 900,
        "multiProcessorCount": 132,
        "maxSharedMemoryPerBlockOptin": 227 << 10,
        "reservedSharedMemoryPerBlock": 1024,
        "maxCtasPerSM": 32,
        "maxThreadsPerSM": 2048,
        "totalGlobalMem": 80 << 30,
        "smClockRateKHz": 1_980_000,
        "memClockRateKHz": 2_619_000,
        "l2CacheSize": 50 << 20,
        "memoryBusWidth": 5120,
    },
    dry_run.T4: {
        "deviceName": "Tesla T4",
        "deviceVer": 750,
        "multiProcessorCount": 40,
        "maxSharedMemoryPerBlockOptin": 64 << 10,
        "reservedSharedMemoryPerBlock": 0,
        "maxCtasPerSM": 16,
        "maxThreadsPerSM": 1024,
        "totalGlobalMem": 15 << 30,
        "smClockRateKHz": 1_590_000,
        "memClockRateKHz": 5_001_000,
        "l2CacheSize": 4 << 20,
        "memoryBusWidth": 256,
    },
}


_CUBIN = b"f0VMR"  # how an ELF file starts, in base64


@cache
def serialised_plan(card, problem):
    return dnn.PLANNER.call(dnn.serialised_plan, problem, json.dumps(_EVERY_CARD | CARDS[card]))


def regions_of(graph, inputs):
    """What the back end takes of a graph, with the inputs that the host would hand it."""
    backend = CudaBackend([], "float32", Placement(), only_if_faster=False)
    graph = backend.prepared(graph)
    known = dict(zip(graph.inputs, inputs, strict=True))
    *earlier, last = partition(graph, backend.claims)
    for part in (*earlier, last):
        if isinstance(part, Graph):
            yield part, [known[tensor] for tensor in part.inputs]
        if part is not last:
            for node in part.nodes if isinstance(part, Graph) else [part]:
                operands = (t.value if t.is_constant else known[t] for t in node.inputs)
                known.update(zip(node.outputs, bind(node)(*operands), strict=True))


def faults_of(name, regions, precision, card):
    asked, compiled = [], []

    def ask(problem):
        asked.append(bool(plan := serialised_plan(card, problem)))
        if plan and isinstance(problem, dnn_graphs.Attention):
            compiled.append(_CUBIN in plan)
        return asked[-1]

    def traced():
        programs = [dry_run.trace(graph, inputs, precision, card) for graph, inputs in regions]
        return [launch for program in programs for launch in program.launches]

    with dry_run.planning():
        hoped_for = traced()
    with dry_run.planning(ask):
        launches = traced()
    sources = {launch.kernel.source for launch in launches if launch.library == "kernel"}
    for source in sources:
        compile_kernel(source, "sm_{}{}".format(*card))
    case = f"{name} in {precision} on {CARDS[card]['deviceName']}"
    print(f"{case}: {sum(asked)} plans, {asked.count(False)} declined, {len(sources)} kernels")
    if libraries(launches)["cudnn"] != libraries(hoped_for)["cudnn"]:
        yield f"{case}: a convolution or an attention has no plan"
    if not all(compiled):
        yield f"{case}: attention's plan lacks its kernel, so the server would compile it"
    if name == "resnet50" and not all(asked):
        yield f"{case}: a convolution is not fused whole"


def main():
    if not (dnn.frontend() and blas.library() and blas_lt.library()):  # with each name that we call
        return "cuDNN is not installed"
    os.environ["LD_PRELOAD"] = preloaded_libraries()  # for the planner's process
    planner.IDLE_SECONDS = 600  # or it would be started again after each model with no plans
    faults = []
    for name, model in (read("models") | read("layers") | read("full_size")).items():
        signature = model.load("reference")
        graph = dry_run.graph_of(signature)
        inputs = [model.inputs[alias] for alias in signature.inputs if model.inputs]
        regions = list(regions_of(graph, inputs or dry_run.blank_inputs(signature, 64)))
        convolves = model.inputs and any(node.op == "Convolution" for node in graph.nodes)
        for precision, card in EVERY_WAY if convolves or name == "attention" else SMALL:
            faults += faults_of(name, regions, precision, card)
    return "\n".join(faults) or None


if __name__ == "__main__":
    sys.exit(main())
