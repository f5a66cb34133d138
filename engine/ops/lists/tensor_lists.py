"""Tensor lists. Like every variant tensor, a list is held in an object array."""

from typing import Any

import numpy as np

from engine.dtypes import Array, DType
from engine.errors import InvalidInput
from engine.limits import check_allocation
from engine.ops.arguments import of_least_rank, of_rank, of_shape, scalar, vector
from engine.ops.lists.row_rules import (
    blank_list_rows,
    list_from_tensor_rows,
    list_length_rows,
    list_read_rows,
    list_resize_rows,
    list_restack_rows,
    list_stack_rows,
    list_write_rows,
)
from engine.ops.lists.shape_rules import (
    blank_list_shape,
    length_value,
    list_concat_shape,
    list_from_tensor_shape,
    list_gather_shape,
    list_get_item_shape,
    list_pop_back_shape,
    list_resize_shape,
    list_restack_shape,
    list_scatter_into_shape,
    list_scatter_shape,
    list_set_item_shape,
    list_stack_shape,
)
from engine.ops.lists.values import (
    Partial,
    TensorList,
    blank,
    check_dtype,
    check_size,
    defined,
    is_defined,
    merged,
    partial_shape,
    pieces,
    stacked,
    unstacked,
)
from engine.ops.registry import op
from engine.ops.rules.shapes import scalar_shape


def _boxed(lists: TensorList | list[TensorList]) -> Array:
    return np.array(lists, object)


def _unboxed(handle: Array, dtype: DType | None = None) -> TensorList:
    found = scalar(handle, "The list")
    if not isinstance(found, TensorList):
        raise InvalidInput("The variant does not hold a list.")
    if dtype is not None:
        check_dtype(found.dtype, dtype)
    return found


@op("EmptyTensorList", shape=blank_list_shape, rows=[blank_list_rows])
def empty(element_shape: Array, capacity: Array, *, element_dtype: DType) -> Array:
    limit = scalar(capacity, "max_num_elements")
    return _boxed(TensorList(element_dtype, partial_shape(element_shape), limit))


@op("TensorListReserve", shape=blank_list_shape, rows=[blank_list_rows])
def reserve(element_shape: Array, length: Array, *, element_dtype: DType) -> Array:
    check_size(count := scalar(length, "num_elements"))
    return _boxed(TensorList(element_dtype, partial_shape(element_shape)).holding([None] * count))


@op("TensorListFromTensor", shape=list_from_tensor_shape, rows=[list_from_tensor_rows])
def from_tensor(tensor: Array, element_shape: Array, *, element_dtype: DType) -> Array:
    items, declared = unstacked(tensor), partial_shape(element_shape)
    merged(declared, tensor.shape[1:])
    return _boxed(TensorList(element_dtype, declared).holding(items))


@op("TensorListSplit")
def split(tensor: Array, element_shape: Array, lengths: Array, *, element_dtype: DType) -> Array:
    items, declared = pieces(tensor, vector(lengths, "lengths")), partial_shape(element_shape)
    merged(_after_first(declared), tensor.shape[1:])
    return _boxed(TensorList(element_dtype, declared).holding(items))


def _after_first(shape: Partial) -> Partial:
    if shape == ():
        raise InvalidInput("The list's items must have at least one axis.")
    return shape and shape[1:]


@op("TensorListScatter", "TensorListScatterV2", shape=list_scatter_shape)
def scatter(
    tensor: Array, indices: Array, element_shape: Array, *length: Array, element_dtype: DType
) -> Array:
    count = scalar(length[0], "num_elements") if length else -1
    if count != -1 and indices.size and indices.max() >= count:
        raise InvalidInput(f"Index {indices.max()} is outside a list of {count} items.")
    start = reserve(
        element_shape, np.array(0 if count == -1 else count), element_dtype=element_dtype
    )
    return scatter_into(start, tensor, indices, element_dtype=element_dtype)


@op("TensorListScatterIntoExistingList", shape=list_scatter_into_shape)
def scatter_into(handle: Array, tensor: Array, indices: Array, *, element_dtype: DType) -> Array:
    result, items = _unboxed(handle, element_dtype), unstacked(tensor)
    for index, item in zip(
        of_shape(indices, (len(items),), "indices").tolist(), items, strict=True
    ):
        result = result.with_item(index, item)
    return _boxed(result)


@op("TensorListLength", shape=scalar_shape, value=length_value, rows=[list_length_rows])
def length_of(handle: Array) -> int:
    return _unboxed(handle).length


@op("TensorListElementShape")
def element_shape_of(handle: Array) -> Any:
    shape = _unboxed(handle).element_shape
    return -1 if shape is None else [-1 if size is None else size for size in shape]


@op("TensorListResize", shape=list_resize_shape, rows=[list_resize_rows])
def resize(handle: Array, length: Array) -> Array:
    return _boxed(_unboxed(handle).resized(scalar(length, "size")))


@op("TensorListGetItem", shape=list_get_item_shape, rows=[list_read_rows])
def get_item(handle: Array, index: Array, element_shape: Array, *, element_dtype: DType) -> Array:
    source = _unboxed(handle, element_dtype)
    if (item := source.get(scalar(index, "The index"))) is not None:
        return item
    shape = merged(source.element_shape, partial_shape(element_shape))
    if not is_defined(shape):
        shape = merged(shape, *{item.shape for item in source.items() if item is not None})
    return blank(defined(shape), element_dtype)


@op("TensorListSetItem", shape=list_set_item_shape, rows=[list_write_rows])
def set_item(
    handle: Array,
    index: Array,
    item: Array,
    *,
    element_dtype: DType,
    resize_if_index_out_of_bounds: bool,
) -> Array:
    source, position = _unboxed(handle, element_dtype), scalar(index, "The index")
    if position >= source.length and not resize_if_index_out_of_bounds:
        raise InvalidInput(f"Index {position} is outside a list of {source.length} items.")
    return _boxed(source.with_item(position, item))


@op("TensorListPushBack", shape=list_set_item_shape, rows=[list_write_rows])
def push_back(handle: Array, item: Array, *, element_dtype: DType) -> Array:
    source = _unboxed(handle, element_dtype)
    if source.capacity != -1 and source.length >= source.capacity:
        raise InvalidInput(f"The list is full: it may hold {source.capacity} items.")
    return _boxed(source.with_item(source.length, item))


@op("TensorListPushBackBatch")
def push_back_batch(handles: Array, items: Array, *, element_dtype: DType) -> Array:
    rows = unstacked(items)
    sources = unstacked(of_shape(handles, (len(rows),), "The lists"))
    lists = [_unboxed(handle, element_dtype) for handle in sources]
    return _boxed([each.with_item(each.length, row) for each, row in zip(lists, rows, strict=True)])


@op("TensorListPopBack", shape=list_pop_back_shape)
def pop_back(handle: Array, element_shape: Array, *, element_dtype: DType) -> tuple[Array, Array]:
    source = _unboxed(handle, element_dtype)
    if not source.length:
        raise InvalidInput("An item cannot be taken from an empty list.")
    if (item := source.get(source.length - 1)) is None:
        shape = merged(source.element_shape, partial_shape(element_shape))
        item = blank(defined(shape), element_dtype)
    return _boxed(source.resized(source.length - 1)), item


@op("TensorListStack", shape=list_stack_shape, rows=[list_stack_rows])
def stack(handle: Array, element_shape: Array, *, element_dtype: DType, num_elements: int) -> Array:
    source = _unboxed(handle, element_dtype)
    if num_elements not in (-1, source.length):
        raise InvalidInput(f"The list must have {num_elements} items, but has {source.length}.")
    declared = merged(source.element_shape, partial_shape(element_shape))
    return stacked(source.items(), declared, element_dtype)


@op("Restack", schema="", shape=list_restack_shape, rows=[list_restack_rows])
def restack(tensor: Array, *, element_shape: Partial, length: int | None) -> Array:
    """What stacking gives of a list made from `tensor`, then resized to `length` if it is set."""
    items: list[Array | None] = list(unstacked(tensor))
    if length is not None:
        items = (items + [None] * length)[:length]
    return stacked(items, element_shape, tensor.dtype)


@op("TensorListGather", shape=list_gather_shape, rows=[list_stack_rows])
def gather(handle: Array, indices: Array, element_shape: Array, *, element_dtype: DType) -> Array:
    source = _unboxed(handle, element_dtype)
    declared = merged(source.element_shape, partial_shape(element_shape))
    return stacked(list(map(source.get, indices.ravel().tolist())), declared, element_dtype)


@op("TensorListConcat", shape=list_concat_shape)
def concat(handle: Array, *, element_dtype: DType, element_shape: Partial) -> tuple[Array, Any]:
    return _concatenated(_unboxed(handle, element_dtype), element_shape, [])


@op("TensorListConcatV2", shape=list_concat_shape)
def concat_v2(
    handle: Array, element_shape: Array, leading_dims: Array, *, element_dtype: DType
) -> tuple[Array, Any]:
    leading = of_rank(leading_dims, 1, "leading_dims").tolist()
    return _concatenated(_unboxed(handle, element_dtype), partial_shape(element_shape), leading)


def _concatenated(source: TensorList, declared: Partial, leading: list[int]) -> tuple[Array, Any]:
    items = source.items()
    shapes = {of_least_rank(item, 1, "An item").shape for item in items if item is not None}
    rest = merged(_after_first(declared), _after_first(source.element_shape))
    usual = source.element_shape[0] if source.element_shape else None
    if usual is None and not is_defined(rest) and len({shape[0] for shape in shapes}) == 1:
        usual = next(iter(shapes))[0]
    trailing = defined(merged(rest, *(shape[1:] for shape in shapes)))
    lengths = []
    for index, item in enumerate(items):
        if item is None and usual is None and index >= len(leading):
            raise InvalidInput(f"Item {index} was never set, and its length is not known.")
        unset = item is None and (leading[index] if usual is None else usual)
        lengths.append(unset if item is None else len(item))
    check_allocation([min(lengths, default=0)], bool)  # refuses a negative length
    result = blank((sum(lengths), *trailing), source.dtype)
    for piece, item in zip(pieces(result, lengths), items, strict=True):
        if item is not None:
            piece[...] = item
    return result, lengths


@op("TensorListConcatLists")
def concat_lists(first: Array, second: Array, *, element_dtype: DType) -> Array:
    joined = []
    for pair in zip(first.flat, of_shape(second, first.shape, "input_b").flat, strict=True):
        head, tail = (_unboxed(_boxed(each), element_dtype) for each in pair)
        if head.element_shape != tail.element_shape:
            raise InvalidInput(
                f"Lists of {head.element_shape} and of {tail.element_shape} cannot be joined."
            )
        joined.append(head.holding(head.items() + tail.items()))
    return _boxed(joined).reshape(first.shape)
