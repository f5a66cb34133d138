"""Ops that move a tensor's values around: transposes, reversals and block moves."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from engine.analysis.rows import RowAnalysis
from engine.analysis.states import Rows, State, rows_of
from engine.dtypes import Array
from engine.errors import InvalidInput
from engine.ir import dims
from engine.ir.decline import require
from engine.ir.dims import Shape
from engine.ir.facts import integers, shape, shape_of_least_rank, shape_of_rank, symbolic_value
from engine.ir.graph import Node
from engine.ops.arguments import in_range, of_least_rank, of_rank, of_shape, vector
from engine.ops.core.padding import cropped, padded, read_margins
from engine.ops.registry import op
from engine.ops.rules.padding import step_by_step_rows
from engine.ops.rules.pointers import moved_rows
from engine.ops.rules.rows import along_axes_rows, per_image_rows
from engine.ops.rules.shapes import same_shape
from engine.ops.rules.values import symbolic_source
from engine.ops.rules.views import permutation


def _transpose_shape(node: Node) -> Shape:
    return tuple(shape(node.inputs[0])[axis] for axis in permutation(node))


def _transpose_value(node: Node) -> Array:
    return symbolic_source(node).transpose(integers(node.inputs[1]))


def _transpose_rows(node: Node, states: list[State], _: RowAnalysis) -> State:
    rows = rows_of(states)
    return replace(rows, axis=permutation(node).index(rows.axis))


@op(
    "Transpose",
    shape=_transpose_shape,
    value=_transpose_value,
    rows=[_transpose_rows, step_by_step_rows, moved_rows],
)
def transpose(tensor: Array, perm: Array) -> Array:
    return tensor.transpose(of_shape(perm, (tensor.ndim,), "perm").tolist())


@op("ConjugateTranspose")
def conjugate_transpose(tensor: Array, perm: Array) -> Array:
    return transpose(tensor.conj() if tensor.dtype.kind == "c" else tensor, perm)


@op("InvertPermutation", shape=same_shape)
def invert_permutation(order: Array) -> Array:
    inverse = np.full_like(of_rank(order, 1, "x"), -1)
    inverse[in_range(order, len(order), "x")] = np.arange(len(order))
    if (inverse < 0).any():
        raise InvalidInput(f"x is not a permutation: it lacks {inverse.argmin()}.")
    return inverse


@op("Reverse", schema="ReverseV2", shape=same_shape, rows=[along_axes_rows])
def reverse(tensor: Array, axis: Array) -> Array:
    return np.flip(tensor, tuple(vector(axis, "axis"))) if tensor.ndim and tensor.size else tensor


@op("ReverseByMask", schema="Reverse", shape=same_shape)
def reverse_flagged(tensor: Array, dims: Array) -> Array:
    if not tensor.ndim:
        return tensor
    return reverse(tensor, np.flatnonzero(of_shape(dims, (tensor.ndim,), "dims")))


def _reverse_sequence_rows(node: Node, states: list[State], _: RowAnalysis) -> State:
    rows = rows_of(states[:1])
    require(rows.axis == node.attrs["batch_dim"] and states[1] == replace(rows, axis=0))
    return rows


@op("ReverseSequence", shape=same_shape, rows=[_reverse_sequence_rows])
def reverse_sequence(tensor: Array, seq_lengths: Array, *, seq_dim: int, batch_dim: int) -> Array:
    if min(seq_dim, batch_dim) < 0:
        raise InvalidInput(f"seq_dim {seq_dim} and batch_dim {batch_dim} must not be negative.")
    rows = np.moveaxis(tensor, (batch_dim, seq_dim), (0, 1))
    count, steps = rows.shape[:2]
    in_range(of_shape(seq_lengths, (count,), "seq_lengths"), steps + 1, "seq_lengths")
    lengths, step = seq_lengths[:, None], np.arange(steps)
    result = rows[np.arange(count)[:, None], np.where(step < lengths, lengths - 1 - step, step)]
    return np.moveaxis(result, (0, 1), (batch_dim, seq_dim))


@op("Roll", shape=same_shape, rows=[along_axes_rows])
def roll(tensor: Array, shift: Array, axis: Array) -> Array:
    of_least_rank(tensor, 1, "input")
    shifts = vector(np.atleast_1d(of_shape(shift, axis.shape, "shift")), "shift")
    totals = [0] * tensor.ndim
    for along, amount in zip(axis.ravel().tolist(), shifts, strict=True):
        totals[normalize_axis_index(along, tensor.ndim)] += amount
    return np.roll(tensor, totals, tuple(range(tensor.ndim)))


def _block_sizes(block_shape: Array) -> list[int]:
    block = vector(block_shape, "block_shape")
    if min(block, default=1) < 1:
        raise InvalidInput(f"block_shape must be positive, but is {block}.")
    return block


def _on_spatial_axes(tensor: Array, margins: Array, count: int, name: str) -> list[Sequence[int]]:
    rest = of_least_rank(tensor, count + 1, "input").ndim - count - 1
    return [(0, 0), *read_margins(margins, count, name), *[(0, 0)] * rest]


def _in_blocks(tensor: Array, block: list[int]) -> Array:
    """Split each axis after the first in two: which block, and where in the block."""
    spatial = tensor.shape[1 : len(block) + 1]
    if any(size % step for size, step in zip(spatial, block, strict=True)):
        raise InvalidInput(f"Sizes {spatial} must be multiples of the block shape {block}.")
    halves = [n for size, step in zip(spatial, block, strict=True) for n in (size // step, step)]
    return tensor.reshape(len(tensor), *halves, *tensor.shape[len(block) + 1 :])


def _space_to_batch_shape(node: Node) -> Shape:
    blocks = integers(node.inputs[1])
    batch, *rest = shape_of_least_rank(node.inputs[0], 1 + len(blocks))
    require(shape(node.inputs[2]) == (len(blocks), 2))
    spatial = [
        dims.floor_divide(dims.total([rest[axis], *pads]), blocks[axis])
        for axis, pads in enumerate(symbolic_value(node.inputs[2]))
    ]
    return (dims.product([batch, *blocks]), *spatial, *rest[len(blocks) :])


def _blocks_and_batch_rows(node: Node, states: list[State], _: RowAnalysis) -> State:
    rows, blocks = rows_of(states), dims.product(integers(node.inputs[1]))
    grows = node.op == "SpaceToBatchND"
    outer = dims.product([rows.outer, blocks]) if grows else dims.exact_quotient(rows.outer, blocks)
    require(type(rows) is Rows and rows.axis == 0 and outer is not None)
    return Rows(0, outer or 1)


@op("SpaceToBatchND", shape=_space_to_batch_shape, rows=[_blocks_and_batch_rows])
def space_to_batch(tensor: Array, block_shape: Array, paddings: Array) -> Array:
    block = _block_sizes(block_shape)
    count = len(block)
    tensor = padded(tensor, _on_spatial_axes(tensor, paddings, count, "paddings"))
    moved = np.moveaxis(_in_blocks(tensor, block), range(2, 2 * count + 1, 2), range(count))
    return moved.reshape(len(tensor) * math.prod(block), *moved.shape[count + 1 :])


def _batch_to_space_shape(node: Node) -> Shape:
    blocks = integers(node.inputs[1])
    batch, *rest = shape_of_least_rank(node.inputs[0], 1 + len(blocks))
    require(shape(node.inputs[2]) == (len(blocks), 2))
    spatial = [
        dims.subtract(dims.product([rest[axis], blocks[axis]]), dims.total(crops))
        for axis, crops in enumerate(symbolic_value(node.inputs[2]))
    ]
    return (dims.floor_divide(batch, dims.product(blocks)), *spatial, *rest[len(blocks) :])


@op("BatchToSpaceND", shape=_batch_to_space_shape, rows=[_blocks_and_batch_rows])
def batch_to_space(tensor: Array, block_shape: Array, crops: Array) -> Array:
    block = _block_sizes(block_shape)
    count = len(block)
    margins = _on_spatial_axes(tensor, crops, count, "crops")
    batch, left_over = divmod(len(tensor), math.prod(block))
    if left_over:
        raise InvalidInput(f"The batch of {len(tensor)} is not a multiple of blocks of {block}.")
    split = tensor.reshape(*block, batch, *tensor.shape[1:])
    moved = np.moveaxis(split, range(count), range(2, 2 * count + 1, 2))
    spatial = [size * step for size, step in zip(tensor.shape[1:], block, strict=False)]
    return cropped(moved.reshape(batch, *spatial, *tensor.shape[count + 1 :]), margins)


@op("SpaceToBatch")
def image_to_batch(images: Array, paddings: Array, *, block_size: int) -> Array:
    return space_to_batch(of_rank(images, 4, "input"), np.full(2, block_size), paddings)


@op("BatchToSpace")
def batch_to_image(images: Array, crops: Array, *, block_size: int) -> Array:
    return batch_to_space(of_rank(images, 4, "input"), np.full(2, block_size), crops)


def _depth_and_space_shape(node: Node) -> Shape:
    source, block = shape_of_rank(node.inputs[0], 4), node.attrs["block_size"]
    channel_axis = node.attrs["axis"]
    result = [source[0]]
    for axis in (1, 2, 3):
        factor = block * block if axis == channel_axis else block
        grows = (axis == channel_axis) == (node.op == "SpaceToDepth")
        size = source[axis]
        result.append(dims.product([size, factor]) if grows else dims.floor_divide(size, factor))
    return tuple(result)


@op("SpaceToDepth", schema="", shape=_depth_and_space_shape, rows=[per_image_rows])
def space_to_depth(images: Array, *, block_size: int, axis: int) -> Array:
    images = np.moveaxis(of_rank(images, 4, "input"), axis, -1)
    blocks = _in_blocks(images, [block_size] * 2).swapaxes(2, 3)
    return np.moveaxis(blocks.reshape(*blocks.shape[:3], math.prod(blocks.shape[3:])), -1, axis)


@op("DepthToSpace", schema="", shape=_depth_and_space_shape, rows=[per_image_rows])
def depth_to_space(images: Array, *, block_size: int, axis: int) -> Array:
    images = np.moveaxis(of_rank(images, 4, "input"), axis, -1)
    batch, height, width, channels = images.shape
    depth, left_over = divmod(channels, block_size**2)
    if left_over:
        raise InvalidInput(f"{channels} channels are not a multiple of {block_size**2}.")
    blocks = images.reshape(batch, height, width, block_size, block_size, depth).swapaxes(2, 3)
    result = blocks.reshape(batch, height * block_size, width * block_size, depth)
    return np.moveaxis(result, -1, axis)
