"""Turns a region into a program, for given input shapes.

Shape arithmetic runs here, once, on the reference kernels. The program holds only its results, so
it never waits for the device in mid-region.
"""

import importlib
import pkgutil
import time
from collections import defaultdict
from collections.abc import Collection, Hashable, Sequence

from engine import limits
from engine.backends.cuda import rules
from engine.backends.cuda.bags import SUM_BAGS
from engine.backends.cuda.fusion import COMPOSITES, fused
from engine.backends.cuda.kernels import C_TYPES
from engine.backends.cuda.narrowing import narrow_tensors
from engine.backends.cuda.program import Program
from engine.backends.cuda.stream import Stream
from engine.backends.cuda.trace import RULES, Operand, Rule, Trace, on_host
from engine.backends.cuda.values import Scalar, Value
from engine.dtypes import Array
from engine.ir.graph import INPUT, Graph, Node, Tensor
from engine.ir.op import Effect

for _module in pkgutil.iter_modules(rules.__path__):
    importlib.import_module(f"{rules.__name__}.{_module.name}")

SHAPE_READERS = frozenset({"OnesLike", "Rank", "Shape", "Size", "ZerosLike"})
# Their results may be large, and are free on the device.
_SPREADING = frozenset({"BroadcastTo", "Fill", "OnesLike", "Tile", "ZerosLike"}) | COMPOSITES
_NODES_PER_TURN = 4  # about a millisecond of tracing


def lowered_ops() -> Collection[str]:
    return RULES.keys() - COMPOSITES - {SUM_BAGS.name} | SHAPE_READERS | {"EmbeddingBag"}


def rule_for(node: Node) -> Rule | None:
    rule = RULES.get(node.op)
    if rule is None:
        return None
    steering = {position % len(node.inputs) for position in steering_positions(node, rule)}
    data = next(t for position, t in enumerate(node.inputs) if position not in steering)
    return rule if data.dtype.kind in rule.kinds and rule.accepts(node) else None


def steering_positions(node: Node, rule: Rule) -> list[int]:
    return [position for position in rule.steering if position < len(node.inputs)]


def is_numeric(node: Node) -> bool:
    return all(tensor.dtype in C_TYPES for tensor in (*node.inputs, *node.outputs))


class ShapeFacts:
    """Tells which tensors follow from shapes and constants alone."""

    def __init__(self) -> None:
        self._known: dict[Node, bool] = {}

    def decide(self, node: Node) -> bool:
        pending = [node]
        while pending:  # graphs are too deep for recursion
            current = pending[-1]
            pure = current.definition is not INPUT and current.effect is Effect.NONE
            pure &= not current.subgraphs()
            sources = [tensor.node for tensor in current.inputs if not tensor.is_constant]
            if current.op in SHAPE_READERS or not (pure and is_numeric(current)):
                self._known[pending.pop()] = current.op in SHAPE_READERS
            elif undecided := [source for source in sources if source not in self._known]:
                pending += undecided
            else:
                self._known[pending.pop()] = all(self._known[source] for source in sources)
        return self._known[node]

    def __contains__(self, tensor: Tensor) -> bool:
        return tensor.is_constant or self.decide(tensor.node)


class Tracer:
    def __init__(self, region: Graph, precision: str) -> None:
        region = fused(region, ShapeFacts().decide)
        self._region, self._precision, self._narrow = region, precision, narrow_tensors(region)
        self._rules = {node: rule_for(node) for node in region.nodes}
        self._readers: dict[Tensor, set[Node | None]] = defaultdict(set)  # None: the caller
        for tensor in region.outputs:
            self._readers[tensor].add(None)
        self._needed: set[Tensor] = set()  # as arrays, while tracing
        self._shared: set[Tensor] = set()  # by several kernels, so it is computed once and stored
        kernel_of: dict[Node | None, Node | None] = {}
        for node in reversed(region.nodes):
            rule = self._rules[node]
            for tensor in node.outputs:
                kernels = {kernel_of.get(reader, reader) for reader in self._readers[tensor]}
                if len(kernels) != 1:
                    self._shared.add(tensor)
                elif rule and rule.elementwise and self._are_elementwise(self._readers[tensor]):
                    kernel_of[node] = kernels.pop()
            if node.op in SHAPE_READERS:
                continue
            if rule is None or self._needed.intersection(node.outputs):
                self._needed.update(node.inputs)
                continue
            self._needed.update(node.inputs[i] for i in steering_positions(node, rule))
            for tensor in node.inputs:
                self._readers[tensor].add(node)
        # The inputs whose values, not just shapes, a program is made for.
        self.steering = [i for i, tensor in enumerate(region.inputs) if tensor in self._needed]
        self._weights: dict[int, dict[int, dict[Hashable, Value]]] = {}

    def _are_elementwise(self, nodes: set[Node | None]) -> bool:
        return all(node and (rule := self._rules[node]) and rule.elementwise for node in nodes)

    def forget_weights(self) -> None:
        self._weights = {}

    def trace(self, stream: Stream, arrays: Sequence[Array]) -> Program:
        region = self._region
        constants = [t.value for node in region.nodes for t in node.inputs if t.is_constant]
        weights = self._weights.setdefault(stream.gpu.index, {id(c): {} for c in constants})
        trace = Trace(stream, self._precision, weights, self._narrow)
        known: dict[Tensor, Operand] = {}
        inputs = {}
        for position, (tensor, array) in enumerate(zip(region.inputs, arrays, strict=True)):
            if tensor in self._needed:
                known[tensor] = array.copy()
                continue
            known[tensor] = value = trace.empty(array.shape, tensor.dtype)
            if self._readers[tensor]:
                inputs[position] = value
        for count, node in enumerate(region.nodes):
            if count % _NODES_PER_TURN == 0:
                time.sleep(0)  # hands the GIL to whichever thread serves a request
            operands = [t.value if t.is_constant else known[t] for t in node.inputs]
            known.update(zip(node.outputs, self._apply(trace, node, operands), strict=True))
        taken = {value.buffer for value in inputs.values()}

        def delivered(result: Operand) -> Operand:
            if not isinstance(result, Value):
                return result
            fills = result.is_dense and result.size * result.dtype.itemsize == result.buffer.size
            if (
                fills
                and result.storage == result.dtype
                and not result.buffer.resident
                and result.buffer not in taken
            ):
                return result
            return trace.store(trace.empty(result.shape, result.dtype), result)

        outputs = [delivered(known[tensor]) for tensor in region.outputs]
        program = Program(inputs, trace.flag, trace.launches, outputs)
        program.provisional = trace.provisional
        return program

    def _apply(self, trace: Trace, node: Node, operands: list[Operand]) -> Sequence[Operand]:
        rule = self._rules[node]
        on_device = node.op in _SPREADING or any(isinstance(x, Value) for x in operands)
        if rule is None or not on_device or self._needed.intersection(node.outputs):
            return on_host(node, *operands)
        made = rule.function(trace, node, *operands)
        results = []
        for tensor, value in zip(
            node.outputs, [made] if isinstance(made, Value) else made, strict=True
        ):
            assert value.dtype == tensor.dtype, f"{node.op} gave {value.dtype}"
            limits.check_allocation(value.shape, value.dtype)
            is_kept = tensor in self._shared and not isinstance(value.term, Scalar)
            storage = trace.storage_for(tensor)
            results.append(trace.stored(value, storage) if is_kept else trace.bounded(value))
        return results
