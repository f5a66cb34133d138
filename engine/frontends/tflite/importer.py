"""Turns a subgraph into a Graph of ours, so that the batching proof can follow its rows.

The graph is for analysis. It has the shapes and the integer arithmetic of the model, but its
weights have no values, and a quantised tensor is a float one. An operator without a rule here
becomes an op of which nothing is known, which ends the proof if any row reaches it.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from engine.dtypes import RESOURCE, STRING, DType
from engine.frontends.savedmodel.core_ops import add_in_core_ops, library_op, missing_op
from engine.frontends.tflite.checks import RANDOM_OPS
from engine.frontends.tflite.flex import flex_node, is_flex
from engine.frontends.tflite.model import ABSENT, Damaged, LiteModel, Operator, TensorInfo
from engine.ir import dims
from engine.ir.graph import Graph, Node, Tensor, make_constant, make_input
from engine.ir.op import Effect, Op
from engine.ops.registry import Rules
from engine.ops.schemas import schema_of

FLOAT = np.dtype(np.float32)
Rule = Callable[["Site"], Sequence[Tensor]]
_WEIGHT = Op("Weight", shape=lambda node: node.attrs["shape"])


class Site:
    """One operator, and the ways to add the nodes that stand for it."""

    def __init__(self, scope: "Scope", operator: Operator) -> None:
        self.scope, self.operator = scope, operator
        self.name = scope.subgraph.name_of(operator)
        self.inputs = [scope.tensor(index) for index in operator.inputs if index != ABSENT]
        self.results = [scope.subgraph.tensors[index] for index in operator.outputs]
        self.dtypes = [dtype_of(result) for result in self.results]

    def option(self, name: str) -> Any:
        return self.operator.options.get(name) or 0

    def add(
        self, op: str, inputs: Sequence[Tensor], dtypes: Sequence[DType] = (), **attrs: Any
    ) -> Sequence[Tensor]:
        """An op of TensorFlow's."""
        schema = schema_of(op)
        assert schema
        definition, attrs = library_op(op) or missing_op(op, False), {**schema.defaults, **attrs}
        node = Node(definition, self.name, inputs, attrs, dtypes or self.dtypes, source=op)
        counts = [sum(arg.count(attrs) for arg in args) for args in (schema.inputs, schema.outputs)]
        if counts != [len(node.inputs), len(node.outputs)]:
            raise Damaged(f"{node.place} has the wrong number of inputs or outputs")
        return add_in_core_ops(node, self.scope.nodes)

    def add_like(
        self, rules: Rules, inputs: Sequence[Tensor], effect: Effect = Effect.NONE
    ) -> Sequence[Tensor]:
        """An op that has rules but no kernel, so that nothing takes its values for known."""
        if rules.shape and not (inputs and len(self.dtypes) == 1):
            raise Damaged(f"{self.operator.op} has the wrong number of inputs or outputs")
        definition = Op(self.operator.op, None, effect, rules.shape, rows=rules.rows)
        attrs = {"position": self.operator.position}  # so that no two are merged
        self.scope.nodes.append(node := Node(definition, self.name, inputs, attrs, self.dtypes))
        return node.outputs


def dtype_of(tensor: TensorInfo) -> DType:
    if tensor.type in ("RESOURCE", "VARIANT"):
        return RESOURCE
    return FLOAT if tensor.is_quantised or tensor.dtype is None else tensor.dtype


class Scope:
    """A subgraph, as far as it has been imported."""

    def __init__(
        self, model: LiteModel, number: int, rules: dict[str, Rule], is_run: bool = False
    ) -> None:
        """A graph that `is_run` has the values of all its constants."""
        self.model, self.subgraph = model, model.subgraphs[number]
        self.nodes: list[Node] = []
        self.values: dict[int, Tensor] = {}
        self._rules, self._is_run = rules, is_run

    def feed(self, name: str, index: int) -> Tensor:
        info = self.subgraph.tensors[index]
        self.values[index] = make_input(name, dtype_of(info), dims.from_declared(info.declared))
        return self.values[index]

    def tensor(self, index: int) -> Tensor:
        if index not in self.values:
            info = self.subgraph.tensors[index]
            dtype = dtype_of(info)
            is_needed = self._is_run or dtype.kind in "biu" or dtype == STRING
            if info.is_constant and is_needed and not info.is_sparse:
                self.values[index] = make_constant(info.name, info.value(), dtype)
            else:
                self.values[index] = self.weight(info)
        return self.values[index]

    def weight(self, info: TensorInfo) -> Tensor:
        """A tensor that is the same for every call."""
        attrs = {"shape": dims.from_declared(info.declared)}
        self.nodes.append(Node(_WEIGHT, info.name, (), attrs, [dtype_of(info)]))
        return self.nodes[-1].outputs[0]

    def add(self, operator: Operator) -> None:
        site = Site(self, operator)
        if is_flex(operator):
            outputs = add_in_core_ops(flex_node(self.subgraph, operator, site.inputs), self.nodes)
        elif operator.op in self._rules and not operator.is_custom:
            outputs = self._rules[operator.op](site)
        else:
            is_random = any(each.op in RANDOM_OPS for each in self._within(operator))
            outputs = site.add_like(
                Rules(), site.inputs, Effect.RANDOM if is_random else Effect.NONE
            )
        self.values.update(zip(operator.outputs, outputs, strict=True))

    def _within(self, operator: Operator) -> list[Operator]:
        called = [each for callee in operator.calls for _, each in self.model.reached(callee)]
        return [operator, *called]

    def graph(self, inputs: Sequence[Tensor], outputs: Sequence[int]) -> Graph:
        results = list(map(self.tensor, outputs))
        return Graph(inputs, self.nodes, results).pruned()

    def callee(self, number: int) -> Graph:
        inner = Scope(self.model, number, self._rules)
        inputs = [inner.feed(inner.subgraph.tensors[i].name, i) for i in inner.subgraph.inputs]
        for operator in inner.subgraph.operators:
            inner.add(operator)
        return inner.graph(inputs, inner.subgraph.outputs)
