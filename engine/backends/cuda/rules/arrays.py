"""Ops that rearrange, repeat, join and pad. Most only change positions."""

import math
from collections.abc import Sequence
from itertools import accumulate
from operator import getitem
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from engine.backends.cuda.layouts import probe_views
from engine.backends.cuda.rules.elementwise import select
from engine.backends.cuda.tape import derived, pinned
from engine.backends.cuda.trace import Operand, Trace, rule, sizes_from
from engine.backends.cuda.values import (
    BOOL,
    INT32,
    Value,
    coordinates,
    formula,
    loaded,
    positions,
    scalar,
)
from engine.dtypes import Array
from engine.ir.decline import require
from engine.ir.graph import Node
from engine.ops.arguments import lone_value, vector
from engine.ops.core.padding import Margins, read_margins


@rule("Reshape", "ExpandDims", "Squeeze", steering=[1], takes_symbols=True)
def reshape(t: Trace, node: Node, x: Value, *arguments: Array) -> Value:
    (result,), (tensor,) = t.on_host(node, x, *arguments), node.outputs
    return t.reshape(x, t.shape_as(tensor, sizes_from(np.shape, result)), t.storage_for(tensor))


@rule("Transpose", steering=[1])
def transpose(t: Trace, node: Node, x: Value, axes: Array) -> Value:
    (numbered,) = t.kernel(node)(np.empty(range(x.ndim), x.dtype), axes)
    return x.transposed(numbered.shape)


def _views(t: Trace, node: Node, x: Value, before: Any, after: Any) -> list[Value]:
    """For an op whose reference kernel returns views. The others are its other operands."""
    found = derived(probe_views, t.kernel(node), x.shape, x.dtype, before, after)
    steps = pinned(derived(getitem, found, 1)).transpose(1, 2, 0).tolist()
    return [
        x.viewed(t.shape_as(tensor, shape), first, by_axis)
        for tensor, (shape, first), by_axis in zip(
            node.outputs, sizes_from(getitem, found, 0), steps, strict=True
        )
    ]


@rule("Reverse", steering=[1])
def reverse(t: Trace, node: Node, x: Value, axes: Array) -> list[Value]:
    return _views(t, node, x, (), (axes,))


@rule("Slice", "StridedSlice", "SplitV", "Unpack", steering=[1, 2, 3], takes_symbols=True)
def cut(t: Trace, node: Node, x: Value, *arguments: Array) -> list[Value]:
    return _views(t, node, t.stored(x) if x.term.may_refuse else x, (), arguments)


@rule("Split", steering=[0])
def split(t: Trace, node: Node, axis: Array, x: Value) -> list[Value]:
    return _views(t, node, t.stored(x) if x.term.may_refuse else x, (axis,), ())


@rule("ZerosLike", "OnesLike")
def filled_like(t: Trace, node: Node, x: Operand) -> Value:
    return scalar(node.op == "OnesLike", x.dtype).broadcast(x.shape)


@rule("Fill", steering=[0], takes_symbols=True)
def fill(t: Trace, node: Node, sizes: Array, x: Operand) -> Value:
    require(x.ndim == 0)
    return t.value(x).broadcast(sizes_from(vector, sizes, "dims"))


@rule("BroadcastTo", steering=[1], takes_symbols=True)
def broadcast_to(t: Trace, node: Node, x: Operand, sizes: Array) -> Value:
    return t.value(x).broadcast(sizes_from(vector, sizes, "shape"))


@rule("Tile", steering=[1], takes_symbols=True)
def tile(t: Trace, node: Node, x: Operand, multiples: Array) -> Value:
    pairs = list(zip(sizes_from(vector, multiples, "multiples"), x.shape, strict=True))
    spread = t.reshape(x, [n for size in x.shape for n in (1, size)])
    spread = spread.broadcast(tuple(n for pair in pairs for n in pair))
    return t.reshape(spread, [count * size for count, size in pairs])


def _join(t: Trace, node: Node, parts: Sequence[Operand], axis: int) -> Value:
    axis = normalize_axis_index(axis, parts[0].ndim)
    before, after = parts[0].shape[:axis], parts[0].shape[axis + 1 :]
    require(all(part.shape == (*before, part.shape[axis], *after) for part in parts))
    *starts, end = accumulate((part.shape[axis] for part in parts), initial=0)
    result = t.result(node, (*before, end, *after))
    for part, start in zip(parts, starts, strict=True):
        if part.size:
            t.store(result.part(axis, start, part.shape[axis]), t.value(part))
    return result


@rule("Concat", steering=[-1])
def concat(t: Trace, node: Node, *operands: Array) -> Value:
    return _join(t, node, operands[:-1], lone_value(operands[-1], "axis"))


@rule("Pack")
def pack(t: Trace, node: Node, *parts: Operand) -> Value:
    axis = normalize_axis_index(node.attrs["axis"], parts[0].ndim + 1)
    require(all(part.shape == parts[0].shape for part in parts))
    return _join(t, node, [t.value(part).expanded(axis) for part in parts], axis)


def padded(t: Trace, x: Operand, margins: Margins, filler: Value | None = None) -> Value:
    """Negative margins crop. The border is made as it is read, and takes no memory."""
    source = t.stored(x)
    if not any(map(any, margins)):
        return source
    shape = tuple(size + sum(margin) for size, margin in zip(x.shape, margins, strict=True))
    inside = scalar(True, BOOL)
    for axis, (before, after) in enumerate(margins):
        if before or after:
            place, size = coordinates(shape, axis, -before), scalar(x.shape[axis], INT32)
            inside = formula("{0} && (unsigned){1} < (unsigned){2}", inside, place, size)
    strides = source.position.strides
    skipped = sum(margin[0] * stride for margin, stride in zip(margins, strides, strict=True))
    where = positions(shape, source.position.offset - skipped, strides)
    cells = loaded(source.buffer, x.dtype, select(inside, where, scalar(0, INT32)))
    return select(inside, cells, filler or scalar(0, x.dtype))


@rule("Restack")
def restack(t: Trace, node: Node, x: Value) -> Value:
    """The rewrite that made it has seen that the items' shape fits."""
    if (length := node.attrs["length"]) is None:
        return x
    return padded(t, x, [(0, length - x.shape[0]), *[(0, 0)] * (x.ndim - 1)])


@rule("Pad", steering=[1], takes_symbols=True)
def pad(t: Trace, node: Node, x: Operand, paddings: Array, *filler: Operand) -> Value:
    require(all(value.ndim == 0 for value in filler))
    margins = sizes_from(read_margins, paddings, x.ndim)
    require(any(map(any, margins)) or not any(isinstance(value, Value) for value in filler))
    return padded(t, x, margins, *map(t.value, filler))


def _block_margins(x: Value, block_shape: Array, margins: Array) -> tuple[list[int], Margins]:
    block = vector(pinned(block_shape), "block_shape")
    require(block and min(block) > 0 and x.ndim > len(block))
    return block, [
        (0, 0),
        *sizes_from(read_margins, margins, len(block)),
        *[(0, 0)] * (x.ndim - len(block) - 1),
    ]


@rule("SpaceToBatchND", steering=[1, 2], takes_symbols=True)
def space_to_batch(t: Trace, node: Node, x: Value, block_shape: Array, paddings: Array) -> Value:
    block, margins = _block_margins(x, block_shape, paddings)
    x, count = padded(t, x, margins), len(block)
    halves = [
        n for size, step in zip(x.shape[1:], block, strict=False) for n in (size // step, step)
    ]
    blocks = t.reshape(x, (x.shape[0], *halves, *x.shape[count + 1 :]))
    moved = blocks.axes_moved(range(2, 2 * count + 1, 2), range(count))
    return t.reshape(moved, (x.shape[0] * math.prod(block), *moved.shape[count + 1 :]))


@rule("BatchToSpaceND", steering=[1, 2], takes_symbols=True)
def batch_to_space(t: Trace, node: Node, x: Value, block_shape: Array, crops: Array) -> Value:
    block, margins = _block_margins(x, block_shape, crops)
    batch, count = x.shape[0] // math.prod(block), len(block)
    blocks = t.reshape(x, (*block, batch, *x.shape[1:]))
    moved = blocks.axes_moved(range(count), range(2, 2 * count + 1, 2))
    spatial = [size * step for size, step in zip(x.shape[1:], block, strict=False)]
    joined = t.stored(t.reshape(moved, (batch, *spatial, *x.shape[count + 1 :])))
    for axis, (before, after) in enumerate(margins):
        joined = joined.part(axis, before, joined.shape[axis] - before - after)
    return joined


@rule("SpaceToDepth", "DepthToSpace", accepts=lambda node: node.attrs["axis"] == 3)
def move_blocks(t: Trace, node: Node, x: Value) -> Value:
    (batch, height, width, channels), step = x.shape, node.attrs["block_size"]
    if node.op == "SpaceToDepth":
        parts = (batch, height // step, step, width // step, step, channels)
        shape = (batch, height // step, width // step, channels * step**2)
    else:
        parts = (batch, height, width, step, step, channels // step**2)
        shape = (batch, height * step, width * step, channels // step**2)
    return t.reshape(t.reshape(x, parts).axes_moved(2, 3), shape)
