"""TF1's tensor arrays and stacks: resources that one call makes and changes in place.

The `flow` that the ops pass along is a number with no meaning, which only puts them in order.
"""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from engine.dtypes import Array, DType
from engine.errors import InvalidInput
from engine.ir.op import Effect
from engine.limits import check_allocation
from engine.ops.arguments import of_least_rank, of_shape, scalar, vector
from engine.ops.lists.row_rules import (
    blank_list_rows,
    list_length_rows,
    list_read_rows,
    list_scatter_rows,
    list_stack_rows,
    list_write_rows,
)
from engine.ops.lists.shape_rules import (
    gather_array_shape,
    length_value,
    list_concat_shape,
    new_array_shape,
    read_array_shape,
    write_array_shape,
)
from engine.ops.lists.values import (
    Partial,
    blank,
    check_dtype,
    check_item,
    check_size,
    defined,
    merged,
    pieces,
    stacked,
    unstacked,
)
from engine.ops.registry import op
from engine.ops.rules.shapes import scalar_shape

_SCRATCH = Effect.SCRATCH


@dataclass(eq=False)
class TensorArray:
    dtype: DType
    element_shape: Partial
    size: int
    grows: bool = False
    clears: bool = True  # an item can be read once
    identical_shapes: bool = False
    is_gradient: bool = False  # writes to one index add up
    closed: bool = False
    held_bytes: int = 0
    items: dict[int, Array] = field(default_factory=dict)
    shapes: dict[int, tuple[int, ...]] = field(default_factory=dict)  # these outlive the items
    was_read: set[int] = field(default_factory=set)
    gradients: dict[str, "TensorArray"] = field(default_factory=dict)

    def write(self, index: int, item: Array) -> None:
        if self.grows:
            self.size = max(self.size, index + 1)
        self._check_index(index)
        check_item(item, self.element_shape)
        if self.identical_shapes:
            self.element_shape = item.shape
        if index in self.was_read or (index in self.items and not self.is_gradient):
            raise InvalidInput(f"Item {index} of the array was written or read already.")
        if index in self.items:
            item = np.asarray(self.items[index] + of_shape(item, self.shapes[index], "The item"))
        self.held_bytes += item.nbytes
        check_size(self.size, self.held_bytes)
        self.items[index], self.shapes[index] = item, item.shape

    def write_all(self, items: list[Array]) -> None:
        if len(items) < self.size or (len(items) > self.size and not self.grows):
            raise InvalidInput(f"The array takes {self.size} items, not {len(items)}.")
        for index, item in enumerate(items):
            self.write(index, item)

    def read(self, index: int) -> Array:
        self._check_index(index)
        if self.clears and index in self.was_read:
            raise InvalidInput(f"Item {index} was cleared when it was first read.")
        self.was_read.add(index)
        if index not in self.items:
            shape = defined(self.shapes.get(index, self.element_shape))
            return np.broadcast_to(blank((), self.dtype), check_allocation(shape, self.dtype))
        return self.items.pop(index) if self.clears else self.items[index]

    def _check_index(self, index: int) -> None:
        if not 0 <= index < self.size:
            raise InvalidInput(f"Index {index} is outside an array of {self.size} items.")


def _opened(handle: Any, dtype: DType | None = None) -> Any:
    # The second versions of the ops pass their handles as string tensors.
    found = handle.item() if isinstance(handle, np.ndarray) else handle
    if not isinstance(found, TensorArray | _Stack) or found.closed:
        raise InvalidInput("The array or stack is closed, or was never made.")
    if dtype is not None:
        check_dtype(found.dtype, dtype)
    return found


def _versions(name: str) -> list[str]:
    return [f"TensorArray{name}{version}" for version in ("", "V2", "V3")]


@op("TensorArray", "TensorArrayV2", effect=_SCRATCH)
def create(
    size: Array, *, dtype: DType, element_shape: Partial, dynamic_size: bool, clear_after_read: bool
) -> TensorArray:
    check_size(count := scalar(size, "The size"))
    return TensorArray(dtype, element_shape, count, dynamic_size, clear_after_read)


@op("TensorArrayV3", effect=_SCRATCH, shape=new_array_shape, rows=[blank_list_rows])
def create_with_flow(
    size: Array,
    *,
    dtype: DType,
    element_shape: Partial,
    dynamic_size: bool,
    clear_after_read: bool,
    identical_element_shapes: bool,
) -> tuple[TensorArray, float]:
    check_size(count := scalar(size, "The size"))
    settings = dynamic_size, clear_after_read, identical_element_shapes
    return TensorArray(dtype, element_shape, count, *settings), 0.0


@op("TensorArrayGrad", "TensorArrayGradV2", effect=_SCRATCH)
def gradient(handle: Any, _flow: Array, *prefix: Array, source: str) -> TensorArray:
    """Models that serve their own gradients, such as saliency maps, have these."""
    array = _opened(handle)
    array.grows = False
    if source not in array.gradients:
        leading = tuple(vector(prefix[0], "shape_to_prepend")) if prefix else ()
        declared = None if array.element_shape is None else leading + array.element_shape
        shapes = {index: leading + shape for index, shape in array.shapes.items()}
        made = TensorArray(array.dtype, declared, array.size, is_gradient=True, shapes=shapes)
        array.gradients[source] = made
    return array.gradients[source]


@op("TensorArrayGradV3", "TensorArrayGradWithShape", effect=_SCRATCH)
def gradient_with_flow(handle: Any, flow: Array, *prefix: Array, source: str) -> tuple[Any, Array]:
    return gradient(handle, flow, *prefix, source=source), flow


@op("TensorArrayWrite", "TensorArrayWriteV2", effect=_SCRATCH)
@op("TensorArrayWriteV3", effect=_SCRATCH, shape=write_array_shape, rows=[list_write_rows])
def write(handle: Any, index: Array, item: Array, flow: Array, *, T: DType) -> Array:
    _opened(handle, T).write(scalar(index, "The index"), item)
    return flow


@op("TensorArrayRead", "TensorArrayReadV2", effect=_SCRATCH)
@op("TensorArrayReadV3", effect=_SCRATCH, shape=read_array_shape, rows=[list_read_rows])
def read(handle: Any, index: Array, _flow: Array, *, dtype: DType) -> Array:
    return _opened(handle, dtype).read(scalar(index, "The index"))


@op("TensorArrayScatter", "TensorArrayScatterV2", effect=_SCRATCH)
@op(
    "TensorArrayScatterV3",
    effect=_SCRATCH,
    shape=write_array_shape,
    rows=[list_scatter_rows],
    sees_mixed=True,
)
def scatter(handle: Any, indices: Array, tensor: Array, flow: Array, *, T: DType) -> Array:
    array, items = _opened(handle, T), unstacked(tensor)
    for index, item in zip(
        of_shape(indices, (len(items),), "indices").tolist(), items, strict=True
    ):
        array.write(index, item)
    return flow


@op("TensorArrayUnpack", effect=_SCRATCH)
def unpack(handle: Any, tensor: Array, flow: Array, *, T: DType) -> Array:
    _opened(handle, T).write_all(unstacked(tensor))
    return flow


@op(*_versions("Split"), effect=_SCRATCH)
def split(handle: Any, tensor: Array, lengths: Array, flow: Array, *, T: DType) -> Array:
    _opened(handle, T).write_all(pieces(tensor, vector(lengths, "lengths")))
    return flow


@op("TensorArrayGather", "TensorArrayGatherV2", effect=_SCRATCH)
@op(
    "TensorArrayGatherV3",
    effect=_SCRATCH,
    shape=gather_array_shape,
    rows=[list_stack_rows],
    sees_mixed=True,
)
def gather(
    handle: Any, indices: Array, _flow: Array, *, dtype: DType, element_shape: Partial
) -> Array:
    array = _opened(handle, dtype)
    array.element_shape = merged(array.element_shape, element_shape)
    return stacked(list(map(array.read, vector(indices, "indices"))), element_shape, dtype)


@op("TensorArrayPack", effect=_SCRATCH)
def pack(handle: Any, flow: Array, *, dtype: DType, element_shape: Partial) -> Array:
    every = np.arange(_opened(handle).size)
    return gather(handle, every, flow, dtype=dtype, element_shape=element_shape)


@op("TensorArrayConcat", "TensorArrayConcatV2", effect=_SCRATCH)
@op("TensorArrayConcatV3", effect=_SCRATCH, shape=list_concat_shape)
def concat(
    handle: Any, _flow: Array, *, dtype: DType, element_shape_except0: Partial
) -> tuple[Array, list[int]]:
    array = _opened(handle, dtype)
    items = [of_least_rank(array.read(index), 1, "An item") for index in range(array.size)]
    trailing = defined(merged(element_shape_except0, *{item.shape[1:] for item in items}))
    lengths = list(map(len, items))
    result = blank((sum(lengths), *trailing), dtype)
    return np.concatenate(items, out=result) if items else result, lengths


@op("TensorArraySize", "TensorArraySizeV2", effect=_SCRATCH)
@op(
    "TensorArraySizeV3",
    effect=_SCRATCH,
    shape=scalar_shape,
    value=length_value,
    rows=[list_length_rows],
)
def size_of(handle: Any, _flow: Array) -> int:
    return _opened(handle).size


@op(*_versions("Close"), "StackClose", "StackCloseV2", effect=_SCRATCH)
def close(handle: Any) -> None:
    _opened(handle).closed = True


@dataclass(eq=False)
class _Stack:
    dtype: DType
    capacity: int
    closed: bool = False
    held_bytes: int = 0
    items: list[Array] = field(default_factory=list)


@op("Stack", "StackV2", effect=_SCRATCH)
def create_stack(*capacity: Array, elem_type: DType) -> _Stack:
    return _Stack(elem_type, scalar(capacity[0], "max_size") if capacity else -1)


@op("StackPush", "StackPushV2", effect=_SCRATCH)
def push(handle: Any, item: Array, *, T: DType) -> Array:
    stack = _opened(handle, T)
    if 0 <= stack.capacity <= len(stack.items):
        raise InvalidInput(f"The stack is full: it may hold {stack.capacity} items.")
    stack.held_bytes += getattr(item, "nbytes", 0)  # a nested loop pushes handles
    check_size(len(stack.items) + 1, stack.held_bytes)
    stack.items.append(item)
    return item


@op("StackPop", "StackPopV2", effect=_SCRATCH)
def pop(handle: Any, *, elem_type: DType) -> Array:
    stack = _opened(handle, elem_type)
    if not stack.items:
        raise InvalidInput("An item cannot be taken from an empty stack.")
    stack.held_bytes -= getattr(stack.items[-1], "nbytes", 0)
    return stack.items.pop()
