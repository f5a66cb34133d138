"""Arithmetic on the elements of small tensors that are computed from shapes.

A rule that can make its output constant also drops the op, so it declines where the op would fail.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from engine.dtypes import Array
from engine.ir import dims
from engine.ir.decline import Decline, require
from engine.ir.dims import Dim, Measure
from engine.ir.facts import one_size, symbolic_value
from engine.ir.graph import Node
from engine.ops.rules.views import is_pinned


def symbolic_source(node: Node, position: int = 0) -> Array:
    """The content of an input that stems from shapes; other data is not worth following."""
    found = node.inputs[position].symbolic_value
    if found is None:
        raise Decline
    return found


def _remainder(left: Dim, right: Dim) -> Dim:
    if isinstance(right, int) and dims.exact_quotient(left, right) is not None:
        return 0
    return dims.derived("%", left, right, signed=dims.may_be_negative(right))


def _extreme(name: str) -> Callable[[Dim, Dim], Dim]:
    def pick(left: Dim, right: Dim) -> Dim:
        signed = dims.may_be_negative(left, right)
        if left == right or (name == "max" and 0 in (left, right) and not signed):
            return right if left == 0 else left
        if name == "max":
            signed = dims.may_be_negative(left) and dims.may_be_negative(right)
        return dims.derived(name, left, right, signed=signed)

    return pick


def _comparison(name: str, if_equal: int) -> Callable[[Dim, Dim], Dim]:
    def compare(left: Dim, right: Dim) -> Dim:
        if left != right and Measure.WIDTH in map(dims.measure_of, (left, right)):
            raise Decline  # row rules follow it as a bound on each row
        smaller, larger = (left, right) if name in ("<=", ">") else (right, left)
        ordered = name not in ("==", "!=") and smaller == 0 and not dims.may_be_negative(larger)
        return if_equal if left == right or ordered else dims.derived(name, left, right)

    return compare


# Each op on two numbers, and on two Dims of which one is a symbol.
_ARITHMETIC: dict[str, tuple[Callable[[int, int], int], Callable[[Dim, Dim], Dim]]] = {
    "Add": (int.__add__, dims.add),
    "Sub": (int.__sub__, dims.subtract),
    "Mul": (int.__mul__, lambda left, right: dims.product([left, right])),
    "FloorDiv": (int.__floordiv__, dims.floor_divide),
    "FloorMod": (int.__mod__, _remainder),
    "Maximum": (max, _extreme("max")),
    "Minimum": (min, _extreme("min")),
    "Equal": (int.__eq__, _comparison("==", 1)),
    "NotEqual": (int.__ne__, _comparison("!=", 0)),
    "LessEqual": (int.__le__, _comparison("<=", 1)),
    "GreaterEqual": (int.__ge__, _comparison(">=", 1)),
    "Less": (int.__lt__, _comparison("<", 0)),
    "Greater": (int.__gt__, _comparison(">", 0)),
}


def arithmetic_value(node: Node) -> Any:
    if is_pinned(node):
        return symbolic_value(node.inputs[0])
    if all(tensor.symbolic_value is None for tensor in node.inputs):
        raise Decline
    on_numbers, on_symbols = _ARITHMETIC[node.op]

    def apply(left: Dim, right: Dim) -> Dim:
        if isinstance(left, int) and isinstance(right, int):
            require(right or node.op not in ("FloorDiv", "FloorMod"))
            return int(on_numbers(left, right))
        return on_symbols(left, right)

    return np.array(np.frompyfunc(apply, 2, 1)(*map(symbolic_value, node.inputs)), object)


def either_value(node: Node) -> int:
    """RaggedTensor checks so that two sizes can be broadcast."""
    require(all(tensor.shape == () for tensor in node.inputs))
    require(any(tensor.is_constant and tensor.value for tensor in node.inputs))
    return 1


def chosen_size_value(node: Node) -> Dim:
    """And so it picks the size that they are broadcast to."""
    require(all(tensor.shape == () for tensor in node.inputs))
    require(any(tensor.symbolic_value is not None for tensor in node.inputs[1:]))
    condition, then, otherwise = map(one_size, node.inputs)
    if isinstance(condition, int):
        return then if condition else otherwise
    equal = (dims.derived("==", then, otherwise), dims.derived("==", otherwise, then))
    require(then == otherwise or condition in equal)
    return otherwise
