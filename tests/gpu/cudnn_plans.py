"""Asks the real libraries, with no GPU: python -m tests.gpu.cudnn_plans

cuDNN builds every convolution plan of the test models for an H100 and a T4, and NVRTC compiles
every kernel of their programs. Attention cannot be planned without a device, so it is only put to
the front end. It fails if a convolution has no plan, or if one of ResNet-50's is not fused whole.
"""

import json
import sys
from functools import cache

from engine.backends.cuda import blas, blas_lt, dnn, dnn_graphs
from engine.backends.cuda.compiler import compile_kernel
from tests.gpu import dry_run
from tests.gpu.recordings import read

SMALL = [("tf32", dry_run.H100), ("float16", dry_run.H100), ("float16", dry_run.T4)]
CONVOLUTIONAL = [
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


@cache
def has_engine(card, problem):
    cudnn = dnn.frontend()
    if isinstance(problem, dnn_graphs.Attention):
        return bool(dnn_graphs.described(cudnn, problem))
    described = cudnn.create_device_properties(json.dumps(_EVERY_CARD | CARDS[card]))
    try:
        return bool(dnn.build(problem, device_property=described))
    except Exception as error:
        if not dnn.is_unsupported(error):
            raise
        return False


def faults_of(name, graph, inputs, precision, card):
    asked = []

    def ask(problem):
        asked.append(has_engine(card, problem))
        return asked[-1]

    with dry_run.planning():
        hoped_for = dry_run.trace(graph, inputs, precision, card).launches
    with dry_run.planning(ask):
        launches = dry_run.trace(graph, inputs, precision, card).launches
    sources = {launch.kernel.source for launch in launches if launch.library == "kernel"}
    for source in sources:
        compile_kernel(source, "sm_{}{}".format(*card))
    case = f"{name} in {precision} on {CARDS[card]['deviceName']}"
    print(f"{case}: {sum(asked)} plans, {asked.count(False)} declined, {len(sources)} kernels")
    if sum(asked) != sum(launch.library == "cudnn" for launch in hoped_for):
        yield f"{case}: a convolution has no plan"
    if name == "resnet50" and not all(asked):
        yield f"{case}: a convolution is not fused whole"


def main():
    if not (dnn.frontend() and blas.library() and blas_lt.library()):  # with each name that we call
        return "cuDNN is not installed"
    faults = []
    for name, model in (read("models") | read("layers") | read("full_size")).items():
        if name in ("bags", "encoder"):  # one runs partly on the host, and BERT covers the other
            continue
        signature = model.load("reference")
        graph = dry_run.graph_of(signature)
        inputs = [model.inputs[alias] for alias in signature.inputs if model.inputs]
        inputs = inputs or dry_run.blank_inputs(signature, 64)
        convolves = model.inputs and any(node.op == "Convolution" for node in graph.nodes)
        for precision, card in CONVOLUTIONAL if convolves else SMALL:
            faults += faults_of(name, graph, inputs, precision, card)
    return "\n".join(faults) or None


if __name__ == "__main__":
    sys.exit(main())
