"""Ops that move a sparse tensor's values without computing on them."""

import math
from dataclasses import replace

import numpy as np

from engine.analysis.rows import RowAnalysis, laid_out, unit
from engine.analysis.states import (
    SHARED,
    SIZES,
    Coordinates,
    Pointers,
    Rows,
    State,
    expect,
    quotient,
)
from engine.dtypes import Array
from engine.errors import InvalidInput
from engine.ir import dims
from engine.ir.decline import require
from engine.ir.dims import Measure, Shape
from engine.ir.facts import axis_index, rank, replaced, shape, shape_of_rank, size_along, sizes
from engine.ir.graph import Node
from engine.limits import check_allocation
from engine.ops.operands import positive_axis
from engine.ops.registry import op
from engine.ops.rules.padding import densified
from engine.ops.rules.shapes import same_rank_shape
from engine.ops.rules.sparse import checked_indices, sparse_states
from engine.ops.rules.views import reshaped_sizes
from engine.ops.sparse.tensor import (
    Sparse,
    check_ascending,
    check_bounds,
    check_ranks,
    check_sparse,
    row_major_order,
    row_major_strides,
)


def _to_dense_shape(node: Node) -> Shape:
    return sizes(node.inputs[1])


def _to_dense_rows(node: Node, states: list[State], analysis: RowAnalysis) -> State:
    (_, dense_shape, values, default), indices = node.inputs, expect(states[0], Coordinates)
    one_value = states[2] is SHARED and not rank(values)
    checked_indices(
        dense_shape, [indices, indices.rows if one_value else states[2], states[1]], analysis
    )
    require(states[3] is SHARED)
    return densified(node.outputs[0], default.value, analysis)


@op("SparseToDense", shape=_to_dense_shape, rows=[_to_dense_rows])
def sparse_to_dense(
    indices: Array, shape: Array, values: Array, default: Array, *, validate_indices: bool
) -> Array:
    check_ranks(0, default_value=default)
    if indices.ndim < 2:
        indices = indices.reshape(-1, 1)
    if values.ndim == 0:
        values = np.broadcast_to(values, len(indices))
    check_sparse(indices, values, shape)
    sizes = check_allocation(shape.tolist(), values.dtype)
    check_bounds(indices, shape)
    offsets = indices @ row_major_strides(sizes)
    if validate_indices:
        check_ascending(indices, offsets[1:] - offsets[:-1])
    dense = np.full(math.prod(sizes), default, values.dtype)
    dense[offsets] = values
    return dense.reshape(sizes)


def _reshape_shape(node: Node) -> list[Shape | None]:
    (count, _), (rank,) = shape_of_rank(node.inputs[0], 2), shape_of_rank(node.inputs[2], 1)
    return [(count, rank), (rank,)]


def _reshaped_dense_shape_value(node: Node) -> list[Shape | None]:
    old, new = sizes(node.inputs[1]), sizes(node.inputs[2])
    if new == (old[0], -1) and len(old) == 2:
        return [None, old]
    return [None, reshaped_sizes(old, new)]


def _without_ones(whole: Shape) -> list[dims.Dim]:
    return [whole[0], *(size for size in whole[1:] if size != 1)]


def _reshape_rows(node: Node, states: list[State], analysis: RowAnalysis) -> State:
    indices = expect(states[0], Coordinates)
    old, asked, new = map(sizes, (*node.inputs[1:], node.outputs[1]))
    require(states[1:] == [SIZES, SIZES] or states[1:] == [SIZES, SHARED])
    require(indices.column == 1 and indices.target == old[0])
    # A size cannot be inferred beside one that is 0, as a row's own count or width may be.
    require(-1 not in asked or all(s == analysis.batch or analysis.is_shared(s) for s in asked))
    if new == old:
        return [indices, SIZES]
    before, after = _without_ones(old), _without_ones(new)
    while min(len(before), len(after)) > 1 and before[-1] == after[-1]:
        before, after = before[:-1], after[:-1]
    require(indices.bounds == old and analysis.is_shared(*before[1:], *after[1:]))
    require(unit(old[0], analysis) == unit(new[0], analysis))
    quotient(new[0], unit(old[0], analysis))
    return [replace(indices, target=new[0], bounds=new), SIZES]


@op("SparseReshape", shape=_reshape_shape, value=_reshaped_dense_shape_value, rows=[_reshape_rows])
def sparse_reshape(indices: Array, shape: Array, new_shape: Array) -> tuple[Array, Array]:
    check_ranks(2, indices=indices)
    check_ranks(1, input_shape=shape, new_shape=new_shape)
    old, new = shape.tolist(), new_shape.tolist()
    count, known = math.prod(old), math.prod(size for size in new if size != -1)
    if known > 0 and new.count(-1) == 1:
        new[new.index(-1)] = count // known
    if min([*old, *new], default=0) < 0 or math.prod(new) != count or count >= 1 << 63:
        raise InvalidInput(f"Cannot reshape a sparse tensor from {old} to {new_shape.tolist()}.")
    if new == old:
        return indices, shape
    if len(indices) and not count:
        raise InvalidInput(f"A sparse tensor of shape {old} cannot hold {len(indices)} values.")
    offsets = indices @ row_major_strides(old)
    reshaped = np.empty(check_allocation((len(indices), len(new)), np.int64), np.int64)
    for axis, stride in enumerate(row_major_strides(new).tolist()):
        reshaped[:, axis], offsets = np.divmod(offsets, stride)
    return reshaped, np.array(new, np.int64)


def _fill_empty_shape(node: Node) -> list[Shape | None]:
    indices, _, dense_shape, _ = node.inputs
    given, rank = shape_of_rank(indices, 2)
    count = dims.measured(Measure.COUNT, indices, dense_shape)
    return [(count, rank), (count,), sizes(dense_shape)[:1], (given,)]


def _fill_empty_rows(node: Node, states: list[State], analysis: RowAnalysis) -> State:
    given, (count,) = expect(states[0], Coordinates), shape(node.outputs[1])
    require(states[1:] == [given.rows, SIZES, SHARED] and given.column == 1)
    require(sizes(node.inputs[2])[0] == given.target)
    entries, rows = laid_out(count, analysis), laid_out(given.target, analysis)
    # No bounds: the added index lies outside the dense shape of an empty row alone.
    return [Coordinates(entries, given.target), entries, rows, Pointers(given.rows, count)]


@op("SparseFillEmptyRows", shape=_fill_empty_shape, rows=[_fill_empty_rows])
def sparse_fill_empty_rows(
    indices: Array, values: Array, shape: Array, default: Array
) -> tuple[Array, Array, Array, Array]:
    check_ranks(2, indices=indices)
    check_ranks(1, values=values, dense_shape=shape)
    check_ranks(0, default_value=default)
    if len(indices) != len(values) or not shape.size:
        raise InvalidInput(
            f"{len(indices)} indices, {len(values)} values and shape {shape.tolist()} "
            "do not make a sparse tensor with rows."
        )
    check_allocation((shape[0], indices.shape[1]), np.int64)
    check_bounds(indices[:, :1], shape[:1])
    rows = indices[:, 0]
    is_empty = np.ones(shape[0], bool)
    is_empty[rows] = False
    empty_rows = is_empty.nonzero()[0]
    if not len(empty_rows) and (rows[1:] >= rows[:-1]).all():
        return indices, values, is_empty, np.arange(len(rows))
    added = np.zeros((len(empty_rows), indices.shape[1]), np.int64)
    added[:, 0] = empty_rows
    indices = np.concatenate([indices, added])
    values = np.concatenate([values, default.repeat(len(added))])
    order = indices[:, 0].argsort(kind="stable")
    destinations = np.empty_like(order)
    destinations[order] = np.arange(len(order))
    return indices[order], values[order], is_empty, destinations[: len(rows)]


def _ragged_fill_empty_shape(node: Node) -> list[Shape | None]:
    row_ids, _, rows, _ = node.inputs
    filled = (dims.measured(Measure.COUNT, row_ids, rows),)
    return [filled, filled, sizes(rows), shape_of_rank(row_ids, 1)]


def _ragged_fill_empty_rows(node: Node, states: list[State], analysis: RowAnalysis) -> State:
    (groups,), (count,) = sizes(node.inputs[2]), shape(node.outputs[0])
    given, entries = expect(states[1], Rows), laid_out(count, analysis)
    require(states == [Pointers(given, groups), given, SIZES, SHARED])
    return [Pointers(entries, groups), entries, laid_out(groups, analysis), Pointers(given, count)]


@op("RaggedFillEmptyRows", shape=_ragged_fill_empty_shape, rows=[_ragged_fill_empty_rows])
def ragged_fill_empty_rows(
    row_ids: Array, values: Array, row_count: Array, default: Array
) -> tuple[Array, ...]:
    check_ranks(1, value_rowids=row_ids)
    check_ranks(0, nrows=row_count)
    indices, *rest = sparse_fill_empty_rows(row_ids[:, None], values, row_count[None], default)
    return indices[:, 0], *rest


def _reorder_shape(node: Node) -> list[Shape | None]:
    return [shape_of_rank(node.inputs[0], 2), shape_of_rank(node.inputs[1], 1)]


def _reorder_rows(node: Node, states: list[State], analysis: RowAnalysis) -> State:
    indices = checked_indices(node.inputs[2], states, analysis)
    return [indices, indices.rows]


@op("SparseReorder", shape=_reorder_shape, rows=[_reorder_rows])
def sparse_reorder(indices: Array, values: Array, shape: Array) -> tuple[Array, Array]:
    check_sparse(indices, values, shape)
    order = row_major_order(indices)
    return indices[order], values[order]


def _joined_dense_shape_value(node: Node) -> list[Shape | None]:
    parts = [sizes(tensor) for tensor in node.inputs[2 * node.attrs["N"] :]]
    axis = node.attrs["concat_dim"]
    return [
        None,
        None,
        replaced(parts[0], axis, dims.total(size_along(part, axis) for part in parts)),
    ]


def _concat_rows(node: Node, states: list[State], analysis: RowAnalysis) -> State:
    count, whole = node.attrs["N"], sizes(node.outputs[2])
    require(axis_index(node.attrs["concat_dim"], len(whole)) and analysis.is_shared(*whole[1:]))
    for part, dense_shape in enumerate(node.inputs[2 * count :]):
        require(checked_indices(dense_shape, states[part::count], analysis).target == whole[0])
        require(analysis.is_shared(*sizes(dense_shape)[1:]))
    indices, *others = sparse_states(node.outputs, analysis)
    return [replace(indices, bounds=None), *others]


@op("SparseConcat", shape=same_rank_shape, value=_joined_dense_shape_value, rows=[_concat_rows])
def sparse_concat(
    indices: list[Array], values: list[Array], shapes: list[Array], *, concat_dim: int
) -> Sparse:
    for part in zip(indices, values, shapes, strict=True):
        check_sparse(*part)
    axis = positive_axis(concat_dim, len(shapes[0]))
    listed = [shape.tolist() for shape in shapes]
    if len({(len(shape), *shape[:axis], *shape[axis + 1 :]) for shape in listed}) > 1:
        raise InvalidInput(f"Shapes {listed} may differ only on axis {axis}.")
    sizes = np.array([shape[axis] for shape in listed])
    joined = np.concatenate(indices)
    joined[:, axis] += (sizes.cumsum() - sizes).repeat([len(part) for part in values])
    shape = shapes[0].copy()
    shape[axis] = sizes.sum()
    return *sparse_reorder(joined, np.concatenate(values), shape), shape


@op("SparseSlice", shape=same_rank_shape)
def sparse_slice(indices: Array, values: Array, shape: Array, start: Array, size: Array) -> Sparse:
    check_sparse(indices, values, shape)
    if start.shape != shape.shape or size.shape != shape.shape or (size < 0).any():
        raise InvalidInput(
            f"Start {start.tolist()} and size {size.tolist()} do not give a slice of shape "
            f"{shape.tolist()}."
        )
    shifted = indices - start
    inside = ((shifted >= 0) & (shifted < size)).all(axis=1)
    return shifted[inside], values[inside], np.clip(shape - start, 0, size)


@op("SparseSplit")
def sparse_split(
    split_dim: Array, indices: Array, values: Array, shape: Array, *, num_split: int
) -> list[Array]:
    check_ranks(0, split_dim=split_dim)
    check_sparse(indices, values, shape)
    axis = positive_axis(int(split_dim), len(shape))
    if num_split > shape[axis]:
        raise InvalidInput(f"An axis of size {shape[axis]} cannot be cut into {num_split} parts.")
    check_bounds(indices[:, [axis]], shape[[axis]])
    least, longer_parts = divmod(int(shape[axis]), num_split)
    start, size, parts = np.zeros_like(shape), shape.copy(), []
    for part in range(num_split):
        size[axis] = least + (part < longer_parts)
        parts.append(sparse_slice(indices, values, shape, start, size))
        start[axis] += size[axis]
    return [tensor for component in zip(*parts, strict=True) for tensor in component]
