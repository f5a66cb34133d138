"""Ops that cut out a box of a tensor, or replace one."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from engine.dtypes import Array
from engine.errors import InvalidInput
from engine.ops.array_arguments import of_shape, vector, zeros
from engine.ops.registry import Effect, op
from engine.ops.variables import Variable


@op("Slice")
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


def strided_slice_index(
    rank: int, begin: Sequence, end: Sequence, strides: Sequence, attrs: Mapping[str, Any]
) -> tuple[slice | int | None, ...]:
    """The NumPy index of a StridedSlice: None for a new axis, and one entry for each old one.

    The entries of `begin` and `end` are only passed along, so they may be symbols.
    """
    if not len(begin) == len(end) == len(strides):
        raise InvalidInput(
            "begin, end and strides must be equally long, "
            f"but have {len(begin)}, {len(end)} and {len(strides)} entries."
        )
    if attrs["ellipsis_mask"].bit_count() > 1:
        raise InvalidInput("A slice may have only one ellipsis.")
    index: list[slice | int | None] = []
    ellipsis = None
    for position, stride in enumerate(strides):
        bit = 1 << position
        if attrs["ellipsis_mask"] & bit:
            ellipsis = position
        elif attrs["new_axis_mask"] & bit:
            index.append(None)
        elif stride == 0:
            raise InvalidInput(f"strides[{position}] must not be zero.")
        elif attrs["shrink_axis_mask"] & bit:
            if stride < 0:
                raise InvalidInput(f"strides[{position}] must be positive for a single index.")
            index.append(begin[position])
        else:
            start = None if attrs["begin_mask"] & bit else begin[position]
            index.append(slice(start, None if attrs["end_mask"] & bit else end[position], stride))
    used = sum(entry is not None for entry in index)
    if used > rank:
        raise InvalidInput(f"The slice indexes {used} axes, but the tensor has {rank}.")
    where = len(index) if ellipsis is None else ellipsis
    return (*index[:where], *[slice(None)] * (rank - used), *index[where:])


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


@op("StridedSlice")
@_given_index
def strided_slice(tensor: Array, index: tuple) -> Array:
    return tensor[index]


@op("TensorStridedSliceUpdate")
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
