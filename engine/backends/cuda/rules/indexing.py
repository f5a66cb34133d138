"""Ops that read at computed places. A bad index reads the first element, and refuses the call."""

from collections.abc import Mapping

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from engine.backends.cuda.kernels import MAX_INDEX
from engine.backends.cuda.rules.elementwise import select
from engine.backends.cuda.trace import Operand, Trace, rule
from engine.backends.cuda.values import (
    BOOL,
    FLOAT32,
    INT32,
    INT64,
    Value,
    cast,
    coordinates,
    formula,
    loaded,
    positions,
    scalar,
)
from engine.dtypes import Array
from engine.ir.decline import require
from engine.ir.graph import Node
from engine.ops import arguments
from engine.ops.binding import bind
from engine.ops.core.padding import read_margins

_STEP = "{0} + (REFUSE({1} < 0 || {1} >= {2}) ? 0 : ({T}){1}) * {3}"


def _picked(
    table: Value, indices: Mapping[int, Value], kept: Mapping[int, int], shape: tuple
) -> Value:
    """Each axis of the stored `table` is read at `indices`, or follows the result's axis `kept`."""
    strides = [0] * len(shape)
    for axis, follows in kept.items():
        strides[follows] = table.position.strides[axis]
    kind = INT64 if table.buffer.size > MAX_INDEX else INT32
    where = cast(positions(shape, table.position.offset, strides), kind)
    for axis, index in indices.items():
        size, stride = table.shape[axis], table.position.strides[axis]
        where = formula(_STEP, where, index, scalar(size, kind), scalar(stride, kind))
    return loaded(table.buffer, table.dtype, where)


@rule("Gather", steering=[2])
def gather(t: Trace, node: Node, table: Operand, indices: Operand, *given: Array) -> Value:
    axis = normalize_axis_index(arguments.scalar(given[0], "axis") if given else 0, table.ndim)
    batch = node.attrs.get("batch_dims", 0)
    batch += indices.ndim * (batch < 0)
    require(0 <= batch <= min(axis, indices.ndim) and indices.shape[:batch] == table.shape[:batch])
    after = table.shape[axis + 1 :]
    shape = (*table.shape[:axis], *indices.shape[batch:], *after)
    index = t.value(indices).expanded(indices.ndim, len(after)).expanded(batch, axis - batch)
    kept = {a: a if a < axis else a + len(shape) - table.ndim for a in range(table.ndim)}
    del kept[axis]
    return _picked(t.stored(table), {axis: index}, kept, shape)


@rule("GatherNd")
def gather_nd(t: Trace, node: Node, table: Operand, indices: Operand) -> Value:
    *outer, depth = indices.shape
    require(0 < depth <= table.ndim)
    shape = (*outer, *table.shape[depth:])
    paths = t.stored(indices).expanded(len(outer), table.ndim - depth)
    columns = {axis: paths[(*[slice(None)] * len(shape), axis)] for axis in range(depth)}
    kept = {axis: axis - depth + len(outer) for axis in range(depth, table.ndim)}
    return _picked(t.stored(table), columns, kept, shape)


@rule("OneHot", steering=[1])
def one_hot(
    t: Trace, node: Node, indices: Operand, depth: Array, on: Operand, off: Operand
) -> Value:
    require(node.attrs["axis"] >= -1 and on.ndim == off.ndim == 0)
    axis = normalize_axis_index(node.attrs["axis"], indices.ndim + 1)
    shape = (*indices.shape[:axis], arguments.scalar(depth, "depth"), *indices.shape[axis:])
    index = t.value(indices).expanded(axis)
    is_hot = formula("{0} == {1}", index, coordinates(shape, axis), dtype=BOOL)
    return select(is_hot, t.value(on), t.value(off))


def _along(t: Trace, line: Array, axis: int, rank: int) -> Value:
    return t.value(line).expanded(1, rank - 1 - axis)


def _resampled(t: Trace, x: Value, cells: Mapping[int, Array]) -> Value:
    """`cells` has, for some axes, the old cell that each new one takes."""
    shape = tuple(len(cells[axis]) if axis in cells else n for axis, n in enumerate(x.shape))
    indices = {axis: _along(t, line.astype(INT32), axis, x.ndim) for axis, line in cells.items()}
    kept = {axis: axis for axis in range(x.ndim) if axis not in cells}
    return _picked(t.stored(x), indices, kept, shape)


@rule("MirrorPad", steering=[1])
def mirror_pad(t: Trace, node: Node, x: Value, paddings: Array) -> Value:
    run = bind(node.copy(node.inputs, dtypes=[INT32]))
    cells = {
        axis: run(np.arange(x.shape[axis]), paddings[axis : axis + 1])[0]
        for axis, margin in enumerate(read_margins(paddings, x.ndim))
        if any(margin)
    }
    return _resampled(t, x, cells)


def _sources(node: Node, x: Value, size: Array) -> list[Array]:
    """Where each new row and column lies in the old image: the resize of their own numbers."""
    require(x.ndim == 4 and size.shape == (2,) and max(x.shape[1:3]) < 1 << 24)
    run = bind(node.copy(node.inputs, dtypes=[FLOAT32]))
    return [
        run(np.arange(old, dtype=FLOAT32).reshape(1, old, 1, 1), np.array([new, 1]))[0].ravel()
        for old, new in zip(x.shape[1:3], size.tolist(), strict=True)
    ]


@rule("ResizeNearestNeighbor", steering=[1])
def resize_nearest(t: Trace, node: Node, x: Value, size: Array) -> Value:
    return _resampled(t, x, dict(enumerate(_sources(node, x, size), 1)))


@rule("ResizeBilinear", steering=[1], kinds="iuf")
def resize_bilinear(t: Trace, node: Node, x: Value, size: Array) -> Value:
    rows, columns = _sources(node, x, size)
    if x.shape[1:3] == (len(rows), len(columns)):
        return cast(x, FLOAT32)

    def blend(pair: list[Value], places: Array, axis: int) -> Value:
        return formula("{0} + ({1} - {0}) * {2}", *pair, _along(t, places % 1, axis, 4))

    def line(row: Array) -> Value:
        ends = [_resampled(t, x, {1: row, 2: side(columns)}) for side in (np.floor, np.ceil)]
        return blend([cast(end, FLOAT32) for end in ends], columns, 2)

    return blend([line(np.floor(rows)), line(np.ceil(rows))], rows, 1)
