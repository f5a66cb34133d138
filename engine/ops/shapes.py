"""Ops that report a shape, or change it and keep the values' order."""

import math

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from engine.dtypes import Array
from engine.errors import InvalidInput
from engine.limits import check_allocation
from engine.ops.array_arguments import in_range, lone_value, of_rank, vector
from engine.ops.registry import op


@op("Shape")
def shape_of(tensor: Array) -> tuple[int, ...]:
    return np.shape(tensor)


@op("ShapeN")
def shapes_of(tensors: list[Array]) -> list[tuple[int, ...]]:
    return [shape_of(tensor) for tensor in tensors]


@op("Size")
def size_of(tensor: Array) -> int:
    return np.size(tensor)


@op("Rank")
def rank_of(tensor: Array) -> int:
    return np.ndim(tensor)


@op("Reshape")
def reshape(tensor: Array, shape: Array) -> Array:
    sizes = vector(np.atleast_1d(shape), "shape")
    if min(sizes, default=0) < -1:
        raise InvalidInput(f"Sizes must be -1 or more, but the shape is {sizes}.")
    if 0 in sizes and -1 in sizes:  # NumPy calls this ambiguous; TensorFlow leaves out the zeros
        known = math.prod(size for size in sizes if size > 0)
        sizes[sizes.index(-1)] = math.prod(filter(None, tensor.shape)) // known
    return tensor.reshape(sizes)


@op("Squeeze")
def squeeze(tensor: Array, *, squeeze_dims: tuple[int, ...]) -> Array:
    axes = {normalize_axis_index(axis, tensor.ndim) for axis in squeeze_dims}
    if any(tensor.shape[axis] != 1 for axis in axes):
        raise InvalidInput(f"Axes {sorted(axes)} must have size 1 in shape {tensor.shape}.")
    return tensor.squeeze(tuple(axes) or None)


@op("ExpandDims")
def expand_dims(tensor: Array, axis: Array) -> Array:
    return np.expand_dims(tensor, lone_value(axis, "dim"))


@op("BroadcastTo")
def broadcast_to(tensor: Array, shape: Array) -> Array:
    sizes = check_allocation(vector(shape, "shape"), tensor.dtype)
    # A copy, because a view that repeats its values is slow or refused further on.
    return tensor if sizes == tensor.shape else np.broadcast_to(tensor, sizes).copy()


@op("BroadcastArgs")
def broadcast_args(first: Array, second: Array) -> tuple[int, ...]:
    return np.broadcast_shapes(tuple(vector(first, "s0")), tuple(vector(second, "s1")))


@op("UnravelIndex")
def unravel_index(indices: Array, dims: Array) -> Array:
    sizes = vector(dims, "dims")
    count, most = math.prod(sizes), np.iinfo(dims.dtype).max
    if min(sizes, default=0) <= 0 or count > most:
        raise InvalidInput(f"dims must be positive with a product up to {most}, but is {sizes}.")
    if not of_rank(np.atleast_1d(indices), 1, "indices").size:
        raise InvalidInput("indices must not be empty.")
    check_allocation((len(sizes), indices.size), np.intp)
    return np.stack(np.unravel_index(in_range(indices, count, "indices"), sizes))


@op("DataFormatDimMap")
def data_format_dim_map(axes: Array, *, src_format: str, dst_format: str) -> Array:
    moved = np.array([dst_format.index(letter) for letter in src_format])
    return moved[axes % len(moved)]


@op("DataFormatVecPermute")
def data_format_vec_permute(sizes: Array, *, src_format: str, dst_format: str) -> Array:
    rank = len(src_format)
    if sizes.shape not in [(rank,), (rank, 2), (rank - 2,), (rank - 2, 2)]:
        raise InvalidInput(f"Shape {sizes.shape} does not fit the format {src_format}.")
    source = [letter for letter in src_format if len(sizes) == rank or letter not in "NC"]
    return sizes[[source.index(letter) for letter in dst_format if letter in source]]
