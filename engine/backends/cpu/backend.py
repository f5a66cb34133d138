"""The CPU back end."""

import importlib
import pkgutil
from collections.abc import Collection

from engine.backends.base import Placement
from engine.backends.cpu import rules
from engine.backends.cpu.lowering import Lowering
from engine.backends.cpu.native.library import best_library
from engine.backends.cpu.onnx_graph import serialise
from engine.backends.cpu.regions import lower_region
from engine.backends.cpu.running import Region
from engine.backends.cpu.runtime import create_session
from engine.backends.cpu.session import Session
from engine.graph import families
from engine.graph.ir import Graph, Node, Tensor
from engine.graph.shapes.registry import GIVING_UP
from engine.graph.size_formulas import SizeFormulas
from engine.ops.registry import Runner

_WINDOWS = families.CONVOLUTIONS | families.TRANSPOSED_CONVOLUTIONS | families.RESIZES
_PRODUCTS = families.BATCH_MATMULS | {"MatMul", "_Recurrent"}
_HEAVY_WEIGHT_BYTES, _HEAVY_STEPS = 16 << 20, 32
for _module in pkgutil.iter_modules(rules.__path__):
    importlib.import_module(f"{rules.__name__}.{_module.name}")


class CpuBackend:
    name = "cpu"

    def __init__(self, threads: int, placement: Placement) -> None:
        self._threads, self._placement = threads, placement

    def claims(self, node: Node) -> bool:
        for tensor in (*node.inputs, *node.outputs):
            if not tensor.is_constant and (tensor.shape is None or 0 in tensor.shape):
                return False
        try:
            Lowering().lower(node)
        except (*GIVING_UP, OverflowError):
            return False
        return True

    def declines(self, region: Graph) -> Collection[Node]:
        """On the host, their sizes are known by the time that the next region starts."""
        return SizeFormulas(region).unsized

    def compile(self, region: Graph, fallback: Runner) -> Runner | None:
        is_heavy, library = _is_heavy(region), best_library()
        threads = self._threads if is_heavy else 1
        may_take_long = is_heavy or any(node.op == "_Recurrent" for node in region.nodes)
        graph, check = lower_region(region, library, threads, may_take_long)
        try:
            session = create_session(*serialise(graph), threads, library)
        except Exception as error:  # ONNX Runtime's errors share no other base class
            self._placement.left_cpu("error", f"{len(region.nodes)} ops cannot compile: {error}")
            return None
        may_refuse = len(graph.outputs) > len(region.outputs)
        return Region(
            Session(session, graph, threads), check, may_refuse, fallback, self._placement
        )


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
