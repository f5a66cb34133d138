"""Tensors on the device, as expressions that have not been computed yet.

An element is a term over positions, each a linear function of the element's coordinates. A
transpose, slice or broadcast changes only those functions, so it costs nothing, and whatever is
stacked up by the time that a value must be stored becomes one kernel.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from operator import mul
from typing import Any

import numpy as np

from engine.backends.cuda.layouts import (
    Sizes,
    are_same,
    broadcast_shapes,
    dense_strides,
    order_after,
    reshaped_strides,
)
from engine.backends.cuda.tape import Symbol, derived
from engine.dtypes import DType
from engine.ir.decline import Decline

BOOL, INT32, INT64 = np.dtype(bool), np.dtype(np.int32), np.dtype(np.int64)
FLOAT16, FLOAT32, FLOAT64 = np.dtype(np.float16), np.dtype(np.float32), np.dtype(np.float64)


class _Scattered(Exception):
    """No strides give a value its new shape."""


@dataclass(eq=False)
class Buffer:
    size: int  # in bytes
    resident: Any = None  # the memory of a constant; other buffers lie in a stream's arena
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
    value: Any  # an array, or a symbol for one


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
        if not all(size > 0 for size in self.shape):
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
        is_in_order = self.is_stored and self.position.strides == dense_strides(self.shape)
        return is_in_order and self.is_aligned  # asked last, since it varies with the sizes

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
        return Value(
            shape, _with_positions(self.term, lambda old: positions(shape, *move(old)), {})
        )

    def broadcast(self, shape: Sizes) -> Value:
        if are_same(shape, self.shape):
            return self
        if broadcast_shapes(self.shape, shape) != shape:
            raise Decline(f"shape {self.shape} does not broadcast to {shape}")
        added = (0,) * (len(shape) - self.ndim)
        return self.moved(shape, lambda old: (old.offset, added + old.strides))

    def reshaped(self, shape: Sizes) -> Value | None:
        """None if that takes a copy."""
        if are_same(shape, self.shape):
            return self

        def move(old: Position) -> tuple[int, Sizes]:
            if (strides := reshaped_strides(self.shape, old.strides, shape)) is None:
                raise _Scattered
            return old.offset, strides

        try:
            return self.moved(shape, move) if math.prod(shape) == self.size else None
        except _Scattered:
            return None

    def viewed(self, shape: Sizes, first: Sizes, steps: Sequence[Sequence[int]]) -> Value:
        """From the coordinates `first`, each new axis takes its `steps` along the old ones."""

        def move(old: Position) -> tuple[int, Sequence[int]]:
            shift, *strides = (sum(map(mul, each, old.strides)) for each in (first, *steps))
            return old.offset + shift, strides

        return self.moved(shape, move)

    def reversed(self, axis: int) -> Value:
        steps = np.eye(self.ndim, dtype=int).tolist()
        first = tuple((self.shape[axis] - 1) * step for step in steps[axis])
        steps[axis][axis] = -1
        return self.viewed(self.shape, first, steps)

    def part(self, axis: int, start: int, count: int) -> Value:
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
        return self.transposed(order_after(np.moveaxis, self.ndim, source, destination))

    def expanded(self, axis: int, count: int = 1) -> Value:
        """With `count` new axes of size one before `axis`."""
        shape = (*self.shape[:axis], *(1,) * count, *self.shape[axis:])
        return self.moved(
            shape, lambda old: (old.offset, old.strides[:axis] + (0,) * count + old.strides[axis:])
        )


def _with_positions(term: Term, new: Callable[[Position], Value], done: dict[Term, Term]) -> Term:
    """Not a closure: one that calls itself is a cycle, which would keep the weights it has seen."""
    if term not in done:
        if isinstance(term, Position):
            done[term] = new(term).term
        elif term.operands:
            operands = tuple(_with_positions(each, new, done) for each in term.operands)
            done[term] = replace(term, operands=operands)
    return done.get(term, term)


def positions(shape: Sizes, offset: int, strides: Sequence[int]) -> Value:
    # A stride of 0 on every axis of size one makes broadcasting, and comparing layouts, simple.
    steps = tuple(stride if size > 1 else 0 for size, stride in zip(shape, strides, strict=True))
    return Value(shape, Position(INT32, (), offset, steps))


def coordinates(shape: Sizes, axis: int, first: int = 0) -> Value:
    return positions(shape, first, [int(other == axis) for other in range(len(shape))])


def scalar(number: Any, dtype: DType) -> Value:
    convert = partial(derived, np.asarray) if isinstance(number, Symbol) else np.asarray
    return Value((), Scalar(dtype, (), convert(number, dtype)))


def loaded(buffer: Buffer, dtype: DType, where: Value) -> Value:
    return Value(where.shape, Load(dtype, (where.term,), buffer))


def whole(buffer: Buffer, dtype: DType, shape: Sizes) -> Value:
    return loaded(buffer, dtype, positions(shape, 0, dense_strides(shape)))


def addresses(stored: Value) -> Value:
    return Value(stored.shape, Address(INT64, (stored.term,)))


def formula(code: str, *operands: Value, dtype: DType | None = None) -> Value:
    """The operands are broadcast. The dtype is by default the first one's."""
    shape = broadcast_shapes(*(operand.shape for operand in operands))
    terms = tuple(operand.broadcast(shape).term for operand in operands)
    return Value(shape, Formula(operands[0].dtype if dtype is None else dtype, terms, code))


def cast(value: Value, dtype: DType) -> Value:
    return value if value.dtype == dtype else formula("{0}", value, dtype=dtype)


def widened(value: Value) -> Value:
    return cast(value, FLOAT32) if value.dtype == FLOAT16 else value


def folded(code: str, value: Value, initial: Any) -> Value:
    start = scalar(initial, value.dtype).term
    return Value(value.shape, Fold(value.dtype, (value.term, start), code))
