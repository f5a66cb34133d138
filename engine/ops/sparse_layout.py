"""Ops that move a sparse tensor's values without computing on them."""

import math

import numpy as np

from engine.dtypes import Array
from engine.errors import InvalidInput
from engine.limits import check_allocation
from engine.ops.operands import positive_axis
from engine.ops.registry import op
from engine.ops.sparse_tensor import (
    Sparse,
    check_ascending,
    check_bounds,
    check_ranks,
    check_sparse,
    row_major_order,
    row_major_strides,
)


@op("SparseToDense")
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


@op("SparseReshape")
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


@op("SparseFillEmptyRows")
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


@op("RaggedFillEmptyRows")
def ragged_fill_empty_rows(
    row_ids: Array, values: Array, row_count: Array, default: Array
) -> tuple[Array, ...]:
    check_ranks(1, value_rowids=row_ids)
    check_ranks(0, nrows=row_count)
    indices, *rest = sparse_fill_empty_rows(row_ids[:, None], values, row_count[None], default)
    return indices[:, 0], *rest


@op("SparseReorder")
def sparse_reorder(indices: Array, values: Array, shape: Array) -> tuple[Array, Array]:
    check_sparse(indices, values, shape)
    order = row_major_order(indices)
    return indices[order], values[order]


@op("SparseConcat")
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


@op("SparseSlice")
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
