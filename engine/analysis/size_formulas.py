"""Works out every size inside a graph from its inputs, before the graph runs."""

import math
import operator
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from engine.analysis.shapes import infer
from engine.ir import dims
from engine.ir.dims import Dim, Size, Symbol
from engine.ir.graph import Graph, Node, Tensor, make_input

# What the names that shape rules give to `dims.derived` mean.
_FUNCTIONS: dict[Hashable, Callable[..., int]] = {
    "size": int,
    "/": operator.floordiv,
    "//": operator.floordiv,
    "%": operator.mod,
    "max": max,
    "min": min,
    "broadcast": max,
    "last batch": lambda steps, first, *batches: max(batches) if steps else first,
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "range": lambda start, limit, delta: -((start - limit) // delta),
    "slice": lambda whole, begin, size: whole - begin if size == -1 else size,
}


class Source(NamedTuple):
    """A number that a call gives: a size of an input, or an element of a small integer one."""

    position: int
    place: int
    is_element: bool


class SizeFormulas:
    """The graph may be part of a larger one, whose symbols its inputs need not determine. So each
    number that the inputs give becomes a symbol of its own, and shapes are inferred anew."""

    def __init__(self, graph: Graph) -> None:
        self.unsized: list[Node] = []  # the data decide the sizes of their outputs
        self._formulas: dict[Dim, Dim] = {}
        self._given: dict[Symbol, Source | None] = {}
        for position, tensor in enumerate(graph.inputs):
            for axis, size in enumerate(tensor.shape or ()):
                self._give(size, Source(position, axis, False))
        for position, tensor in enumerate(graph.inputs):
            for place, item in enumerate(_elements(tensor)):
                self._give(item, Source(position, place, True))
        for node in graph.nodes:
            self._follow(node)

    def _give(self, dim: Dim, source: Source | None) -> None:
        if not self._knows(dim):
            self._formulas[dim] = fresh = dims.unknown(dims.may_be_negative(dim))
            self._given[fresh.symbols[0]] = source

    def _knows(self, dim: Dim) -> bool:
        return isinstance(dim, int) or dim in self._formulas

    def _follow(self, node: Node) -> None:
        if all(self._knows(dim) for t in node.outputs for dim in (*(t.shape or ()), *_elements(t))):
            return
        twin = node.copy(map(self._twin, node.inputs))
        infer(twin)
        for old, new in zip(node.outputs, twin.outputs, strict=True):
            for dim, formula in (
                *zip(old.shape or (), new.shape or (), strict=False),
                *zip(_elements(old), _elements(new), strict=False),
            ):
                if not self._knows(dim) and self._is_computable(formula):
                    self._formulas[dim] = formula
        if left := [d for t in node.outputs for d in t.shape or () if not self._knows(d)]:
            self.unsized.append(node)
            for dim in left:  # so that the nodes after it are not blamed too
                self._give(dim, None)

    def _twin(self, tensor: Tensor) -> Tensor:
        if tensor.is_constant:
            return tensor
        twin = make_input("", tensor.dtype, tensor.shape and tuple(map(self._local, tensor.shape)))
        if tensor.symbolic_value is not None:
            items = list(map(self._local, _elements(tensor)))
            twin.symbolic_value = np.array(items, object).reshape(tensor.symbolic_value.shape)
        return twin

    def _local(self, dim: Dim) -> Dim:
        return self._formulas.get(dim, dim)

    def _is_computable(self, formula: Dim) -> bool:
        return dims.roots(formula) <= self._given.keys() and all(
            (not symbol.formula or _function(symbol.formula[0]))
            and all(map(self._is_computable, _operands(symbol)))
            for symbol in dims.symbols(formula)
        )

    def evaluator(self, wanted: Iterable[Dim]) -> "Evaluator":
        """For sizes of the graph's tensors. There must be no `unsized` nodes."""
        formulas = {dim: self._formulas[dim] for dim in wanted if isinstance(dim, Size)}
        needed = frozenset().union(*map(dims.roots, formulas.values()))
        return Evaluator(formulas, {s: at for s, at in self._given.items() if at and s in needed})


class Evaluator:
    def __init__(self, formulas: dict[Size, Dim], sources: dict[Symbol, Source]) -> None:
        self._formulas, self._symbols = formulas, list(sources)
        self.sources = list(sources.values())

    def __call__(self, numbers: Sequence[int]) -> dict[Dim, int]:
        """Takes a number for each of `sources`. May raise ZeroDivisionError."""
        values = dict(zip(self._symbols, numbers, strict=True))

        def of_symbol(symbol: Symbol) -> int:
            if symbol not in values:
                operands = list(map(of_dim, _operands(symbol)))
                function = symbol.formula and _function(symbol.formula[0])
                values[symbol] = function(*operands) if function else sum(operands)
            return values[symbol]

        def of_dim(dim: Dim) -> int:
            if isinstance(dim, int):
                return dim
            return math.prod(map(of_symbol, dim.symbols), start=dim.factor)

        return {dim: of_dim(formula) for dim, formula in self._formulas.items()}


def _elements(tensor: Tensor) -> list[Dim]:
    return [] if tensor.symbolic_value is None else tensor.symbolic_value.ravel().tolist()


def _operands(symbol: Symbol) -> tuple[Dim, ...]:
    return symbol.formula[1] if symbol.formula else symbol.terms


def _function(name: Hashable) -> Callable[..., int] | None:
    if isinstance(name, tuple) and name[0] == "[::]":
        return partial(_slice_length, *name[1:])
    return _FUNCTIONS.get(name)


def _slice_length(no_start: bool, no_stop: bool, step: int | None, size: int, *bounds: int) -> int:
    return len(
        range(size)[None if no_start else bounds[0] : None if no_stop else bounds[-1] : step]
    )
