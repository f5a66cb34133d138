"""Builds one graph: the module's own, or the body of a loop or a branch."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np

from engine.dtypes import DType
from engine.frontends.stablehlo.idioms import IDIOMS
from engine.ir.dims import Shape
from engine.ir.graph import Graph, Node, Tensor, make_input
from engine.ir.op import Attrs
from engine.rewrite.builder import Builder, Environment, with_defaults

BOOL, INT32, INT64, FLOAT32 = map(np.dtype, (bool, np.int32, np.int64, np.float32))
_TESTS = {"Equal", "Greater", "GreaterEqual", "IsFinite", "IsNan", "Less", "LessEqual", "NotEqual"}


class Scope:
    """A region may use the values around it. Each such tensor becomes an input of its graph."""

    def __init__(self, environment: Environment, parent: Self | None = None) -> None:
        self.builder, self.parent = Builder(environment), parent
        self.builder.origin = parent.builder.origin if parent else None
        self.captured: dict[Tensor, Tensor] = {}  # by the parent's tensor
        self._own: set[Tensor] = set()

    def parameter(self, dtype: DType, shape: Shape | None) -> Tensor:
        self._own.add(tensor := make_input("parameter", dtype, shape))
        return tensor

    def owns(self, tensor: Tensor) -> bool:
        return tensor in self._own and not tensor.is_constant

    def local(self, tensor: Tensor) -> Tensor:
        if tensor.is_constant:
            return self.builder.intern(tensor)
        if self.parent is None or tensor in self._own:
            return tensor
        if (outer := self.parent.local(tensor)) not in self.captured:
            self.captured[outer] = self.parameter(outer.dtype, outer.shape)
            self.captured[outer].symbolic_value = outer.symbolic_value
        return self.captured[outer]

    def add(
        self, op: str, inputs: Sequence[Tensor], attrs: Attrs, dtypes: Sequence[DType]
    ) -> Sequence[Tensor]:
        given = list(map(self.local, inputs))
        made = self.builder.add(op, given, with_defaults(op, attrs), dtypes)
        self._own.update(made)
        return made

    def call(self, op: str, *inputs: Any, dtype: DType | None = None, **attrs: Any) -> Tensor:
        """Add an op with one output. A plain number takes the dtype of the tensor beside it."""
        data = inputs[1:] if op == "Select" else inputs
        own = next((item.dtype for item in data if isinstance(item, Tensor)), dtype)
        tensors = [
            item if isinstance(item, Tensor) else self.constant(item, own) for item in inputs
        ]
        result = BOOL if op in _TESTS else own if dtype is None else dtype
        assert result is not None
        (made,) = self.add(op, tensors, attrs, [result])
        if made.is_constant:
            return made
        found = (idiom(made.node, self) for idiom in IDIOMS.get(op, ()))
        return next(filter(None, found), made)

    def adopt(
        self, build: Callable[[list[Tensor], list[Node]], Sequence[Tensor]], inputs: list[Tensor]
    ) -> Sequence[Tensor]:
        """For nodes that another front end adds to the list that it is given."""
        made = build(list(map(self.local, inputs)), self.builder.nodes)
        self._own.update(made)
        return made

    def constant(self, value: Any, dtype: Any = INT32) -> Tensor:
        return self.builder.constant(value, dtype)

    def cast(self, tensor: Tensor, dtype: DType) -> Tensor:
        return (
            tensor if tensor.dtype == dtype else self.call("Cast", tensor, dtype=dtype, DstT=dtype)
        )

    def graph(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> Graph:
        """`outputs` are local already."""
        return Graph(inputs, self.builder.nodes, outputs).pruned()

    def taking(self, outer: Sequence[Tensor]) -> list[Tensor]:
        return [self.captured.get(t) or self.parameter(t.dtype, t.shape) for t in outer]
