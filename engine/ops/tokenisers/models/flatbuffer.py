"""FlatBuffers, read without a copy. The format's own Python library checks no bounds."""

import struct
import weakref
from collections.abc import Callable
from functools import lru_cache
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from engine.dtypes import Array
from engine.errors import InvalidInput, LoadError
from engine.ir.graph import Node

T = TypeVar("T")
_RECENT = 4


class Damaged(Exception):
    """Says what is wrong with a model."""


def ensure(condition: object, fault: str) -> None:
    if not condition:
        raise Damaged(fault)


def damage(kind: str, fault: object) -> str:
    return f"The {kind} model is damaged: {fault}. Export the model again."


class Fields:
    """One table. A field is named by its place in the schema."""

    def __init__(self, buffer: Array, pointer: int = 0) -> None:
        self._buffer = buffer
        self._start = self._follow(pointer)
        self._layout = self._start - self._read("i", self._start)

    def _read(self, code: str, at: int) -> Any:
        ensure(0 <= at <= len(self._buffer) - struct.calcsize(code), "an offset leads outside it")
        return struct.unpack_from(f"<{code}", self._buffer.data, at)[0]

    def _follow(self, pointer: int) -> int:
        return pointer + self._read("I", pointer)

    def _place(self, field: int) -> int | None:
        slot = 4 + 2 * field
        offset = self._read("H", self._layout + slot) if slot < self._read("H", self._layout) else 0
        return self._start + offset if offset else None

    def _span(self, pointer: int, item_size: int) -> slice:
        start = self._follow(pointer) + 4
        end = start + item_size * self._read("I", start - 4)
        ensure(end <= len(self._buffer), "a list runs past its end")
        return slice(start, end)

    def scalar(self, field: int, code: str, default: int = 0) -> Any:
        """`code` is one of `struct`."""
        place = self._place(field)
        return default if place is None else self._read(code, place)

    def vector(self, field: int, dtype: DTypeLike) -> Array:
        if (place := self._place(field)) is None:
            return np.empty(0, dtype)
        found = self._buffer[self._span(place, np.dtype(dtype).itemsize)].view(dtype)
        return np.require(found, requirements="A")

    def text(self, field: int) -> bytes:
        return self.vector(field, np.uint8).tobytes()

    def texts(self, field: int) -> list[bytes]:
        if (place := self._place(field)) is None:
            return []
        pointers = self._span(place, 4)
        spans = [self._span(pointer, 1) for pointer in range(pointers.start, pointers.stop, 4)]
        ensure(sum(s.stop - s.start for s in spans) <= len(self._buffer), "its strings overlap")
        return [self._buffer[span].tobytes() for span in spans]

    def table(self, field: int) -> "Fields | None":
        place = self._place(field)
        return None if place is None else Fields(self._buffer, place)


class Reader(Generic[T]):
    """Reads the model in a tensor once, and keeps it for as long as the tensor lives."""

    def __init__(self, kind: str, read: Callable[[Fields], T]) -> None:
        self._kind = kind
        # A native kernel that refuses a request hands over a new view of the same bytes.
        self._read = lru_cache(_RECENT)(lambda data: read(Fields(np.frombuffer(data, np.uint8))))
        self._models: dict[int, T] = {}

    def __call__(self, tensor: Array) -> T:
        if (model := self._models.get(id(tensor))) is None:
            try:
                model = self._models[id(tensor)] = self._read(tensor.tobytes())
            except Damaged as fault:
                raise InvalidInput(damage(self._kind, fault)) from fault
            weakref.finalize(tensor, self._models.pop, id(tensor), None)
        return model

    def of_input(self, position: int) -> Callable[[Node], None]:
        """An op's `prepare`."""

        def prepare(node: Node) -> None:
            if node.inputs[position].is_constant:
                try:
                    self(node.inputs[position].value)
                except InvalidInput as error:
                    raise LoadError(f"{error} ({node.place})") from error

        return prepare
