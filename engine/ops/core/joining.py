"""Ops that join tensors along an axis, or take them apart."""

from dataclasses import replace
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from engine.analysis.rows import RowAnalysis
from engine.analysis.states import SHARED, Rows, State, Whole, rows_of
from engine.dtypes import Array
from engine.errors import InvalidInput
from engine.ir import dims
from engine.ir.decline import Decline, in_step, only, require
from engine.ir.dims import Shape
from engine.ir.facts import (
    axis_index,
    integer,
    rank,
    replaced,
    shape,
    size_along,
    sizes,
    static_shape,
    symbolic_value,
)
from engine.ir.graph import Node
from engine.limits import check_allocation
from engine.ops.arguments import lone_value, of_shape, scalar, vector
from engine.ops.operands import check_same_shapes
from engine.ops.registry import op
from engine.ops.rules.masks import repeated_rows, sizes_with_longest_rows
from engine.ops.rules.offsets import splits_from_ends_rows
from engine.ops.rules.padding import joined_along_padding_rows, step_by_step_rows
from engine.ops.rules.pointers import coordinates_rows, moved_rows
from engine.ops.rules.rows import along_axes_rows, repeat_rows
from engine.ops.rules.splits import stacked_rows
from engine.ops.rules.values import symbolic_source
from engine.ops.rules.views import inserted, part_sizes


def _columns(shapes: list[Shape]) -> list[Shape]:
    return list(in_step(*shapes))


def _pack_shape(node: Node) -> Shape:
    columns = _columns(
        [t.shape for t in node.inputs if t.shape is not None] or [shape(node.inputs[0])]
    )
    return inserted(tuple(dims.same(*c) for c in columns), node.attrs["axis"], len(node.inputs))


def _pack_value(node: Node) -> Array:
    return np.stack(list(map(symbolic_value, node.inputs)), node.attrs["axis"])


def _alike(states: list[State]) -> Rows:
    rows = only(set(states))
    require(isinstance(rows, Rows))
    return rows


def _pack_rows(node: Node, states: list[State], _: RowAnalysis) -> State:
    if set(states) <= {SHARED, Whole.ALL}:
        return Whole.ALL
    rows, axis = _alike(states), axis_index(node.attrs["axis"], rank(node.outputs[0]))
    return replace(rows, axis=rows.axis + (axis <= rows.axis))


@op(
    "Pack",
    shape=_pack_shape,
    value=_pack_value,
    rows=[_pack_rows, sizes_with_longest_rows, coordinates_rows],
)
def pack(values: list[Array], *, axis: int) -> Array:
    check_same_shapes(*values)
    return np.stack(values, axis)


def _unpack_shape(node: Node) -> list[Shape | None]:
    return [replaced(shape(node.inputs[0]), node.attrs["axis"])] * len(node.outputs)


def _unpack_value(node: Node) -> list[Any]:
    return list(np.moveaxis(symbolic_source(node), node.attrs["axis"], 0))


def _unpack_rows(node: Node, states: list[State], _: RowAnalysis) -> State:
    rows, axis = rows_of(states), axis_index(node.attrs["axis"], rank(node.inputs[0]))
    require(axis != rows.axis)
    return replace(rows, axis=rows.axis - (axis < rows.axis))


@op("Unpack", shape=_unpack_shape, value=_unpack_value, rows=[_unpack_rows])
def unpack(value: Array, *, num: int, axis: int) -> list[Array]:
    parts = np.moveaxis(value, axis, 0)
    if len(parts) != num:
        raise InvalidInput(f"Axis {axis} must have size {num}, but the shape is {value.shape}.")
    return [parts[position, ...] for position in range(num)]


def _concat_shape(node: Node) -> Shape:
    columns = _columns(list(map(shape, node.inputs[:-1])))
    joined = axis_index(integer(node.inputs[-1]), len(columns))
    return tuple(dims.total(c) if i == joined else dims.same(*c) for i, c in enumerate(columns))


def _concat_value(node: Node) -> Array:
    return np.concatenate(list(map(symbolic_value, node.inputs[:-1])), integer(node.inputs[-1]))


def _concat_rows(node: Node, states: list[State], _: RowAnalysis) -> State:
    rows = _alike(states[:-1])
    require(axis_index(integer(node.inputs[-1]), rank(node.outputs[0])) != rows.axis)
    return rows


@op(
    "Concat",
    schema="ConcatV2",
    shape=_concat_shape,
    value=_concat_value,
    rows=[
        _concat_rows,
        step_by_step_rows,
        joined_along_padding_rows,
        coordinates_rows,
        splits_from_ends_rows,
        stacked_rows,
    ],
)
def concat(values: list[Array], axis: Array) -> Array:
    # A loop that joins a tensor to itself doubles it every time.
    check_allocation([sum(value.size for value in values)], values[0].dtype)
    return np.concatenate(values, lone_value(axis, "axis"))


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


def _split_shape(node: Node) -> list[Shape | None]:
    axis, source, count = integer(node.inputs[0]), shape(node.inputs[1]), len(node.outputs)
    return [replaced(source, axis, dims.floor_divide(size_along(source, axis), count))] * count


def _split_value(node: Node) -> list[Array]:
    return np.split(symbolic_source(node, 1), len(node.outputs), integer(node.inputs[0]))


@op("Split", shape=_split_shape, value=_split_value, rows=[along_axes_rows])
def split(split_dim: Array, value: Array, *, num_split: int) -> list[Array]:
    axis = normalize_axis_index(scalar(split_dim, "split_dim"), value.ndim)
    size, left_over = divmod(value.shape[axis], num_split)
    if left_over:
        raise InvalidInput(f"Axis {axis} of shape {value.shape} has no {num_split} equal parts.")
    return _parts(value, [size] * num_split, axis)


def _split_v_shape(node: Node) -> list[Shape | None]:
    source, parts, axis = shape(node.inputs[0]), part_sizes(node), integer(node.inputs[2])
    if dims.may_be_negative(*(part for part in parts if part != -1)):
        return [replaced(source, axis, dims.unknown()) for _ in parts]
    rest = dims.subtract(size_along(source, axis), dims.total(part for part in parts if part != -1))
    return [replaced(source, axis, rest if part == -1 else part) for part in parts]


def _split_v_value(node: Node) -> list[Array]:
    items, lengths = symbolic_source(node), [static_shape(t)[0] for t in node.outputs]
    if items.ndim != 1 or sum(lengths) != len(items):
        raise Decline
    return np.split(items, np.cumsum(lengths[:-1]))


@op("SplitV", shape=_split_v_shape, value=_split_v_value, rows=[along_axes_rows])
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


def _tile_shape(node: Node) -> Shape:
    return tuple(map(dims.product, in_step(shape(node.inputs[0]), sizes(node.inputs[1]))))


@op("Tile", shape=_tile_shape, rows=[repeat_rows, repeated_rows, moved_rows])
def tile(value: Array, multiples: Array) -> Array:
    counts = of_shape(multiples, (value.ndim,), "multiples").tolist()
    if min(counts, default=0) < 0:
        raise InvalidInput(f"multiples must not be negative, but is {counts}.")
    shape = check_allocation(map(int.__mul__, value.shape, counts), value.dtype)
    return np.empty(shape, value.dtype) if 0 in shape else np.tile(value, counts)
