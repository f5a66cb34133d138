"""Sizes, which JAX computes in the module. Here they are formulas until one is needed."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial, reduce
from typing import Any, Self

import numpy as np

from engine.dtypes import Array, DType, is_opaque
from engine.frontends.stablehlo.scope import INT32, Scope
from engine.ir import dims
from engine.ir.dims import Dim, Size
from engine.ir.graph import Tensor
from engine.ir.op import Attrs
from engine.rewrite.builder import Environment

_FORMULAS: dict[Any, str] = {
    "//": "FloorDiv",
    "/": "FloorDiv",
    "%": "FloorMod",
    "max": "Maximum",
    "min": "Minimum",
    "broadcast": "Maximum",
    "size": "Maximum",  # of one operand, which is thus the result
}


class SizedScope(Scope):
    def __init__(self, environment: Environment, parent: Self | None = None) -> None:
        super().__init__(environment, parent)
        # Formulas that are never negative here: shape assertions and a loop's bounds tell them.
        self.margins: list[Dim] = list(parent.margins) if parent else []
        self._sources: dict[Dim, tuple[Tensor, int, bool]] = {}  # an axis, or else an element
        self._made: dict[Dim, Tensor] = {}
        self._known: set[Dim] = set()

    def add(
        self, op: str, inputs: Sequence[Tensor], attrs: Attrs, dtypes: Sequence[DType]
    ) -> Sequence[Tensor]:
        given = list(map(self.local, inputs))
        made = super().add(op, given, attrs, dtypes)
        for tensor in (*given, *made):
            self.learn(tensor)
        return made

    def learn(self, tensor: Tensor) -> None:
        if tensor.is_constant or is_opaque(tensor.dtype):
            return
        items = () if tensor.symbolic_value is None else tensor.symbolic_value.flat
        for found, is_element in ((tensor.shape or (), False), (items, True)):
            for place, dim in enumerate(found):
                if isinstance(dim, Size):
                    self._sources.setdefault(dim, (tensor, place, is_element))

    def _source(self, dim: Dim) -> tuple[Tensor, int, bool] | None:
        return (self.parent and self.parent._source(dim)) or self._sources.get(dim)

    def _is_known(self, dim: Dim) -> bool:
        if isinstance(dim, Size) and dim not in self._known:
            if not (self._source(dim) or self._formula(dim)):
                return False
            self._known.add(dim)
        return True

    def _formula(self, dim: Size) -> tuple[str, Sequence[Dim]] | None:
        op: str | None
        operands: Sequence[Dim]
        if dim.factor != 1 or len(dim.symbols) > 1:
            factors = [dim.factor] * (dim.factor != 1)
            op, operands = "Mul", [*(Size(1, (symbol,)) for symbol in dim.symbols), *factors]
        elif formula := dim.symbols[0].formula:
            op, operands = _FORMULAS.get(formula[0]), formula[1]
        else:
            op, operands = "Add", dim.symbols[0].terms
        return (op, operands) if op and operands and all(map(self._is_known, operands)) else None

    def size(self, dim: Dim) -> Tensor:
        """From its formula if it has one: measuring a layer's output would keep it from fusing."""
        if isinstance(dim, int):
            return self.constant(dim)
        if dim not in self._made:
            if formula := self._formula(dim):
                made = reduce(partial(self.call, formula[0]), map(self.size, formula[1]))
            else:
                made = self._measured(dim)
            self._made[dim] = made
        return self._made[dim]

    def _measured(self, dim: Dim) -> Tensor:
        if (source := self._source(dim)) is None:
            raise ValueError("a size does not follow from the inputs")
        tensor, place, is_element = source
        if not is_element:
            tensor = self.call("Shape", tensor, dtype=INT32, out_type=INT32)
        elif tensor.rank == 0:
            return self.cast(self.local(tensor), INT32)
        elif tensor.rank != 1:
            tensor = self.call("Reshape", tensor, self.constant([-1]))
        return self.cast(self.call("Gather", tensor, self.constant(place), self.constant(0)), INT32)

    def vector(self, sizes: Sequence[Dim]) -> Tensor:
        if all(isinstance(size, int) for size in sizes):
            return self.constant(sizes)
        return self.call("Pack", *map(self.size, sizes), N=len(sizes))

    def extents(self, sizes: Sequence[Dim]) -> Tensor:
        """A shape. A size such as `n - 1` must not seem able to be -1, which ops read otherwise."""
        signed = [dim for dim in sizes if isinstance(dim, Size) and dims.may_be_negative(dim)]
        safe = {dim: dims.derived("max", dim, 0) for dim in signed}
        return self.vector([safe.get(dim, dim) if isinstance(dim, Size) else dim for dim in sizes])

    def of_sizes(self, items: Array, dtype: DType = INT32) -> Tensor:
        """A small tensor of these Dims."""
        if all(isinstance(item, int) for item in items.flat):
            return self.constant(items.astype(np.int64), dtype)
        made = self.vector(items.ravel().tolist()) if items.ndim else self.size(items.item())
        if items.ndim > 1:
            made = self.call("Reshape", made, self.constant(items.shape))
        return self.cast(made, dtype)

    def at_least(self, dim: Dim, least: Dim) -> bool:
        """False if that is not certain."""
        room = dims.subtract(dim, least)
        return any(dims.at_least(room, margin) for margin in (0, *self.margins))

    def larger(self, left: Dim, right: Dim) -> Dim:
        if self.at_least(left, right) or self.at_least(right, left):
            return left if self.at_least(left, right) else right
        signed = dims.may_be_negative(left) and dims.may_be_negative(right)
        return dims.derived("max", left, right, signed=signed)

    def smaller(self, left: Dim, right: Dim) -> Dim:
        if self.at_least(left, right) or self.at_least(right, left):
            return right if self.at_least(left, right) else left
        return dims.derived("min", left, right, signed=dims.may_be_negative(left, right))
