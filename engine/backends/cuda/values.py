"""Tensors on the device, as expressions that have not been computed yet.

An element is a term over positions, each a linear function of the element's coordinates. A
transpose, slice or broadcast changes only those functions, so it costs nothing, and whatever is
stacked up by the time that a value must be stored becomes one kernel.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from engine.dtypes import Array, DType
from engine.ir.decline import Decline

BOOL, INT32, INT64 = np.dtype(bool), np.dtype(np.int32), np.dtype(np.int64)
FLOAT16, FLOAT32, FLOAT64 = np.dtype(np.float16), np.dtype(np.float32), np.dtype(np.float64)
Sizes = tuple[int, ...]


@dataclass(eq=False)
class Buffer:
    size: int  # in bytes
    resident: Any = None  # the memory of a constant; other buffers lie in a stream's arena
    offset: int = 0
    storage: DType | None = None  # the 16-bit type in which float32 elements lie, if they do


@dataclass(frozen=True, eq=False)
class Term:
    dtype: DType
    operands: tuple[Term, ...]

    @cached_property
    def weight(self) -> int:
        return 1 + sum(operand.weight for operand in self.operands)

    @cached_property
    def may_refuse(self) -> bool:
        """Whether computing it checks something, so that no element may be skipped."""
        own = isinstance(self, Formula) and "REFUSE" in self.code
        return own or any(operand.may_refuse for operand in self.operands)


@dataclass(frozen=True, eq=False)
class Position(Term):
    offset: int
    strides: Sizes  # in elements


@dataclass(frozen=True, eq=False)
class Scalar(Term):
    value: Any


@dataclass(frozen=True, eq=False)
class Load(Term):
    """The element of `buffer` that the operand numbers."""

    buffer: Buffer


@dataclass(frozen=True, eq=False)
class Address(Term):
    """Where the operand, a Load, would read."""


@dataclass(frozen=True, eq=False)
class Formula(Term):
    """C++, in which `{0}` is an operand, `{T}` the result's type, `{U}` an unsigned type as wide
    or wider, and `{f}` the suffix of math functions. `REFUSE(condition)` returns the condition,
    and hands the call to the CPU if it holds."""

    code: str


@dataclass(frozen=True, eq=False)
class Fold(Term):
    """The first operand, combined over a kernel's inner axes, starting from the second."""

    code: str  # of the total so far, {0}, and the next element, {1}


@dataclass(frozen=True, eq=False)
class Scan(Term):
    """A Fold as far as the current element."""

    code: str
    exclusive: bool


@dataclass(frozen=True, eq=False)
class Value:
    shape: Sizes
    term: Term

    def __post_init__(self) -> None:
        if min(self.shape, default=1) <= 0:
            raise Decline(f"a tensor has shape {list(self.shape)}")

    @property
    def dtype(self) -> DType:
        return self.term.dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_stored(self) -> bool:
        return isinstance(self.term, Load) and isinstance(self.term.operands[0], Position)

    @property
    def is_dense(self) -> bool:
        """Stored in row-major order, at an address that libraries take for aligned."""
        return self.is_aligned and self.position.strides == dense_strides(self.shape)

    @property
    def is_aligned(self) -> bool:
        return self.is_stored and self.position.offset * self.storage.itemsize % 16 == 0

    @property
    def storage(self) -> DType:
        """The type in which a stored value lies in memory."""
        return self.dtype if self.buffer.storage is None else self.buffer.storage

    @property
    def buffer(self) -> Buffer:
        assert isinstance(self.term, Load)
        return self.term.buffer

    @property
    def position(self) -> Position:
        (position,) = self.term.operands
        assert isinstance(position, Position)
        return position

    def moved(self, shape: Sizes, move: Callable[[Position], tuple[int, Sequence[int]]]) -> Value:
        """With a new offset and new strides for every position."""
        done: dict[Term, Term] = {}

        def visit(term: Term) -> Term:
            if term not in done:
                if isinstance(term, Position):
                    done[term] = positions(shape, *move(term)).term
                elif term.operands:
                    done[term] = replace(term, operands=tuple(map(visit, term.operands)))
            return done.get(term, term)

        return Value(shape, visit(self.term))

    def broadcast(self, shape: Sizes) -> Value:
        if shape == self.shape:
            return self
        if np.broadcast_shapes(self.shape, shape) != shape:
            raise Decline(f"shape {self.shape} does not broadcast to {shape}")
        added = (0,) * (len(shape) - self.ndim)
        return self.moved(shape, lambda old: (old.offset, added + old.strides))

    def reshaped(self, shape: Sizes) -> Value | None:
        """None if that takes a copy."""
        if shape == self.shape:
            return self

        def move(old: Position) -> tuple[int, Sizes]:
            byte = np.empty(1, np.int8)  # NumPy only works out strides, and reads nothing
            return old.offset, (
                as_strided(byte, self.shape, old.strides).reshape(shape, copy=False).strides
            )

        try:
            return self.moved(shape, move) if math.prod(shape) == self.size else None
        except ValueError:
            return None

    def views(self, function: Callable[[Array], Sequence[Array]]) -> list[Value]:
        """What a function that returns NumPy views would make of this value.

        It is tried on one array for each axis, whose addresses tell the coordinate on that axis.
        """
        width = self.dtype.itemsize
        maps: list[list[list[int]]] = []  # by axis and view: the offset, then the strides
        for axis in range(max(self.ndim, 1)):
            line = np.empty(self.shape[axis : axis + 1], self.dtype)
            steps = [width * (other == axis) for other in range(self.ndim)]
            results = function(as_strided(line, self.shape, steps, writeable=False))
            if not all(np.may_share_memory(result, line) for result in results):
                raise Decline("a part of a tensor is empty")
            maps.append([[r.ctypes.data - line.ctypes.data, *r.strides] for r in results])

        def view(number: int) -> Value:
            matrix = np.array([by_view[number] for by_view in maps])[: self.ndim] // width

            def move(old: Position) -> tuple[int, Sequence[int]]:
                shift, *strides = (np.array(old.strides, np.int64) @ matrix).tolist()
                return old.offset + shift, strides

            return self.moved(results[number].shape, move)

        return [view(number) for number in range(len(results))]

    def view(self, function: Callable[[Array], Array]) -> Value:
        return self.views(lambda array: [function(array)])[0]

    def __getitem__(self, index: tuple[Any, ...]) -> Value:
        return self.view(lambda array: array[(*index, ...)])

    def part(self, axis: int, start: int, count: int) -> Value:
        """A slice, cut short at the end of the axis."""
        count = min(count, self.shape[axis] - start)
        shape = (*self.shape[:axis], count, *self.shape[axis + 1 :])
        return self.moved(shape, lambda old: (old.offset + start * old.strides[axis], old.strides))

    def row(self, index: int) -> Value:
        return self.moved(
            self.shape[1:], lambda old: (old.offset + index * old.strides[0], old.strides[1:])
        )

    def transposed(self, order: Sequence[int]) -> Value:
        shape = tuple(self.shape[axis] for axis in order)
        return self.moved(shape, lambda old: (old.offset, [old.strides[axis] for axis in order]))

    def axes_moved(self, source: Any, destination: Any) -> Value:
        return self.view(lambda array: np.moveaxis(array, source, destination))

    def expanded(self, axis: int, count: int = 1) -> Value:
        """With `count` new axes of size one before `axis`."""
        shape = (*self.shape[:axis], *(1,) * count, *self.shape[axis:])
        return self.moved(
            shape, lambda old: (old.offset, old.strides[:axis] + (0,) * count + old.strides[axis:])
        )


def dense_strides(shape: Sizes) -> Sizes:
    return tuple(math.prod(shape[axis + 1 :]) * (size > 1) for axis, size in enumerate(shape))


def positions(shape: Sizes, offset: int, strides: Sequence[int]) -> Value:
    # A stride of 0 on every axis of size one makes broadcasting, and comparing layouts, simple.
    steps = tuple(stride * (size > 1) for size, stride in zip(shape, strides, strict=True))
    return Value(shape, Position(INT32, (), offset, steps))


def coordinates(shape: Sizes, axis: int, first: int = 0) -> Value:
    return positions(shape, first, [other == axis for other in range(len(shape))])


def scalar(number: Any, dtype: DType) -> Value:
    return Value((), Scalar(dtype, (), np.asarray(number, dtype)))


def loaded(buffer: Buffer, dtype: DType, where: Value) -> Value:
    return Value(where.shape, Load(dtype, (where.term,), buffer))


def whole(buffer: Buffer, dtype: DType, shape: Sizes) -> Value:
    return loaded(buffer, dtype, positions(shape, 0, dense_strides(shape)))


def addresses(stored: Value) -> Value:
    return Value(stored.shape, Address(INT64, (stored.term,)))


def formula(code: str, *operands: Value, dtype: DType | None = None) -> Value:
    """The operands are broadcast. The dtype is by default the first one's."""
    shape = np.broadcast_shapes(*(operand.shape for operand in operands))
    terms = tuple(operand.broadcast(shape).term for operand in operands)
    return Value(shape, Formula(operands[0].dtype if dtype is None else dtype, terms, code))


def cast(value: Value, dtype: DType) -> Value:
    return value if value.dtype == dtype else formula("{0}", value, dtype=dtype)


def widened(value: Value) -> Value:
    return cast(value, FLOAT32) if value.dtype == FLOAT16 else value


def folded(code: str, value: Value, initial: Any) -> Value:
    start = scalar(initial, value.dtype).term
    return Value(value.shape, Fold(value.dtype, (value.term, start), code))
