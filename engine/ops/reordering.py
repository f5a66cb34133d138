"""Ops that move a tensor's values around: transposes, reversals and block moves."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from engine.dtypes import Array
from engine.errors import InvalidInput
from engine.ops.array_arguments import in_range, of_least_rank, of_rank, of_shape, vector
from engine.ops.padding import cropped, padded, read_margins
from engine.ops.registry import op
from engine.ops.windows import channels_last, in_layout


@op("Transpose")
def transpose(tensor: Array, perm: Array) -> Array:
    return tensor.transpose(of_shape(perm, (tensor.ndim,), "perm").tolist())


@op("ConjugateTranspose")
def conjugate_transpose(tensor: Array, perm: Array) -> Array:
    return transpose(tensor.conj() if tensor.dtype.kind == "c" else tensor, perm)


@op("InvertPermutation")
def invert_permutation(order: Array) -> Array:
    inverse = np.full_like(of_rank(order, 1, "x"), -1)
    inverse[in_range(order, len(order), "x")] = np.arange(len(order))
    if (inverse < 0).any():
        raise InvalidInput(f"x is not a permutation: it lacks {inverse.argmin()}.")
    return inverse


@op("ReverseV2")
def reverse(tensor: Array, axis: Array) -> Array:
    return np.flip(tensor, tuple(vector(axis, "axis"))) if tensor.ndim and tensor.size else tensor


@op("Reverse")
def reverse_flagged(tensor: Array, dims: Array) -> Array:
    if not tensor.ndim:
        return tensor
    return reverse(tensor, np.flatnonzero(of_shape(dims, (tensor.ndim,), "dims")))


@op("ReverseSequence")
def reverse_sequence(tensor: Array, seq_lengths: Array, *, seq_dim: int, batch_dim: int) -> Array:
    if min(seq_dim, batch_dim) < 0:
        raise InvalidInput(f"seq_dim {seq_dim} and batch_dim {batch_dim} must not be negative.")
    rows = np.moveaxis(tensor, (batch_dim, seq_dim), (0, 1))
    count, steps = rows.shape[:2]
    in_range(of_shape(seq_lengths, (count,), "seq_lengths"), steps + 1, "seq_lengths")
    lengths, step = seq_lengths[:, None], np.arange(steps)
    result = rows[np.arange(count)[:, None], np.where(step < lengths, lengths - 1 - step, step)]
    return np.moveaxis(result, (0, 1), (batch_dim, seq_dim))


@op("Roll")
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


@op("SpaceToBatchND")
def space_to_batch(tensor: Array, block_shape: Array, paddings: Array) -> Array:
    block = _block_sizes(block_shape)
    count = len(block)
    tensor = padded(tensor, _on_spatial_axes(tensor, paddings, count, "paddings"))
    moved = np.moveaxis(_in_blocks(tensor, block), range(2, 2 * count + 1, 2), range(count))
    return moved.reshape(len(tensor) * math.prod(block), *moved.shape[count + 1 :])


@op("BatchToSpaceND")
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


@op("SpaceToDepth")
def space_to_depth(images: Array, *, block_size: int, data_format: str) -> Array:
    images = channels_last(of_rank(images, 4, "input"), data_format)
    blocks = _in_blocks(images, [block_size] * 2).swapaxes(2, 3)
    return in_layout(blocks.reshape(*blocks.shape[:3], math.prod(blocks.shape[3:])), data_format)


@op("DepthToSpace")
def depth_to_space(images: Array, *, block_size: int, data_format: str) -> Array:
    images = channels_last(of_rank(images, 4, "input"), data_format)
    batch, height, width, channels = images.shape
    depth, left_over = divmod(channels, block_size**2)
    if left_over:
        raise InvalidInput(f"{channels} channels are not a multiple of {block_size**2}.")
    blocks = images.reshape(batch, height, width, block_size, block_size, depth).swapaxes(2, 3)
    result = blocks.reshape(batch, height * block_size, width * block_size, depth)
    return in_layout(result, data_format)
