"""Ops that add a border to a tensor."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from engine.analysis.rows import RowAnalysis
from engine.analysis.states import State, rows_of
from engine.dtypes import Array
from engine.errors import InvalidInput
from engine.ir import dims
from engine.ir.decline import in_step, require
from engine.ir.dims import Shape
from engine.ir.facts import shape, symbolic_value
from engine.ir.graph import Node
from engine.limits import check_allocation
from engine.ops.arguments import filled, of_shape, scalar, zeros
from engine.ops.registry import op
from engine.ops.rules.padding import padded_further_rows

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


def _pad_shape(node: Node) -> Shape:
    require(shape(node.inputs[1])[1:] == (2,))
    pairs = in_step(shape(node.inputs[0]), symbolic_value(node.inputs[1]))
    return tuple(dims.total([size, *pads]) for size, pads in pairs)


def _pad_rows(node: Node, states: list[State], _: RowAnalysis) -> State:
    require(list(symbolic_value(node.inputs[1])[rows_of(states).axis]) == [0, 0])
    return states[0]


@op("Pad", schema="PadV2", shape=_pad_shape, rows=[_pad_rows, padded_further_rows])
def pad(tensor: Array, paddings: Array, constant_values: Array) -> Array:
    value = scalar(constant_values, "constant_values")
    return padded(tensor, read_margins(paddings, tensor.ndim), value)


@op("MirrorPad", shape=_pad_shape, rows=[_pad_rows])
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
