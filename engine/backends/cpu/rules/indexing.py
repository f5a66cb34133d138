"""Slices and gathers. ONNX wraps negative indices and clamps bounds; TensorFlow refuses them."""

import numpy as np

from engine.backends.cpu.lowering import INT64, Lowering, lowers
from engine.backends.cpu.onnx_graph import Value
from engine.backends.cpu.rules.arrays import size_vector
from engine.ir import dims
from engine.ir.decline import Decline
from engine.ir.facts import axis_index, integers, known, rank, shape, sizes
from engine.ir.graph import Node, Tensor
from engine.ops.rules.views import gather_axes, slice_index, takes_whole_axis

_FAR = 1 << 62


@lowers("StridedSlice")
def strided_slice(g: Lowering, node: Node) -> Value:
    x, begin, end, _ = node.inputs

    def bound(item: dims.Dim | None, default: int, vector: Tensor) -> Value:
        if item is None or isinstance(item, int):
            return g.ints([default if item is None else item])
        position = sizes(vector).index(item)
        return g.slice(g.cast(vector, INT64), 0, position, position + 1)

    index = slice_index(node)
    cuts, picks = [], []
    for axis, item in enumerate(item for item in index if item is not None):
        if not isinstance(item, slice):
            picks.append(
                (axis, g.reshape(bound(item, 0, begin), []) if dims.symbols(item) else g.ints(item))
            )
        elif not takes_whole_axis(item, shape(x)[axis]):
            step = 1 if item.step is None else item.step
            start = bound(item.start, 0 if step > 0 else _FAR, begin)
            cuts.append((start, bound(item.stop, _FAR if step > 0 else -_FAR, end), [axis], [step]))
    result = g.value(x)
    if cuts:
        result = g.op("Slice", result, *(g.join(*column) for column in zip(*cuts, strict=True)))
    for axis, position in reversed(picks):
        result = g.op("Gather", result, position, axis=axis)
    kept = [item for item in index if item is None or isinstance(item, slice)]
    return g.along("Unsqueeze", result, [axis for axis, item in enumerate(kept) if item is None])


@lowers("Slice")
def slice_(g: Lowering, node: Node) -> Value:
    x = node.inputs[0]
    if not rank(x):
        raise Decline
    begin, size = (size_vector(g, vector, rank(x)) for vector in node.inputs[1:])
    whole = g.shape_of(x)
    end = g.where(g.test("Equal", size, g.ints(-1)), whole, g.op("Add", begin, size))
    room = g.op("Min", begin, g.op("Sub", end, begin), g.op("Sub", whole, end))
    return g.op("Slice", x, begin, g.stop_if(g.test("Less", room, g.ints(0)), end))


@lowers("Reverse")
def reverse(g: Lowering, node: Node) -> Value:
    x, given = node.inputs
    axes = [axis_index(axis, rank(x)) for axis in integers(given)]
    if not axes or len(set(axes)) < len(axes) or rank(given) != 1:
        raise Decline
    return g.reverse(x, axes)


@lowers("Roll")
def roll(g: Lowering, node: Node) -> Value:
    x, shifts, axes = node.inputs
    if shape(shifts) != shape(axes) or rank(axes) > 1 or not rank(x):
        raise Decline
    result = g.value(x)
    for shift, given in zip(integers(shifts), integers(axes), strict=True):
        axis = axis_index(given, rank(x))
        size = g.reshape(g.shape_of(x, axis, axis + 1), [])
        places = g.op("Sub", g.op("Range", g.ints(0), size, g.ints(1)), g.ints(shift))
        wrapped = g.op("Mod", places, g.op("Max", size, g.ints(1)))
        result = g.op("Gather", result, wrapped, axis=axis)
    return result


def _checked(g: Lowering, indices: Tensor) -> Value:
    """Negative indices become ones that are too large, on which the run fails."""
    value = g.value(indices) if indices.dtype.itemsize >= 4 else g.cast(indices, INT64)
    if indices.is_constant:
        g.require_not_negative(value)
        return value
    too_large = g.like(np.iinfo(value.dtype).max, value)
    return g.where(g.test("Less", value, g.like(0, value)), too_large, value)


@lowers("Gather")
def gather(g: Lowering, node: Node) -> Value:
    (table, indices), (axis, batch_dims) = node.inputs[:2], gather_axes(node)
    if not rank(table) or any(map(rank, node.inputs[2:])):
        raise Decline
    if not batch_dims:
        return g.op("Gather", g.raw(table), _checked(g, indices), axis=axis)
    if axis != batch_dims or batch_dims > rank(indices):
        raise Decline
    g.require_same_sizes(table, indices, batch_dims)
    paths = g.along("Unsqueeze", g.cast(_checked(g, indices), INT64), [-1])
    return g.op("GatherND", g.raw(table), paths, batch_dims=batch_dims)


@lowers("GatherNd")
def gather_nd(g: Lowering, node: Node) -> Value:
    table, indices = node.inputs
    if not 0 < known(shape(indices)[-1]) <= rank(table):
        raise Decline
    if node.attrs["bad_indices_policy"] == "IGNORE":
        raise Decline
    return g.op("GatherND", g.raw(table), g.cast(_checked(g, indices), INT64))
