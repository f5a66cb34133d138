"""The CPU back end."""

import importlib
import pkgutil
from collections.abc import Collection
from functools import partial
from typing import Any

import numpy as np

from engine.analysis.size_formulas import SizeFormulas
from engine.backends.cpu import rules
from engine.backends.cpu.elastic import ElasticSession
from engine.backends.cpu.lowering import RULES, Lowering
from engine.backends.cpu.onnx_graph import OnnxGraph, needed_nodes, serialise
from engine.backends.cpu.regions import lower_region
from engine.backends.cpu.running import Region
from engine.backends.cpu.runtime import create_session
from engine.backends.cpu.session import Session
from engine.dtypes import BFLOAT16, Array
from engine.ir.decline import Attempt, require
from engine.ir.explanation import note
from engine.ir.facts import shape
from engine.ir.graph import Graph, Node, Tensor
from engine.ir.op import Runner
from engine.ir.recipes import is_recording, made_by
from engine.ir.weights import WeightStore
from engine.runtime.placement import Placement
from native.binding import DOMAIN, Library, best_library

_WINDOWS = ("Convolution", "TransposedConvolution", "ResizeBilinear", "ResizeNearestNeighbor")
_PRODUCTS = ("Dot", "Recurrent")
_HEAVY_WEIGHT_BYTES, _HEAVY_STEPS = 16 << 20, 32
_SESSION_BYTES, _OUR_OPS_BYTES = 70 << 10, 190 << 10  # measured; the second is for their schemas
for _module in pkgutil.iter_modules(rules.__path__):
    importlib.import_module(f"{rules.__name__}.{_module.name}")


def lowered_ops() -> Collection[str]:
    return RULES.keys()


class CpuBackend:
    name = "cpu"

    def __init__(self, threads: int, placement: Placement, store: WeightStore) -> None:
        self._threads, self._placement, self._store = threads, placement, store

    def claims(self, node: Node) -> bool:
        with Attempt() as attempt:
            require(node.op in RULES, "the back end has no rule for this op")
            for tensor in (*node.inputs, *node.outputs):
                require(tensor.is_constant or 0 not in shape(tensor), "a tensor is always empty")
            Lowering(is_dry_run=True).lower(node)
        note(self.name, node, attempt.reason)
        return not attempt.reason

    def declines(self, region: Graph) -> Collection[Node]:
        """On the host, their sizes are known by the time that the next region starts."""
        unsized = SizeFormulas(region).unsized
        for node in unsized:
            note(self.name, node, "the values of its inputs decide the size of its output")
        border = {t for t in (*region.inputs, *region.outputs) if t.dtype == BFLOAT16}
        crossing = [node for node in region.nodes if border & {*node.inputs, *node.outputs}]
        for node in crossing:
            note(self.name, node, "ONNX Runtime cannot be handed bfloat16, or hand it back")
        return {*unsized, *crossing}

    def compile(self, region: Graph, fallback: Runner) -> Runner | None:
        is_heavy, library = _is_heavy(region), best_library()
        threads = self._threads if is_heavy else 1
        may_take_long = is_heavy or any(node.op == "Recurrent" for node in region.nodes)
        graph, check = lower_region(region, library, threads, may_take_long)
        try:
            session = self._create_session(graph, threads, library)
        except Exception as error:  # ONNX Runtime's errors share no other base class
            self._placement.left_cpu("error", f"{len(region.nodes)} ops cannot compile: {error}")
            return None
        may_refuse = len(graph.outputs) > len(region.outputs)
        return Region(
            Session(session, graph, threads), check, may_refuse, fallback, self._placement
        )

    def _create_session(self, graph: OnnxGraph, threads: int, library: Library | None) -> Any:
        model, weights = serialise(graph)
        repacked = _repacked(graph)
        in_place = [name for name, array in weights.items() if id(array) not in repacked]
        self._store.copied_bytes += sum(a.nbytes for a in weights.values() if id(a) in repacked)
        # A subgraph's weights are inside the model. A package counts those bytes itself.
        if _subgraphs(graph) and not is_recording():
            self._store.copied_bytes += len(model)
        for name in in_place:
            weights[name] = self._store.kept(np.ascontiguousarray(weights[name]))
        library = library if _has_our_ops(graph) else None
        # Only a package can keep what a session is made from, and not hold it in memory.
        if threads > 1 and is_recording():
            return made_by(_elastic_session, model, weights, threads, library, in_place)
        return made_by(create_session, model, weights, threads, library, in_place)


def _elastic_session(
    model: bytes, weights: dict[str, Array], threads: int, library: Library | None, kept: list[str]
) -> ElasticSession:
    create = partial(create_session, model, weights, library=library, in_place=kept)
    return ElasticSession(create, threads)


def session_bytes(maker: object, arguments: tuple[Any, ...]) -> int:
    """What a session takes apart from its nodes and weights, or 0 if that call makes none."""
    if maker not in (create_session, _elastic_session):
        return 0
    _, _, _, library, _ = arguments
    return _SESSION_BYTES + (_OUR_OPS_BYTES if library else 0)


def _subgraphs(graph: OnnxGraph) -> list[OnnxGraph]:
    return [a for node in graph.nodes for a in node.attrs.values() if isinstance(a, OnnxGraph)]


def _has_our_ops(graph: OnnxGraph) -> bool:
    inner = _subgraphs(graph)
    return any(node.op.startswith(DOMAIN) for node in graph.nodes) or any(map(_has_our_ops, inner))


def _repacked(graph: OnnxGraph) -> set[int]:
    """The `id` of each constant that ONNX Runtime may lay out anew, and then let go of."""
    return {
        id(value.constant)
        for node in needed_nodes(graph.nodes, graph.outputs)
        if node.op not in ("Gather", "GatherND") and not node.op.startswith(DOMAIN)
        for value in node.inputs
        if value is not None
    }


def _is_heavy(region: Graph) -> bool:
    """Whether one row is work enough to share. For less, helpers take more CPU than they save."""
    products = [node for node in region.nodes if node.op in _PRODUCTS]
    weights = sum(t.value.nbytes for node in products for t in node.inputs if t.is_constant)
    return (
        weights >= _HEAVY_WEIGHT_BYTES
        or any(node.op in _WINDOWS for node in region.nodes)
        or any(node.op != "Recurrent" and _has_steps(node.inputs[0]) for node in products)
    )


def _has_steps(matrices: Tensor) -> bool:
    """Whether each row of the batch is a long matrix of its own, as in a transformer."""
    steps = (matrices.shape or ())[1:-1]
    return any(not isinstance(size, int) or size >= _HEAVY_STEPS for size in steps)
