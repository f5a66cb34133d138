"""Turns a region into a program, for given input shapes.

Shape arithmetic runs here, once, on the reference kernels. The program holds only its results, so
it never waits for the device in mid-region. Each trace is recorded on a tape, and replayed for the
other sizes that it fits.
"""

import importlib
import pkgutil
import time
from collections import defaultdict, deque
from collections.abc import Collection, Hashable, Sequence
from contextlib import suppress
from typing import Any

from engine.backends.cuda import rules
from engine.backends.cuda.bags import SUM_BAGS
from engine.backends.cuda.errors import LibraryError
from engine.backends.cuda.fusion import COMPOSITES, fused
from engine.backends.cuda.kernels import C_TYPES
from engine.backends.cuda.narrowing import narrow_tensors
from engine.backends.cuda.parts import Input, joined
from engine.backends.cuda.program import Checks, Program
from engine.backends.cuda.stream import Stream
from engine.backends.cuda.tape import GuardFailed, Replay, Symbol, Tape, current, derived, pinned
from engine.backends.cuda.trace import RULES, Operand, Rule, Trace, check_size, flattened
from engine.backends.cuda.values import Buffer, Scalar, Value
from engine.errors import NUMPY_REFUSALS, InvalidInput
from engine.ir.decline import Decline
from engine.ir.graph import INPUT, Graph, Node, Tensor
from engine.ir.op import Effect

for _module in pkgutil.iter_modules(rules.__path__):
    importlib.import_module(f"{rules.__name__}.{_module.name}")

SHAPE_READERS = frozenset({"OnesLike", "Rank", "Shape", "Size", "ZerosLike"})
# Their results may be large, and are free on the device.
_SPREADING = frozenset({"BroadcastTo", "Fill", "OnesLike", "Tile", "ZerosLike"}) | COMPOSITES
_NODES_PER_TURN = 4  # about a millisecond of tracing
_KEPT_TRACES = 32
_Known = Operand | Symbol  # a symbol is for an array that varies with the sizes
# A replay leaves bad sizes and missing plans to a new trace, which knows what to make of them.
_MISFITS = (GuardFailed, Decline, InvalidInput, LibraryError, *NUMPY_REFUSALS)


def lowered_ops() -> Collection[str]:
    return RULES.keys() - COMPOSITES - {SUM_BAGS.name} | SHAPE_READERS | {"EmbeddingBag"}


def rule_for(node: Node) -> Rule | None:
    rule = RULES.get(node.op)
    if rule is None:
        return None
    steering = steering_positions(node, rule)
    data = next(t for position, t in enumerate(node.inputs) if position not in steering)
    return rule if data.dtype.kind in rule.kinds and rule.accepts(node) else None


def steering_positions(node: Node, rule: Rule) -> list[int]:
    count = len(node.inputs)
    return [position % count for position in rule.steering if position < count]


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
        self._traces: dict[int, deque[tuple[Replay, Checks]]] = {}  # by GPU too

    def _are_elementwise(self, nodes: set[Node | None]) -> bool:
        return all(node and (rule := self._rules[node]) and rule.elementwise for node in nodes)

    def forget_weights(self) -> None:
        self._weights, self._traces = {}, {}

    def program(self, stream: Stream, arrays: Sequence[Input]) -> Program:
        return self.replayed(stream, arrays, may_wait=True) or self.trace(stream, arrays)

    def has_checked_trace(self, gpu: int) -> bool:
        return any(checks.vouch for _, checks in tuple(self._traces.get(gpu, ())))

    def replayed(self, stream: Stream, arrays: Sequence[Input], may_wait: bool) -> Program | None:
        """Unless it `may_wait`: only from a trace that has passed a check, and with no planning."""
        given = [x for each in self._tape_inputs(arrays) for x in each]
        for replay, checks in tuple(self._traces.get(stream.gpu.index, ())):
            if may_wait or checks.vouch:
                with suppress(*_MISFITS):
                    return replay(stream, may_wait, *given)
        return None

    def _tape_inputs(self, arrays: Sequence[Input]) -> list[tuple[Any, ...]]:
        """Each input's rank, and its sizes or, if it steers, itself."""
        return [
            (len(x.shape), joined(x).copy()) if i in self.steering else (len(x.shape), *x.shape)
            for i, x in enumerate(arrays)
        ]

    def trace(self, stream: Stream, arrays: Sequence[Input]) -> Program:
        nodes, gpu, checks = self._region.nodes, stream.gpu.index, Checks()
        constants = [t.value for node in nodes for t in node.inputs if t.is_constant]
        weights = self._weights.setdefault(gpu, {id(c): {} for c in constants})
        with Tape().recording() as tape:
            any_stream, may_wait = tape.input(stream), tape.input(True)
            trace = Trace(any_stream, may_wait, self._precision, weights, self._narrow)
            given = [tuple(map(tape.input, each)) for each in self._tape_inputs(arrays)]
            inputs, outputs = self._walk(trace, given)
            parts = inputs, trace.flag, trace.launches, outputs, trace.uploads
            made = derived(_program, *parts, checks)
            replay, program = tape.replay(made), current(made)
        program.provisional = trace.provisional
        if replay.is_general and not trace.provisional:
            self._traces.setdefault(gpu, deque(maxlen=_KEPT_TRACES)).appendleft((replay, checks))
        return program

    def _walk(self, trace: Trace, given: Sequence[tuple[Any, ...]]) -> tuple[list[Any], list[Any]]:
        known: dict[Tensor, _Known] = {}
        inputs = []
        for position, (tensor, (rank, *rest)) in enumerate(
            zip(self._region.inputs, given, strict=True)
        ):
            pinned(rank)
            if tensor in self._needed:
                known[tensor] = rest[0]
                continue
            shape = trace.shape_as(tensor, tuple(pinned(n) if current(n) == 1 else n for n in rest))
            known[tensor] = value = trace.empty(shape, tensor.dtype)
            if self._readers[tensor]:
                inputs.append((position, value))
        for count, node in enumerate(self._region.nodes):
            if count % _NODES_PER_TURN == 0:
                time.sleep(0)  # hands the GIL to whichever thread serves a request
            operands = [t.value if t.is_constant else known[t] for t in node.inputs]
            known.update(zip(node.outputs, self._apply(trace, node, operands), strict=True))
        taken = {value.buffer for _, value in inputs}

        def delivered(result: _Known) -> _Known:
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

        return inputs, [delivered(known[tensor]) for tensor in self._region.outputs]

    def _apply(self, trace: Trace, node: Node, operands: list[_Known]) -> Sequence[_Known]:
        rule = self._rules[node]
        on_device = node.op in _SPREADING or any(isinstance(x, Value) for x in operands)
        if rule is None or not on_device or self._needed.intersection(node.outputs):
            return trace.on_host(node, *operands)
        steering = steering_positions(node, rule)
        for position, (tensor, x) in enumerate(zip(node.inputs, operands, strict=True)):
            if isinstance(x, Symbol) and position not in steering:
                if tensor not in trace.shared:
                    trace.shared[tensor] = trace.varying(x, tensor)
                operands[position] = trace.shared[tensor]
            elif not rule.takes_symbols:
                operands[position] = pinned(x)
        made = rule.function(trace, node, *operands)
        results = []
        for tensor, value in zip(
            node.outputs, [made] if isinstance(made, Value) else made, strict=True
        ):
            assert value.dtype == tensor.dtype, f"{node.op} gave {value.dtype}"
            value = Value(trace.shape_as(tensor, value.shape), value.term)
            derived(check_size, value.shape, value.dtype)
            is_kept = tensor in self._shared and not isinstance(value.term, Scalar)
            storage = trace.storage_for(tensor)
            results.append(trace.stored(value, storage) if is_kept else trace.bounded(value))
        return results


def _program(
    inputs: Sequence[tuple[int, Value]],
    flag: Buffer,
    launches: Sequence[Any],
    outputs: Sequence[Operand],
    uploads: Sequence[Buffer],
    checks: Checks,
) -> Program:
    return Program(dict(inputs), flag, flattened(launches), outputs, uploads, checks)
