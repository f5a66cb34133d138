"""Traces a signature for a card that is not there. Nothing is uploaded, and nothing runs."""

from contextlib import contextmanager, nullcontext
from types import SimpleNamespace
from unittest.mock import patch

from engine.backends.cuda import blas_lt, dnn
from engine.backends.cuda.handles import Memory
from engine.backends.cuda.layouts import blank
from engine.backends.cuda.tracing import Tracer
from engine.ir.graph import Graph

H100, T4 = (9, 0), (7, 5)


def graph_of(signature):
    """Of one that was loaded on the reference kernels."""
    plan = signature.plan
    return Graph(plan.inputs, [node for step in plan.steps for node in step.nodes], plan.outputs)


def blank_inputs(signature, rows):
    specs = signature.inputs.values()
    return [blank((rows, *x.shape[1:]), x.dtype) for x in specs]


def stream(capability=H100):
    device = SimpleNamespace(
        index=0,
        capability=capability,
        exclusive=nullcontext(),
        function=lambda source: 0,
        constant=lambda array, stream: Memory(256, array.nbytes),
    )
    return SimpleNamespace(gpu=device)


def trace(graph, inputs, precision, capability=H100):
    return Tracer(graph, precision).trace(stream(capability), inputs)


@contextmanager
def planning(has_engine=lambda problem: True):
    """cuBLASLt takes every problem, and cuDNN those for which it `has_engine`."""

    def plan_for(problem, _):
        return SimpleNamespace(problem=problem, workspace_size=0) if has_engine(problem) else None

    with (
        patch.object(dnn, "plan_for", plan_for),
        patch.object(blas_lt, "plan_for", lambda problem, *_: SimpleNamespace(problem=problem)),
    ):
        yield
