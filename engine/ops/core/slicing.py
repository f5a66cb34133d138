"""Ops that cut out a box of a tensor, or replace one."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from engine.analysis.rows import RowAnalysis
from engine.analysis.states import State, rows_of
from engine.dtypes import Array
from engine.errors import InvalidInput
from engine.ir import dims
from engine.ir.decline import Decline, in_step, require
from engine.ir.dims import Dim, Shape
from engine.ir.facts import integers, known, rank, replaced, shape, sizes, static_shape
from engine.ir.graph import Node
from engine.ir.op import Effect
from engine.ops.arguments import of_shape, vector, zeros
from engine.ops.registry import op
from engine.ops.rules.offsets import starts_or_ends_rows
from engine.ops.rules.padding import truncated_rows
from engine.ops.rules.pointers import columns_rows
from engine.ops.rules.rows import SHAPE_ARGUMENTS
from engine.ops.rules.shapes import same_shape
from engine.ops.rules.splits import part_of_splits_rows
from engine.ops.rules.values import symbolic_source
from engine.ops.rules.views import slice_index, strided_slice_index, takes_whole_axis
from engine.ops.variable import Variable


def _slice_shape(node: Node) -> Shape:
    def length(whole: Dim, begin: Dim, size: Dim) -> Dim:
        if size == -1:
            return dims.subtract(whole, begin)
        if dims.may_be_negative(size) and dims.symbols(size):
            return dims.derived("slice", whole, begin, size)
        return size

    source, begin, size = node.inputs
    return tuple(map(length, shape(source), sizes(begin), sizes(size)))


def _slice_value(node: Node) -> Array:
    starts, lengths = integers(node.inputs[1]), static_shape(node.outputs[0])
    if min(starts, default=0) < 0 or not len(starts) == len(lengths) == rank(node.inputs[0]):
        raise Decline
    return symbolic_source(node)[tuple(slice(a, a + n) for a, n in in_step(starts, lengths))]


def _slice_rows(node: Node, states: list[State], analysis: RowAnalysis) -> State:
    rows = rows_of(states, others=SHAPE_ARGUMENTS)
    begin, size = sizes(node.inputs[1]), sizes(node.inputs[2])
    require(begin[rows.axis] == 0 and size[rows.axis] in (-1, shape(node.inputs[0])[rows.axis]))
    require(analysis.is_shared(*begin, *replaced(size, rows.axis)))
    return rows


@op("Slice", shape=_slice_shape, value=_slice_value, rows=[_slice_rows])
def slice_box(tensor: Array, begin: Array, size: Array) -> Array:
    starts = of_shape(begin, (tensor.ndim,), "begin").tolist()
    lengths = of_shape(size, (tensor.ndim,), "size").tolist()
    index: list[Any] = []
    for start, length, limit in zip(starts, lengths, tensor.shape, strict=True):
        stop = limit if length == -1 else start + length
        if not 0 <= start <= stop <= limit:
            raise InvalidInput(
                f"A slice of size {lengths} at {starts} does not fit in shape {tensor.shape}."
            )
        index.append(slice(start, stop))
    return tensor[(*index, ...)]


def _given_index(function: Callable[..., Any]) -> Callable[..., Any]:
    """A kernel that hands `function` an index in place of begin, end, strides and the masks."""

    def kernel(
        target: Array | Variable,
        begin: Array,
        end: Array,
        strides: Array,
        *rest: Array,
        begin_mask: int,
        end_mask: int,
        ellipsis_mask: int,
        new_axis_mask: int,
        shrink_axis_mask: int,
    ) -> Any:
        masks = {
            "begin_mask": begin_mask,
            "end_mask": end_mask,
            "ellipsis_mask": ellipsis_mask,
            "new_axis_mask": new_axis_mask,
            "shrink_axis_mask": shrink_axis_mask,
        }
        rank = (target.read() if isinstance(target, Variable) else target).ndim
        bounds = vector(begin, "begin"), vector(end, "end"), vector(strides, "strides")
        # With the ellipsis, a single cell is still an array.
        return function(target, (*strided_slice_index(rank, *bounds, masks), ...), *rest)

    return kernel


def _length_within(item: slice, size: Dim) -> Dim | None:
    """The length of a slice, if its bounds are certain to need no clamping."""

    def place(bound: Dim | None, default: Dim) -> Dim:
        if bound is None:
            return default
        return dims.add(size, bound) if isinstance(bound, int) and bound < 0 else bound

    start, stop = place(item.start, 0), place(item.stop, size)
    ordered = all(map(dims.at_least, (start, stop, size), (0, start, stop)))
    if ordered and (item.step or 1) > 1:  # as every n-th of some row splits
        steps = dims.exact_quotient(dims.subtract(stop, dims.add(start, 1)), item.step)
        return None if steps is None else dims.add(steps, 1)
    return dims.subtract(stop, start) if ordered and item.step in (None, 1) else None


def _strided_slice_shape(node: Node) -> Shape:
    source, result = iter(shape(node.inputs[0])), list[Dim]()
    for item in slice_index(node):
        size = 1 if item is None else next(source)
        if item is None or takes_whole_axis(item, size):
            result.append(size)
        elif isinstance(item, slice):
            bounds = [bound for bound in (size, item.start, item.stop) if bound is not None]
            if dims.symbols(size) and (length := _length_within(item, size)) is not None:
                result.append(length)
            elif any(map(dims.symbols, bounds)):
                form = ("[::]", item.start is None, item.stop is None, item.step)
                result.append(dims.derived(form, *bounds))
            else:
                result.append(len(range(known(size))[item]))
    return tuple(result)


def _strided_slice_value(node: Node) -> Any:
    return np.array(symbolic_source(node)[slice_index(node)], object)


def _strided_slice_rows(node: Node, states: list[State], analysis: RowAnalysis) -> State:
    rows = rows_of(states, others=SHAPE_ARGUMENTS)
    source_axis, result_axis, found = 0, 0, 0
    for item in slice_index(node):
        if item is not None and source_axis == rows.axis:
            require(takes_whole_axis(item, shape(node.inputs[0])[rows.axis]))
            found = result_axis
        else:
            bounds = (item.start, item.stop) if isinstance(item, slice) else (item,)
            require(analysis.is_shared(*(bound for bound in bounds if bound is not None)))
        source_axis += item is not None
        result_axis += item is None or isinstance(item, slice)
    return replace(rows, axis=found)


@op(
    "StridedSlice",
    shape=_strided_slice_shape,
    value=_strided_slice_value,
    rows=[
        _strided_slice_rows,
        truncated_rows,
        columns_rows,
        starts_or_ends_rows,
        part_of_splits_rows,
    ],
)
@_given_index
def strided_slice(tensor: Array, index: tuple) -> Array:
    return tensor[index]


@op("TensorStridedSliceUpdate", shape=same_shape)
@_given_index
def strided_slice_update(tensor: Array, index: tuple, value: Array) -> Array:
    return _replaced(tensor, index, value)


@op("ResourceStridedSliceAssign", "StridedSliceAssign", effect=Effect.WRITES)
@_given_index
def strided_slice_assign(variable: Variable, index: tuple, value: Array) -> Variable:
    variable.value = _replaced(variable.read(), index, value)
    return variable


def _replaced(tensor: Array, index: tuple, value: Array) -> Array:
    result = tensor.copy()
    if result[index].size:
        result[index] = value
    return result


@_given_index
def _spread_slice(tensor: Array, index: tuple, gradients: Array) -> Array:
    tensor[index] = of_shape(gradients, tensor[index].shape, "dy")
    return tensor


@op("StridedSliceGrad")
def strided_slice_gradient(
    shape: Array,
    *operands: Array,
    begin_mask: int,
    end_mask: int,
    ellipsis_mask: int,
    new_axis_mask: int,
    shrink_axis_mask: int,
) -> Array:
    return _spread_slice(
        zeros(vector(shape, "shape"), operands[-1].dtype),
        *operands,
        begin_mask=begin_mask,
        end_mask=end_mask,
        ellipsis_mask=ellipsis_mask,
        new_axis_mask=new_axis_mask,
        shrink_axis_mask=shrink_axis_mask,
    )
