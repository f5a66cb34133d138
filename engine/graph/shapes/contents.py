"""The elements of small tensors that are computed from shapes."""

from collections.abc import Callable
from typing import Any

import numpy as np

from engine.dtypes import Array
from engine.graph import dims, families
from engine.graph.dims import Dim, Measure
from engine.graph.ir import Node
from engine.graph.shapes.arrays import gather_axes, slice_index
from engine.graph.shapes.registry import (
    Unknown,
    constant,
    content,
    content_rule,
    integer,
    integers,
    rank,
    shape,
    sizes,
    static_shape,
)

# A rule that can make its output constant also drops the op, so it raises where the op would.


@content_rule("Shape", "ShapeN")
def shapes(node: Node) -> list[Any]:
    return [shape(tensor) for tensor in node.inputs]


@content_rule("Size")
def size(node: Node) -> Dim:
    return dims.product(shape(node.inputs[0]))


@content_rule("Rank")
def rank_of(node: Node) -> Dim:
    return rank(node.inputs[0])


def _source(node: Node, position: int = 0) -> Array:
    """The content of an input that stems from shapes; other data is not worth following."""
    found = node.inputs[position].content
    if found is None:
        raise Unknown
    return found


@content_rule(*families.RESHAPES)
def reshaped(node: Node) -> Array:
    return _source(node)


@content_rule("Cast")
def cast(node: Node) -> Array:
    items = _source(node)
    narrows = node.dtypes[0].itemsize < node.inputs[0].dtype.itemsize
    if node.dtypes[0].kind == "b" or (narrows and dims.may_be_negative(*items.flat)):
        raise Unknown
    return items


@content_rule("StridedSlice")
def strided_slice(node: Node) -> Any:
    return np.array(_source(node)[slice_index(node)], object)


@content_rule("Slice")
def slice_(node: Node) -> Array:
    starts, lengths = integers(node.inputs[1]), static_shape(node.outputs[0])
    if min(starts, default=0) < 0 or not len(starts) == len(lengths) == rank(node.inputs[0]):
        raise Unknown
    return _source(node)[tuple(slice(a, a + n) for a, n in zip(starts, lengths, strict=True))]


@content_rule("Gather", "GatherV2")
def gather(node: Node) -> Any:
    (axis, batch_dims), indices = gather_axes(node), constant(node.inputs[1])
    if batch_dims or (indices < 0).any():
        raise Unknown
    return np.array(np.take(_source(node), indices, axis), object)


@content_rule("Pack")
def pack(node: Node) -> Array:
    return np.stack(list(map(content, node.inputs)), node.attrs["axis"])


@content_rule("ConcatV2")
def concat(node: Node) -> Array:
    return np.concatenate(list(map(content, node.inputs[:-1])), integer(node.inputs[-1]))


@content_rule("Unpack")
def unpack(node: Node) -> list[Any]:
    return list(np.moveaxis(_source(node), node.attrs["axis"], 0))


@content_rule("Split")
def split(node: Node) -> list[Array]:
    return np.split(_source(node, 1), len(node.outputs), integer(node.inputs[0]))


@content_rule("SplitV")
def split_v(node: Node) -> list[Array]:
    items, lengths = _source(node), [static_shape(t)[0] for t in node.outputs]
    if items.ndim != 1 or sum(lengths) != len(items):
        raise Unknown
    return np.split(items, np.cumsum(lengths[:-1]))


@content_rule("BroadcastArgs")
def broadcast_arguments(node: Node) -> Any:
    left, right = map(sizes, node.inputs)
    for pair in zip(left[::-1], right[::-1], strict=False):
        if 1 not in pair and pair[0] != pair[1]:
            raise Unknown
    if dims.may_be_negative(*left, *right):
        raise Unknown
    return dims.broadcast(left, right)


@content_rule("SelectV2")
def select(node: Node) -> Any:
    chosen = node.inputs[1 if constant(node.inputs[0]).item() else 2]
    if chosen.content is None:
        raise Unknown
    return np.broadcast_to(chosen.content, static_shape(node.outputs[0]))


@content_rule("Transpose")
def transpose(node: Node) -> Array:
    return _source(node).transpose(integers(node.inputs[1]))


@content_rule("Prod", "Sum", "All")
def reduce_vector(node: Node) -> Dim:
    if _source(node).ndim != 1 or integers(node.inputs[1]) not in ([0], [-1]):
        raise Unknown
    return (dims.total if node.op == "Sum" else dims.product)(sizes(node.inputs[0]))


def _remainder(left: Dim, right: Dim) -> Dim:
    if isinstance(right, int) and dims.exact_quotient(left, right) is not None:
        return 0
    return dims.derived("%", left, right, signed=dims.may_be_negative(right))


def _extreme(name: str) -> Callable[[Dim, Dim], Dim]:
    def pick(left: Dim, right: Dim) -> Dim:
        signed = dims.may_be_negative(left, right)
        if left == right or (name == "max" and 0 in (left, right) and not signed):
            return right if left == 0 else left
        return dims.derived(name, left, right, signed=signed)

    return pick


def _comparison(name: str, if_equal: int) -> Callable[[Dim, Dim], Dim]:
    def compare(left: Dim, right: Dim) -> Dim:
        if left != right and Measure.WIDTH in map(dims.measure_of, (left, right)):
            raise Unknown  # row rules follow it as a bound on each row
        smaller, larger = (left, right) if name in ("<=", ">") else (right, left)
        ordered = name not in ("==", "!=") and smaller == 0 and not dims.may_be_negative(larger)
        return if_equal if left == right or ordered else dims.derived(name, left, right)

    return compare


# Each op on two numbers, and on two Dims of which one is a symbol.
_ARITHMETIC: dict[str, tuple[Callable[[int, int], int], Callable[[Dim, Dim], Dim]]] = {
    "Add": (int.__add__, dims.add),
    "AddV2": (int.__add__, dims.add),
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


def is_pinned(node: Node) -> bool:
    """Whether it is `min(n, max(n, x))`, as tf.math.bincount computes a size that is given."""
    bound, raised = node.inputs
    return (
        (node.op, raised.node.op) == ("Minimum", "Maximum")
        and bound in raised.node.inputs
        and bound.shape == raised.shape == ()
        and bound.dtype.kind == "i"
    )


@content_rule(*_ARITHMETIC)
def arithmetic(node: Node) -> Any:
    if is_pinned(node):
        return content(node.inputs[0])
    if all(tensor.content is None for tensor in node.inputs):
        raise Unknown
    on_numbers, on_symbols = _ARITHMETIC[node.op]

    def apply(left: Dim, right: Dim) -> Dim:
        if isinstance(left, int) and isinstance(right, int):
            return int(on_numbers(left, right))
        return on_symbols(left, right)

    return np.array(np.frompyfunc(apply, 2, 1)(*map(content, node.inputs)), object)


@content_rule("Neg")
def negate(node: Node) -> Any:
    return np.array([dims.product([-1, item]) for item in _source(node).flat], object)
