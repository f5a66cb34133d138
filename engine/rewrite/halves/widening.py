"""Computes in float32 what a graph has in bfloat16 or float16.

TensorFlow's CPU kernels do that too, and round after each op. So does this, as long as a value
could be repeated to the last digit: positions, say, which bfloat16 cannot count past 256. Once a
value has been through a sum, its last digits are noise, and rounding it would only keep layers from
fusing. Then the rounding is owed, until an output or an op such as a comparison would show it.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from engine.dtypes import VARIANT, DType, is_float
from engine.ir.graph import Graph, Node, Tensor, make_constant, make_input
from engine.ops.lists.values import TensorList
from engine.rewrite.builder import Builder, Environment
from engine.rewrite.halves import kinds
from engine.rewrite.halves.constants import deepened, sums_before_softmax, unrounded

FLOAT32 = np.dtype(np.float32)
_LARGE_TABLE_BYTES = 1 << 20


def has_halves(graph: Graph, halves: Collection[DType]) -> bool:
    return any(
        (node.op == "RoundTo" and node.attrs["narrow"] in halves)
        or any(tensor.dtype in halves for tensor in (*node.inputs, *node.outputs))
        for node in graph.walk()
    )


def widen(graph: Graph, halves: Collection[DType], environment: Environment) -> Graph:
    """Its inputs and outputs keep their dtypes."""
    widener = _Widener(graph, halves, environment, _has_plain_lists(graph))
    widener.add_nodes()
    return widener.finished(graph.inputs, [widener.original(tensor) for tensor in graph.outputs])


def _has_plain_lists(graph: Graph) -> bool:
    """Whether every variant is a list that only list ops read, so that all can hold float32."""
    tensors = [*graph.inputs, *graph.outputs]
    for node in graph.walk():
        is_known = kinds.is_list_op(node) or node.op in kinds.CONTROL_FLOW
        if node.subgraphs() and not is_known:
            return False
        used = [*node.inputs, *node.outputs, *(t for g in node.subgraphs() for t in g.outputs)]
        tensors += [t for t in used if not is_known or (t.is_constant and not _is_list(t))]
    return all(tensor.dtype != VARIANT for tensor in tensors)


def _is_list(constant: Tensor) -> bool:
    is_scalar = constant.dtype == VARIANT and getattr(constant.value, "shape", None) == ()
    return is_scalar and isinstance(constant.value.item(), TensorList)


class _Widener:
    """Its methods take the old graph's tensors, and give the new one's."""

    def __init__(
        self, graph: Graph, halves: Collection[DType], environment: Environment, has_lists: bool
    ) -> None:
        self._graph, self._halves, self._has_lists = graph, halves, has_lists
        self._builder, self._uses = Builder(environment), graph.uses()
        self._held = {tensor: tensor for tensor in graph.inputs}  # as float32, or as it was
        self._noisy: set[Tensor] = set()
        self._owed: dict[Tensor, DType] = {}
        self._mask_sums = sums_before_softmax(graph)
        # A conversion there and straight back can be meant only to round.
        self._cast_back = {
            node.inputs[0]
            for node in graph.nodes
            if node.source == "Cast" and self._uses[node.inputs[0]] == 1
        }
        # A recurrent layer fuses with the look-up before it.
        self._keeps_tables = not any(node.op == "For" for node in graph.nodes)

    def finished(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> Graph:
        return Graph(inputs, self._builder.nodes, outputs).pruned()

    def _current(self, tensor: Tensor) -> Tensor:
        if tensor not in self._held:
            self._held[tensor] = self._builder.intern(self._with_wide_items(tensor))
        return self._held[tensor]

    def _with_wide_items(self, constant: Tensor) -> Tensor:
        if not (self._has_lists and _is_list(constant)):
            return constant
        if (held := constant.value.item()).dtype not in self._halves:
            return constant
        items = [None if item is None else item.astype(FLOAT32) for item in held.items()]
        wide = np.array(replace(held, dtype=FLOAT32).holding(items), object)
        return make_constant(constant.node.name, wide, VARIANT)

    def _cast(self, new: Tensor, dtype: DType) -> Tensor:
        if new.dtype == dtype:
            return new
        return self._builder.call("Cast", new, dtype=dtype, DstT=dtype)

    def _wide(self, tensor: Tensor) -> Tensor:
        return self._cast(self._current(tensor), self._widened(tensor.dtype))

    def _exact(self, tensor: Tensor) -> Tensor:
        if tensor not in self._owed:
            return self._wide(tensor)
        return self._builder.call("RoundTo", self._wide(tensor), narrow=self._owed[tensor])

    def original(self, tensor: Tensor) -> Tensor:
        if tensor.dtype in self._halves:
            return self._cast(self._current(tensor), tensor.dtype)
        return self._exact(tensor)

    def _widened(self, item: Any) -> Any:
        """A dtype, or an attribute that may hold some."""
        if type(item) is tuple:
            return tuple(map(self._widened, item))
        return FLOAT32 if isinstance(item, np.dtype) and item in self._halves else item

    def add_nodes(self) -> None:
        for node in self._graph.nodes:
            self._builder.origin = node
            if node.op in ("Cast", "RoundTo") and self._converts(node):
                continue
            if self._is_large_look_up(node):
                self._keep(node)
            elif kinds.is_move(node):
                self._move(node)
            elif node.op in kinds.CONTROL_FLOW or (self._has_lists and kinds.is_list_op(node)):
                self._pass_on(node)
            elif kinds.is_smooth(node):
                is_noisy = kinds.is_sum(node) or not self._noisy.isdisjoint(node.inputs)
                self._compute(node, self._operands(node), is_noisy)
            elif kinds.is_sensitive(node):
                self._compute(node, list(map(self._exact, node.inputs)), is_noisy=False)
            else:
                self._keep(node)

    def _emit(self, node: Node) -> Sequence[Tensor]:
        self._builder.infer(node)
        return self._builder.emit(node)

    def _keep(self, node: Node) -> None:
        made = self._emit(node.copy(map(self.original, node.inputs)))
        self._held.update(zip(node.outputs, made, strict=True))

    def _add_wide(self, node: Node, inputs: Sequence[Tensor]) -> None:
        attrs = {name: self._widened(v) for name, v in node.map_subgraphs(self._inner).items()}
        made = self._emit(node.copy(inputs, attrs, self._widened(node.dtypes)))
        self._held.update(zip(node.outputs, made, strict=True))

    def _is_large_look_up(self, node: Node) -> bool:
        if node.op != "Gather" or not self._keeps_tables or node.dtypes[0] not in self._halves:
            return False
        table = node.inputs[0]
        if table.is_constant:
            return table.value.nbytes >= _LARGE_TABLE_BYTES
        return table.node.op == "ReadVariableOp"

    def _converts(self, node: Node) -> bool:
        (source,), (result,) = node.inputs, node.outputs
        target = node.attrs["narrow"] if node.op == "RoundTo" else result.dtype
        if node.attrs.get("Truncate"):
            return False
        if target in self._halves:
            if self._widened(source.dtype) == FLOAT32 == self._widened(result.dtype):
                is_same = self._owed.get(source) == target
                self._held[result] = self._wide(source) if is_same else self._exact(source)
            elif source.dtype.kind in "biu":
                self._held[result] = self._cast(self._wide(source), FLOAT32)
            else:
                return False
            if source in self._noisy:
                self._noisy.add(result)
            # A model that reads both a value and its rounding is after their difference.
            if source.dtype.kind != "b":
                is_later = source in self._noisy and self._uses[source] == 1
                self._round(result, target, is_later and result not in self._cast_back)
        elif source.dtype in self._halves and target == FLOAT32:
            self._held[result] = self._wide(source)
            self._inherit(node)
        else:
            self._add_wide(node, [self._exact(source)])
        return True

    def _round(self, tensor: Tensor, dtype: DType, later: bool) -> None:
        if later:
            self._owed[tensor] = dtype
        else:
            self._held[tensor] = self._builder.call("RoundTo", self._held[tensor], narrow=dtype)

    def _inherit(self, node: Node) -> None:
        for result in node.outputs:
            if is_float(result.dtype) or result.dtype == VARIANT:
                if not self._noisy.isdisjoint(node.inputs):
                    self._noisy.add(result)
                owed = [self._owed.get(t) for t in node.inputs if is_float(t.dtype)]
                # Values that were float32 all along must not be rounded with the others.
                if result.dtype in self._halves and any(each is not None for each in owed):
                    self._owed[result] = result.dtype
                elif len(set(owed)) == 1 and owed[0] is not None and result.dtype == FLOAT32:
                    self._owed[result] = owed[0]

    def _move(self, node: Node) -> None:
        self._add_wide(node, list(map(self._wide, node.inputs)))
        self._inherit(node)

    def _pass_on(self, node: Node) -> None:
        """What comes out of a list, a branch or a loop may have gone in unrounded."""
        inputs = list(map(self._wide, node.inputs))
        if node.op == "If":
            inputs[0] = self._exact(node.inputs[0])
        self._add_wide(node, inputs)
        inner = (each for graph in node.subgraphs() for each in graph.walk())
        if not self._noisy.isdisjoint(node.inputs) or any(map(kinds.is_sum, inner)):
            self._noisy.update(t for t in node.outputs if is_float(t.dtype) or t.dtype == VARIANT)
        self._owed.update((t, t.dtype) for t in node.outputs if t.dtype in self._halves)

    def _inner(self, graph: Graph) -> Graph:
        inner = _Widener(graph, self._halves, self._builder.environment, self._has_lists)
        for tensor in graph.inputs:
            if tensor.dtype in self._halves:
                inner._held[tensor] = make_input(tensor.node.name, FLOAT32, tensor.shape)
                inner._owed[tensor] = tensor.dtype
        inner.add_nodes()
        inputs = [inner._held[tensor] for tensor in graph.inputs]
        return inner.finished(inputs, list(map(inner._wide, graph.outputs)))

    def _operands(self, node: Node) -> list[Tensor]:
        if self._noisy.isdisjoint(node.inputs):
            return list(map(self._wide if kinds.is_sum(node) else self._exact, node.inputs))
        operands = list(map(self._wide, node.inputs))
        if node.op in ("Mul", "Div") and operands[0].dtype == FLOAT32:
            return [unrounded(operand, self._builder) for operand in operands]
        if node in self._mask_sums and node.dtypes[0] in self._halves:
            pairs = zip(node.inputs, operands, strict=True)
            return [
                new if old in self._noisy else deepened(new, self._builder) for old, new in pairs
            ]
        return operands

    def _compute(self, node: Node, inputs: Sequence[Tensor], is_noisy: bool) -> None:
        self._add_wide(node, inputs)
        for result in node.outputs:
            if is_noisy and is_float(result.dtype):
                self._noisy.add(result)
            if result.dtype in self._halves:
                self._round(result, result.dtype, later=is_noisy)
