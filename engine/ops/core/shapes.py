"""Ops that report a shape, or change it and keep the values' order."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from engine.analysis.rows import RowAnalysis, resized, rows_in, unit
from engine.analysis.states import SHARED, State, Whole, quotient, rows_of
from engine.dtypes import Array
from engine.errors import InvalidInput
from engine.ir import dims
from engine.ir.decline import Decline
from engine.ir.dims import Dim, Shape
from engine.ir.facts import integer, rank, shape, sizes
from engine.ir.graph import Node
from engine.limits import check_allocation
from engine.ops.arguments import in_range, lone_value, of_rank, vector
from engine.ops.registry import op
from engine.ops.rules.masks import as_vector_rows, flattened_rows
from engine.ops.rules.padding import axis_of_one_rows
from engine.ops.rules.pointers import moved_rows
from engine.ops.rules.rows import SHAPE_ARGUMENTS, repeat_rows
from engine.ops.rules.shapes import scalar_shape
from engine.ops.rules.values import symbolic_source
from engine.ops.rules.views import inserted, reshaped_sizes, squeezed_axes


def _shape_vector_shape(node: Node) -> Shape:
    (tensor,) = node.inputs
    return (dims.unknown() if tensor.rank is None else tensor.rank,)


def _shapes_value(node: Node) -> Shape:
    return shape(node.inputs[0])


@op("Shape", shape=_shape_vector_shape, value=_shapes_value)
def shape_of(tensor: Array) -> tuple[int, ...]:
    return np.shape(tensor)


def _size_value(node: Node) -> Dim:
    return dims.product(shape(node.inputs[0]))


@op("Size", shape=scalar_shape, value=_size_value)
def size_of(tensor: Array) -> int:
    return np.size(tensor)


def _rank_value(node: Node) -> Dim:
    return rank(node.inputs[0])


@op("Rank", shape=scalar_shape, value=_rank_value)
def rank_of(tensor: Array) -> int:
    return np.ndim(tensor)


def _reshape_shape(node: Node) -> Shape:
    return reshaped_sizes(node.inputs[0].shape, sizes(node.inputs[1]))


def _reshaped_value(node: Node) -> Array:
    return symbolic_source(node)


def _reshape_rows(node: Node, states: list[State], analysis: RowAnalysis) -> State:
    if states == [Whole.ALL] + [SHARED] * (len(states) - 1):
        return Whole.ALL
    rows = rows_of(states, others=SHAPE_ARGUMENTS)
    source, result = shape(node.inputs[0]), shape(node.outputs[0])
    axis = rows_in(result, analysis).axis
    # In memory, as many blocks must come before the batch's stride as did before.
    outer = quotient(dims.product([*source[: rows.axis], rows.outer]), dims.product(result[:axis]))
    quotient(result[axis], dims.product([outer, unit(result[axis], analysis)]))
    return resized(replace(rows, axis=axis, outer=outer), source[rows.axis], result[axis], analysis)


@op(
    "Reshape",
    shape=_reshape_shape,
    value=_reshaped_value,
    rows=[_reshape_rows, flattened_rows, as_vector_rows, moved_rows],
)
def reshape(tensor: Array, shape: Array) -> Array:
    sizes = vector(np.atleast_1d(shape), "shape")
    if min(sizes, default=0) < -1:
        raise InvalidInput(f"Sizes must be -1 or more, but the shape is {sizes}.")
    if 0 in sizes and -1 in sizes:  # NumPy calls this ambiguous; TensorFlow leaves out the zeros
        known = math.prod(size for size in sizes if size > 0)
        sizes[sizes.index(-1)] = math.prod(filter(None, tensor.shape)) // known
    return tensor.reshape(sizes)


def _squeeze_shape(node: Node) -> Shape:
    axes = squeezed_axes(node)
    return tuple(size for axis, size in enumerate(shape(node.inputs[0])) if axis not in axes)


@op(
    "Squeeze",
    shape=_squeeze_shape,
    value=_reshaped_value,
    rows=[_reshape_rows, axis_of_one_rows, as_vector_rows, moved_rows],
)
def squeeze(tensor: Array, *, squeeze_dims: tuple[int, ...]) -> Array:
    axes = {normalize_axis_index(axis, tensor.ndim) for axis in squeeze_dims}
    if any(tensor.shape[axis] != 1 for axis in axes):
        raise InvalidInput(f"Axes {sorted(axes)} must have size 1 in shape {tensor.shape}.")
    return tensor.squeeze(tuple(axes) or None)


def _expand_dims_shape(node: Node) -> Shape:
    source = shape(node.inputs[0])
    return inserted(source, integer(node.inputs[1]), 1)


@op(
    "ExpandDims",
    shape=_expand_dims_shape,
    value=_reshaped_value,
    rows=[_reshape_rows, axis_of_one_rows, moved_rows],
)
def expand_dims(tensor: Array, axis: Array) -> Array:
    return np.expand_dims(tensor, lone_value(axis, "dim"))


def _broadcast_to_shape(node: Node) -> Shape:
    return sizes(node.inputs[1])


@op("BroadcastTo", shape=_broadcast_to_shape, rows=[repeat_rows, moved_rows])
def broadcast_to(tensor: Array, shape: Array) -> Array:
    sizes = check_allocation(vector(shape, "shape"), tensor.dtype)
    # A copy, because a view that repeats its values is slow or refused further on.
    return tensor if sizes == tensor.shape else np.broadcast_to(tensor, sizes).copy()


def _broadcast_arguments_shape(node: Node) -> Shape:
    return (max(len(sizes(tensor)) for tensor in node.inputs),)


def _broadcast_arguments_value(node: Node) -> Any:
    left, right = map(sizes, node.inputs)
    for pair in zip(left[::-1], right[::-1], strict=False):
        if 1 not in pair and pair[0] != pair[1]:
            raise Decline
    if dims.may_be_negative(*left, *right):
        raise Decline
    return dims.broadcast(left, right)


@op("BroadcastArgs", shape=_broadcast_arguments_shape, value=_broadcast_arguments_value)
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
