"""Runs a recording, and tells what was launched for it."""

import threading
from collections import Counter
from contextlib import contextmanager

from engine import Options
from engine.backends.cuda.preparer import PREPARER
from engine.backends.cuda.tracing import Tracer
from engine.compile.devices import choose_gpus
from tests.gpu.dry_run import graph_of

TOLERANCES = {"float32": 1e-4, "tf32": 1e-2, "float16": 2e-2, "bfloat16": 1e-1}


def run(recording, precision, rows=slice(3)):
    """With no region around it, nothing can fall back: launched, captured, then replayed."""
    signature = recording.load("reference")
    inputs = [recording.inputs[alias][rows] for alias in signature.inputs]
    with choose_gpus(Options(device="cuda"))[0].stream() as stream:
        program = Tracer(graph_of(signature), precision).trace(stream, inputs)
        for _ in range(3):
            results = dict(zip(signature.outputs, stream.run(program, inputs), strict=True))
            recording.check(results, rows, TOLERANCES[precision])
    assert not program.provisional
    return program.launches


@contextmanager
def preparer_held():
    released = threading.Event()
    PREPARER.start("held", released.wait)
    try:
        yield
    finally:
        released.set()
        PREPARER.wait()


def libraries(launches):
    return Counter(launch.library for launch in launches)
