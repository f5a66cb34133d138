"""Ops that read at computed places. A bad index reads the first element, and refuses the call."""

from collections.abc import Mapping
from operator import eq, mod

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from engine.backends.cuda.kernels import MAX_INDEX
from engine.backends.cuda.rules.elementwise import select
from engine.backends.cuda.tape import derived, pinned
from engine.backends.cuda.trace import Operand, Trace, rule, sizes_from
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
from engine.ir.op import Runner
from engine.ops import arguments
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
    outer, depth = indices.shape[:-1], pinned(indices.shape[-1])
    require(0 < depth <= table.ndim)
    shape = (*outer, *table.shape[depth:])
    paths = t.stored(indices).expanded(len(outer), table.ndim - depth).axes_moved(-1, 0)
    columns = {axis: paths.row(axis) for axis in range(depth)}
    kept = {axis: axis - depth + len(outer) for axis in range(depth, table.ndim)}
    return _picked(t.stored(table), columns, kept, shape)


@rule("OneHot", steering=[1], takes_symbols=True)
def one_hot(
    t: Trace, node: Node, indices: Operand, depth: Array, on: Operand, off: Operand
) -> Value:
    require(node.attrs["axis"] >= -1 and on.ndim == off.ndim == 0)
    axis = normalize_axis_index(node.attrs["axis"], indices.ndim + 1)
    count = sizes_from(arguments.scalar, depth, "depth")
    shape = (*indices.shape[:axis], count, *indices.shape[axis:])
    index = t.value(indices).expanded(axis)
    is_hot = formula("{0} == {1}", index, coordinates(shape, axis), dtype=BOOL)
    return select(is_hot, t.value(on), t.value(off))


def _along(t: Trace, line: Array, axis: int, rank: int) -> Value:
    return t.value(t.varying(line)).expanded(1, rank - 1 - axis)


def _resampled(t: Trace, x: Value, cells: Mapping[int, Array]) -> Value:
    """`cells` has, for some axes, the old cell that each new one takes."""
    indices = {
        axis: _along(t, derived(np.asarray, line, INT32), axis, x.ndim)
        for axis, line in cells.items()
    }
    shape = tuple(indices[i].shape[0] if i in cells else n for i, n in enumerate(x.shape))
    kept = {axis: axis for axis in range(x.ndim) if axis not in cells}
    return _picked(t.stored(x), indices, kept, shape)


def _mirrored(kernel: Runner, size: int, paddings: Array, axis: int) -> Array:
    return kernel(np.arange(size), paddings[axis : axis + 1])[0]


@rule("MirrorPad", steering=[1], takes_symbols=True)
def mirror_pad(t: Trace, node: Node, x: Value, paddings: Array) -> Value:
    kernel = t.kernel(node.copy(node.inputs, dtypes=[INT32]))
    cells = {
        axis: derived(_mirrored, kernel, x.shape[axis], paddings, axis)
        for axis, margin in enumerate(sizes_from(read_margins, paddings, x.ndim))
        if any(margin)
    }
    return _resampled(t, x, cells)


def _resized_numbers(kernel: Runner, old: int, size: Array, axis: int) -> Array:
    require(size.shape == (2,) and old < 1 << 24)
    numbers = np.arange(old, dtype=FLOAT32).reshape(1, old, 1, 1)
    return kernel(numbers, np.array([size[axis], 1]))[0].ravel()


def _sources(t: Trace, node: Node, x: Value, size: Array) -> list[Array]:
    """Where each new row and column lies in the old image: the resize of their own numbers."""
    require(x.ndim == 4)
    kernel = t.kernel(node.copy(node.inputs, dtypes=[FLOAT32]))
    return [derived(_resized_numbers, kernel, x.shape[1 + i], size, i) for i in range(2)]


@rule("ResizeNearestNeighbor", steering=[1], takes_symbols=True)
def resize_nearest(t: Trace, node: Node, x: Value, size: Array) -> Value:
    return _resampled(t, x, dict(enumerate(_sources(t, node, x, size), 1)))


@rule("ResizeBilinear", steering=[1], kinds="iuf", takes_symbols=True)
def resize_bilinear(t: Trace, node: Node, x: Value, size: Array) -> Value:
    rows, columns = _sources(t, node, x, size)
    if pinned(derived(eq, x.shape[1:3], (derived(len, rows), derived(len, columns)))):
        return cast(x, FLOAT32)

    def blend(pair: list[Value], places: Array, axis: int) -> Value:
        shares = _along(t, derived(mod, places, 1), axis, 4)
        return formula("{0} + ({1} - {0}) * {2}", *pair, shares)

    def sides(places: Array) -> list[Array]:
        return [derived(np.floor, places), derived(np.ceil, places)]

    def line(row: Array) -> Value:
        ends = [_resampled(t, x, {1: row, 2: column}) for column in sides(columns)]
        return blend([cast(end, FLOAT32) for end in ends], columns, 2)

    return blend(list(map(line, sides(rows))), rows, 1)
