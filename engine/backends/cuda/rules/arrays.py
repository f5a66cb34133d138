"""Ops that rearrange, repeat, join and pad. Most only change positions."""

import math
from collections.abc import Sequence
from itertools import accumulate

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from engine.backends.cuda.rules.elementwise import select
from engine.backends.cuda.trace import Operand, Trace, on_host, rule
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
from engine.ops.core.padding import Margins, cropped, read_margins


@rule("Reshape", "ExpandDims", "Squeeze", steering=[1])
def reshape(t: Trace, node: Node, x: Value, *arguments: Array) -> Value:
    return t.reshape(x, on_host(node, x, *arguments)[0].shape, t.storage_for(node.outputs[0]))


@rule("Transpose", "Reverse", steering=[1])
def permute(t: Trace, node: Node, x: Value, axes: Array) -> list[Value]:
    return x.views(lambda array: on_host(node, array, axes))


@rule("Slice", "StridedSlice", "SplitV", "Unpack", steering=[1, 2, 3])
def cut(t: Trace, node: Node, x: Value, *arguments: Array) -> list[Value]:
    x = t.stored(x) if x.term.may_refuse else x
    return x.views(lambda array: on_host(node, array, *arguments))


@rule("Split", steering=[0])
def split(t: Trace, node: Node, axis: Array, x: Value) -> list[Value]:
    x = t.stored(x) if x.term.may_refuse else x
    return x.views(lambda array: on_host(node, axis, array))


@rule("ZerosLike", "OnesLike")
def filled_like(t: Trace, node: Node, x: Operand) -> Value:
    return scalar(node.op == "OnesLike", x.dtype).broadcast(x.shape)


@rule("Fill", steering=[0])
def fill(t: Trace, node: Node, sizes: Array, x: Operand) -> Value:
    require(x.ndim == 0)
    return t.value(x).broadcast(tuple(vector(sizes, "dims")))


@rule("BroadcastTo", steering=[1])
def broadcast_to(t: Trace, node: Node, x: Operand, sizes: Array) -> Value:
    return t.value(x).broadcast(tuple(vector(sizes, "shape")))


@rule("Tile", steering=[1])
def tile(t: Trace, node: Node, x: Operand, multiples: Array) -> Value:
    pairs = list(zip(vector(multiples, "multiples"), x.shape, strict=True))
    spread = t.reshape(x, [n for size in x.shape for n in (1, size)])
    spread = spread.broadcast(tuple(n for pair in pairs for n in pair))
    return t.reshape(spread, [count * size for count, size in pairs])


def _join(t: Trace, node: Node, parts: Sequence[Operand], axis: int) -> Value:
    axis = normalize_axis_index(axis, parts[0].ndim)
    before, after = parts[0].shape[:axis], parts[0].shape[axis + 1 :]
    require(all(part.shape == (*before, part.shape[axis], *after) for part in parts))
    ends = list(accumulate(part.shape[axis] for part in parts))
    result = t.result(node, (*before, ends[-1], *after))
    for part, end in zip(parts, ends, strict=True):
        if part.size:
            t.store(
                result[(*[slice(None)] * axis, slice(end - part.shape[axis], end))], t.value(part)
            )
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


@rule("Pad", steering=[1])
def pad(t: Trace, node: Node, x: Operand, paddings: Array, *filler: Operand) -> Value:
    require(all(value.ndim == 0 for value in filler))
    margins = read_margins(paddings, x.ndim)
    require(any(map(any, margins)) or not any(isinstance(value, Value) for value in filler))
    return padded(t, x, margins, *map(t.value, filler))


def _block_margins(x: Value, block_shape: Array, margins: Array) -> tuple[list[int], Margins]:
    block = vector(block_shape, "block_shape")
    require(block and min(block) > 0 and x.ndim > len(block))
    return block, [
        (0, 0),
        *read_margins(margins, len(block)),
        *[(0, 0)] * (x.ndim - len(block) - 1),
    ]


@rule("SpaceToBatchND", steering=[1, 2])
def space_to_batch(t: Trace, node: Node, x: Value, block_shape: Array, paddings: Array) -> Value:
    block, margins = _block_margins(x, block_shape, paddings)
    x, count = padded(t, x, margins), len(block)
    halves = [
        n for size, step in zip(x.shape[1:], block, strict=False) for n in (size // step, step)
    ]
    blocks = t.reshape(x, (x.shape[0], *halves, *x.shape[count + 1 :]))
    moved = blocks.axes_moved(range(2, 2 * count + 1, 2), range(count))
    return t.reshape(moved, (x.shape[0] * math.prod(block), *moved.shape[count + 1 :]))


@rule("BatchToSpaceND", steering=[1, 2])
def batch_to_space(t: Trace, node: Node, x: Value, block_shape: Array, crops: Array) -> Value:
    block, margins = _block_margins(x, block_shape, crops)
    batch, count = x.shape[0] // math.prod(block), len(block)
    blocks = t.reshape(x, (*block, batch, *x.shape[1:]))
    moved = blocks.axes_moved(range(count), range(2, 2 * count + 1, 2))
    spatial = [size * step for size, step in zip(x.shape[1:], block, strict=False)]
    joined = t.stored(t.reshape(moved, (batch, *spatial, *x.shape[count + 1 :])))
    return joined.view(lambda array: cropped(array, margins))


@rule("SpaceToDepth", "DepthToSpace", accepts=lambda node: node.attrs["axis"] == 3)
def move_blocks(t: Trace, node: Node, x: Value) -> Value:
    (batch, height, width, channels), step = x.shape, node.attrs["block_size"]
    if node.op == "SpaceToDepth":
        parts = (batch, height // step, step, width // step, step, channels)
        shape = (batch, height // step, width // step, channels * step**2)
    else:
        parts = (batch, height, width, step, step, channels // step**2)
        shape = (batch, height * step, width * step, channels // step**2)
    return t.reshape(t.reshape(x, parts).view(lambda array: np.swapaxes(array, 2, 3)), shape)
