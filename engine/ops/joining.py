"""Ops that join tensors along an axis, or take them apart."""

from itertools import accumulate, pairwise

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from engine.dtypes import Array
from engine.errors import InvalidInput
from engine.limits import check_allocation
from engine.ops.array_arguments import lone_value, of_shape, scalar, vector
from engine.ops.operands import check_same_shapes
from engine.ops.registry import op


@op("Pack")
def pack(values: list[Array], *, axis: int) -> Array:
    check_same_shapes(*values)
    return np.stack(values, axis)


@op("Unpack")
def unpack(value: Array, *, num: int, axis: int) -> list[Array]:
    parts = np.moveaxis(value, axis, 0)
    if len(parts) != num:
        raise InvalidInput(f"Axis {axis} must have size {num}, but the shape is {value.shape}.")
    return [parts[position, ...] for position in range(num)]


@op("ConcatV2")
def concat(values: list[Array], axis: Array) -> Array:
    # A loop that joins a tensor to itself doubles it every time.
    check_allocation([sum(value.size for value in values)], values[0].dtype)
    return np.concatenate(values, lone_value(axis, "axis"))


@op("Concat")
def concat_axis_first(axis: Array, values: list[Array]) -> Array:
    return concat(values, axis)


@op("ParallelConcat")
def parallel_concat(values: list[Array], *, shape: tuple[int, ...]) -> Array:
    return np.concatenate([of_shape(value, (1, *shape[1:]), "Each value") for value in values])


@op("ConcatOffset")
def concat_offset(concat_dim: Array, shapes: list[Array]) -> list[Array]:
    sizes = np.array([vector(shape, "Each shape") for shape in shapes])
    axis = normalize_axis_index(scalar(concat_dim, "concat_dim"), sizes.shape[1])
    if np.delete(sizes != sizes[0], axis, 1).any():
        raise InvalidInput(f"Shapes may differ only on axis {axis}, but are {sizes.tolist()}.")
    offsets = np.zeros_like(sizes)
    offsets[1:, axis] = sizes[:-1, axis].cumsum()
    return list(offsets)


@op("Split")
def split(split_dim: Array, value: Array, *, num_split: int) -> list[Array]:
    axis = normalize_axis_index(scalar(split_dim, "split_dim"), value.ndim)
    size, left_over = divmod(value.shape[axis], num_split)
    if left_over:
        raise InvalidInput(f"Axis {axis} of shape {value.shape} has no {num_split} equal parts.")
    return _parts(value, [size] * num_split, axis)


@op("SplitV")
def split_sizes(
    value: Array, size_splits: Array, split_dim: Array, *, num_split: int
) -> list[Array]:
    axis = normalize_axis_index(lone_value(split_dim, "split_dim"), value.ndim)
    sizes = of_shape(size_splits, (num_split,), "size_splits").tolist()
    if -1 in sizes and num_split > 1:
        sizes[sizes.index(-1)] = value.shape[axis] - sum(sizes) - 1
    if min(sizes) < 0 or sum(sizes) != value.shape[axis]:
        raise InvalidInput(
            f"Sizes {size_splits.tolist()} do not add up to axis {axis} of shape {value.shape}."
        )
    return _parts(value, sizes, axis)


def _parts(value: Array, sizes: list[int], axis: int) -> list[Array]:
    leading = (slice(None),) * axis
    return [value[(*leading, slice(*ends))] for ends in pairwise(accumulate(sizes, initial=0))]


@op("Tile")
def tile(value: Array, multiples: Array) -> Array:
    counts = of_shape(multiples, (value.ndim,), "multiples").tolist()
    if min(counts, default=0) < 0:
        raise InvalidInput(f"multiples must not be negative, but is {counts}.")
    shape = check_allocation(map(int.__mul__, value.shape, counts), value.dtype)
    return np.empty(shape, value.dtype) if 0 in shape else np.tile(value, counts)
