"""Ops that add a border to a tensor."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from engine.dtypes import Array
from engine.errors import InvalidInput
from engine.limits import check_allocation
from engine.ops.array_arguments import filled, of_shape, scalar, zeros
from engine.ops.registry import op

Margins = Sequence[Sequence[int]]  # (before, after) for each axis


def read_margins(paddings: Array, rank: int, name: str = "paddings") -> Margins:
    if (of_shape(paddings, (rank, 2), name) < 0).any():
        raise InvalidInput(f"{name} must not be negative, but is {paddings.tolist()}.")
    return paddings.tolist()


def _padded_shape(tensor: Array, margins: Margins) -> list[int]:
    return [size + sum(margin) for size, margin in zip(tensor.shape, margins, strict=True)]


def padded(tensor: Array, margins: Margins, value: Any = None) -> Array:
    """`value` is the dtype's zero unless given."""
    if not any(map(any, margins)):
        return tensor
    shape, dtype = _padded_shape(tensor, margins), tensor.dtype
    result = zeros(shape, dtype) if value is None else filled(shape, value, dtype)
    cropped(result, margins)[...] = tensor
    return result


def cropped(tensor: Array, margins: Margins) -> Array:
    pairs = list(zip(tensor.shape, margins, strict=True))
    if any(sum(margin) > size for size, margin in pairs):
        raise InvalidInput(f"Crops of {margins} are more than shape {tensor.shape} holds.")
    return tensor[tuple(slice(before, size - after) for size, (before, after) in pairs)]


@op("Pad", "PadV2")
def pad(tensor: Array, paddings: Array, constant_values: Array | None = None) -> Array:
    value = None if constant_values is None else scalar(constant_values, "constant_values")
    return padded(tensor, read_margins(paddings, tensor.ndim), value)


@op("MirrorPad")
def mirror_pad(tensor: Array, paddings: Array, *, mode: str) -> Array:
    margins = read_margins(paddings, tensor.ndim)
    edge = int(mode == "REFLECT")  # which is not repeated
    for size, margin in zip(tensor.shape, margins, strict=True):
        if max(margin) > max(size - edge, 0):
            raise InvalidInput(f"Shape {tensor.shape} is too small for {mode} paddings {margins}.")
    check_allocation(_padded_shape(tensor, margins), tensor.dtype)
    if not tensor.ndim:
        return tensor
    return np.pad(tensor, paddings, "reflect" if edge else "symmetric")
