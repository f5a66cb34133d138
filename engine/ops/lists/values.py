"""The value of a tensor list, and the partly known shapes that lists and arrays declare."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from engine import dtypes, limits
from engine.dtypes import VARIANT, Array, DType
from engine.errors import InvalidInput
from engine.ops.arguments import of_least_rank, zeros
from engine.ops.core.plumbing import fits

Partial: TypeAlias = tuple[int | None, ...] | None
# The version that wrote a slot, the item, and what the slot held before.
_Entry: TypeAlias = tuple[int, Array | None, Any] | None

_SLOT_BYTES = 128  # about what an item costs besides its elements


def check_size(length: int, item_bytes: int = 0) -> None:
    if length < 0:
        raise InvalidInput(f"A list cannot have {length} items.")
    if (needed := length * _SLOT_BYTES + item_bytes) > limits.max_tensor_bytes:
        raise InvalidInput(
            f"A list of {length} items needs {needed} bytes, but max_tensor_bytes "
            f"is {limits.max_tensor_bytes}."
        )


@dataclass(slots=True, eq=False)
class TensorList:
    """A list that never changes, although writing to it takes constant amortised time.

    Versions share their slots, and each slot remembers what older versions saw in it. Only the
    first write to a version takes its ticket and may extend the history; others copy the list.
    """

    dtype: DType
    element_shape: Partial
    capacity: int = -1
    length: int = 0
    _slots: list[_Entry] = field(default_factory=list)
    _version: int = 0
    _bytes: int = 0
    # A new list has no ticket: it may be a constant, which must not keep a request's items.
    _ticket: list[None] = field(default_factory=list)

    def holding(self, items: Sequence[Array | None]) -> TensorList:
        """A list of the same kind. None stands for an item that was never set."""
        held = sum(item.nbytes for item in items if item is not None)
        check_size(len(items), held)
        slots: list[_Entry] = [None if item is None else (0, item, None) for item in items]
        return TensorList(self.dtype, self.element_shape, self.capacity, len(slots), slots, 0, held)

    def get(self, index: int) -> Array | None:
        if not 0 <= index < self.length:
            raise InvalidInput(f"Index {index} is outside a list of {self.length} items.")
        entry = self._slots[index]
        while entry and entry[0] > self._version:
            entry = entry[2]
        return entry[1] if entry else None

    def items(self) -> list[Array | None]:
        return list(map(self.get, range(self.length)))

    def with_item(self, index: int, item: Array) -> TensorList:
        """The list grows if `index` lies past its end."""
        check_item(item, self.element_shape)
        result = self.resized(max(self.length, index + 1))
        if (replaced := result.get(index)) is not None:
            result._bytes -= replaced.nbytes
        result._bytes += item.nbytes
        check_size(result.length, result._bytes)
        result._slots[index] = (result._version, item, result._slots[index])
        return result

    def resized(self, length: int) -> TensorList:
        check_size(length)
        try:
            self._ticket.pop()  # atomic, for lists that threads share
            # Copying now and then frees the items that were replaced.
            base = self if self._version <= 2 * self.length else self.holding(self.items())
        except IndexError:
            base = self.holding(self.items())
        slots, version, held = base._slots, base._version + 1, base._bytes
        for index in range(length, self.length):
            if (dropped := base.get(index)) is not None:
                held -= dropped.nbytes
            slots[index] = (version, None, slots[index])
        slots += [None] * (length - len(slots))
        kind = self.dtype, self.element_shape, self.capacity
        return TensorList(*kind, length, slots, version, held, [None])


def unstacked(tensor: Array) -> list[Array]:
    check_size(len(of_least_rank(tensor, 1, "The tensor")))
    return [tensor[index, ...] for index in range(len(tensor))]


def pieces(tensor: Array, lengths: Sequence[int]) -> list[Array]:
    rows = len(of_least_rank(tensor, 1, "The tensor"))
    if min(lengths, default=0) < 0 or sum(lengths) != rows:
        raise InvalidInput(f"The lengths must not be negative, and must add up to {rows}.")
    return np.split(tensor, np.cumsum(lengths)[:-1]) if lengths else []


def stacked(items: Sequence[Array | None], declared: Partial, dtype: DType) -> Array:
    """Items that were never set become zeros."""
    shape = defined(merged(declared, *{item.shape for item in items if item is not None}))
    result = blank((len(items), *shape), dtype)
    for index, item in enumerate(items):
        if item is not None:
            result[index, ...] = item
    return result


def blank(shape: Iterable[int], dtype: DType) -> Array:
    return zeros(shape, dtypes.STRING if dtype == VARIANT else dtype)


def check_dtype(held: DType, used: DType) -> None:
    if held != used:
        raise InvalidInput(f"The list holds {dtypes.name(held)}, not {dtypes.name(used)}.")


def check_item(item: Array, declared: Partial) -> None:
    if declared is not None and not fits(item.shape, declared):
        raise InvalidInput(f"An item of shape {item.shape} does not fit a list of {declared}.")


def partial_shape(tensor: Array) -> Partial:
    if not tensor.ndim and tensor == -1:
        return None
    if tensor.ndim != 1 or (tensor < -1).any():
        raise InvalidInput(f"{tensor.tolist()} is not the shape of a list's items.")
    return tuple(None if size < 0 else size for size in tensor.tolist())


def merged(*shapes: Partial) -> Partial:
    """All that these descriptions of one shape say."""
    known = [shape for shape in shapes if shape is not None]
    columns = [set(column) - {None} for column in zip(*known, strict=False)]
    if len(set(map(len, known))) > 1 or any(len(column) > 1 for column in columns):
        raise InvalidInput(f"The list's items have shapes that do not agree: {known[:4]}.")
    return tuple(column.pop() if column else None for column in columns) if known else None


def is_defined(shape: Partial) -> bool:
    return shape is not None and None not in shape


def defined(shape: Partial) -> tuple[int, ...]:
    if not is_defined(shape):
        raise InvalidInput(
            f"An item that was never set is needed, but its shape is known only as {shape}."
        )
    return shape  # type: ignore[return-value]
