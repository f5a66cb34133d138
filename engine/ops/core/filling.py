"""Ops that make a tensor from a shape and a rule."""

from dataclasses import replace

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from engine.analysis.rows import RowAnalysis, rows_in
from engine.analysis.states import SHARED, SIZES, State, rows_of
from engine.dtypes import Array, DType, is_float
from engine.errors import InvalidInput
from engine.ir import dims
from engine.ir.decline import require
from engine.ir.dims import Shape
from engine.ir.facts import axis_index, known, one_size, rank, shape
from engine.ir.graph import Node
from engine.limits import check_allocation
from engine.ops.arguments import filled, lone_value, of_rank, scalar, vector, zeros
from engine.ops.operands import widen
from engine.ops.registry import op
from engine.ops.rules.kinds import UNARY
from engine.ops.rules.masks import steps_rows
from engine.ops.rules.offsets import uniform_splits_rows
from engine.ops.rules.padding import step_by_step_rows
from engine.ops.rules.pointers import row_numbers_rows
from engine.ops.rules.shapes import filled_shape
from engine.ops.rules.splits import positions_rows
from engine.ops.rules.views import inserted


def _fill_rows(node: Node, states: list[State], analysis: RowAnalysis) -> State:
    require(states == [SIZES, SHARED])
    return rows_in(shape(node.outputs[0]), analysis)


@op("Fill", shape=filled_shape, rows=[_fill_rows])
def fill(dims: Array, value: Array) -> Array:
    return filled(vector(np.atleast_1d(dims), "dims"), lone_value(value, "value"), value.dtype)


@op("Empty", shape=filled_shape)
def empty(shape: Array, *, dtype: DType) -> Array:
    return zeros(vector(shape, "shape"), dtype)


@op("ZerosLike", like=UNARY)
def zeros_like(tensor: Array) -> Array:
    return zeros(tensor.shape, tensor.dtype)


@op("OnesLike", like=UNARY)
def ones_like(tensor: Array) -> Array:
    return np.ones(tensor.shape, tensor.dtype)


def _range_shape(node: Node) -> Shape:
    if node.dtypes[0].kind != "i":
        return dims.unknowns(1)
    start, limit, delta = map(one_size, node.inputs)
    if delta == 1:
        return (dims.subtract(limit, start),)
    require(delta != 0)
    if not any(map(dims.symbols, (start, limit, delta))):
        return (len(range(known(start), known(limit), known(delta))),)
    return (dims.derived("range", start, limit, delta),)


@op(
    "Range",
    shape=_range_shape,
    rows=[steps_rows, row_numbers_rows, uniform_splits_rows, positions_rows],
)
def make_range(start: Array, limit: Array, delta: Array) -> Array:
    first, end = lone_value(start, "start"), lone_value(limit, "limit")
    step = lone_value(delta, "delta")
    if not ((step > 0 and first <= end) or (step < 0 and first >= end)):
        raise InvalidInput(f"Steps of {step} do not lead from {first} to {end}.")
    if is_float(start.dtype):  # the count depends on rounding in the tensors' own dtype
        count = np.ceil((limit - start) / delta).item()
    else:
        count = -((first - end) // step)
    (count,) = check_allocation([count], start.dtype)
    return start.ravel() + np.arange(count).astype(start.dtype) * delta.ravel()


@op("LinSpace")
def lin_space(start: Array, stop: Array, num: Array) -> Array:
    first, last = widen(of_rank(start, 0, "start")), widen(of_rank(stop, 0, "stop"))
    if (count := scalar(num, "num")) <= 0:
        raise InvalidInput(f"num must be positive, but is {count}.")
    check_allocation([count], first.dtype)
    return np.linspace(first, last, count)


def _one_hot_shape(node: Node) -> Shape:
    return inserted(shape(node.inputs[0]), node.attrs["axis"], one_size(node.inputs[1]))


def _one_hot_rows(node: Node, states: list[State], _: RowAnalysis) -> State:
    rows, axis = rows_of(states), axis_index(node.attrs["axis"], rank(node.outputs[0]))
    return replace(rows, axis=rows.axis + (axis <= rows.axis))


@op("OneHot", shape=_one_hot_shape, rows=[_one_hot_rows, step_by_step_rows])
def one_hot(indices: Array, depth: Array, on_value: Array, off_value: Array, *, axis: int) -> Array:
    if axis < -1:
        raise InvalidInput(f"axis must be -1 or more, but is {axis}.")
    axis, count = normalize_axis_index(axis, indices.ndim + 1), scalar(depth, "depth")
    shape = (*indices.shape[:axis], count, *indices.shape[axis:])
    result = filled(shape, scalar(off_value, "off_value"), off_value.dtype)
    of_rank(on_value, 0, "on_value")
    if result.size:
        flat = indices.reshape(-1, int(np.prod(indices.shape[axis:])))
        before, after = np.nonzero((flat >= 0) & (flat < count))
        result.reshape(len(flat), count, -1)[before, flat[before, after], after] = on_value
    return result
