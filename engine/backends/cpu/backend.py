"""The CPU back end."""

import importlib
import logging
import pkgutil
from collections.abc import Sequence
from typing import Any

from engine.backends.cpu import rules
from engine.backends.cpu.lowering import Lowering
from engine.backends.cpu.native.library import best_library
from engine.backends.cpu.onnx_graph import serialise
from engine.backends.cpu.regions import lower_region
from engine.backends.cpu.runtime import create_session
from engine.backends.cpu.sharing import SharedSession
from engine.dtypes import Array
from engine.graph import families
from engine.graph.ir import Graph, Node, Tensor
from engine.graph.shapes.registry import GIVING_UP
from engine.ops.registry import Runner

log = logging.getLogger(__name__)
_WINDOWS = families.CONVOLUTIONS | families.TRANSPOSED_CONVOLUTIONS | families.RESIZES
_PRODUCTS = families.BATCH_MATMULS | {"MatMul", "_Recurrent"}
_HEAVY_WEIGHT_BYTES, _HEAVY_STEPS = 16 << 20, 32
for _module in pkgutil.iter_modules(rules.__path__):
    importlib.import_module(f"{rules.__name__}.{_module.name}")


class CpuBackend:
    name = "cpu"

    def __init__(self, threads: int) -> None:
        self._threads = threads

    def claims(self, node: Node) -> bool:
        # ONNX Runtime's kernels differ from TensorFlow's, or crash, on tensors with no elements.
        if any(0 in (t.shape or ()) and not t.is_constant for t in (*node.inputs, *node.outputs)):
            return False
        try:
            Lowering().lower(node)
        except (*GIVING_UP, OverflowError):
            return False
        return True

    def compile(self, region: Graph, fallback: Runner) -> Runner | None:
        threads, library = self._threads if _is_heavy(region) else 1, best_library()
        graph = lower_region(region, library, threads)
        try:
            session = create_session(*serialise(graph), threads, library)
        except Exception as error:  # ONNX Runtime's errors share no other base class
            log.warning("%d ops stay on the reference kernels: %s", len(region.nodes), error)
            return None
        if threads > 1:
            session = SharedSession(session, threads)
        may_refuse = len(graph.outputs) > len(region.outputs)
        return _Region(session, len(graph.inputs), len(graph.outputs), may_refuse, fallback)


def _is_heavy(region: Graph) -> bool:
    """Whether one row is work enough to share. For less, helpers take more CPU than they save."""
    products = [node for node in region.nodes if node.op in _PRODUCTS]
    weights = sum(t.value.nbytes for node in products for t in node.inputs if t.is_constant)
    return (
        weights >= _HEAVY_WEIGHT_BYTES
        or any(node.op in _WINDOWS for node in region.nodes)
        or any(node.op != "_Recurrent" and _has_steps(node.inputs[0]) for node in products)
    )


def _has_steps(matrices: Tensor) -> bool:
    """Whether each row of the batch is a long matrix of its own, as in a transformer."""
    steps = (matrices.shape or ())[1:-1]
    return any(not isinstance(size, int) or size >= _HEAVY_STEPS for size in steps)


class _Region:
    def __init__(
        self, session: Any, inputs: int, outputs: int, may_refuse: bool, fallback: Runner
    ) -> None:
        self._session, self._may_refuse, self._fallback = session, may_refuse, fallback
        self._inputs = [f"in{position}" for position in range(inputs)]
        self._outputs = [f"out{position}" for position in range(outputs)]

    def __call__(self, *inputs: Array) -> Sequence[Array]:
        for array in inputs:
            if not array.size:
                return self._fallback(*inputs)
        try:
            results = self._session.run(self._outputs, dict(zip(self._inputs, inputs, strict=True)))
        except Exception as error:
            log.debug("The reference kernels take over a call: %s", error)
        else:
            if not (self._may_refuse and results.pop() > 0):
                return results
        return self._fallback(*inputs)
