"""How a tensor can relate to the rows of a batch."""

import enum
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from engine.ir import dims
from engine.ir.decline import Decline, require
from engine.ir.dims import Dim, Shape
from engine.ir.facts import shape
from engine.ir.graph import Tensor

_Kind = TypeVar("_Kind")


class Whole(enum.Enum):
    SHARED = "the same whatever the batch holds"
    SIZES = "a small tensor whose `symbolic_value` involves the batch size"
    ALL = "true if and only if it would be true for each row alone"
    LARGEST = "the largest of what each row alone would give"
    SMALLEST = "the smallest of what each row alone would give"


@dataclass(frozen=True)
class Rows:
    """Seen as `[outer, batch, inner]`, each step along `axis` depends on its own row alone.

    The sizes of the other axes are shared.
    """

    axis: int
    outer: Dim = 1


@dataclass(frozen=True)
class Mixed:
    reason: str


SHARED, SIZES = Whole.SHARED, Whole.SIZES


State = Any  # a Whole, Rows or Mixed, or a kind that one file's rules keep among themselves


@dataclass(frozen=True, kw_only=True)
class Entries(Rows):
    """Rows that each take their own number of steps, such as the words of texts.

    Equal totals do not make two such axes line up, so `count` names how the steps are shared out.
    """

    count: Dim


@dataclass(frozen=True)
class Annotated:
    """A tensor that is laid out as `rows`, and of whose values more is known."""

    rows: Rows


@dataclass(frozen=True)
class Pointers(Annotated):
    """Positions along an axis of extent `target`, each among the steps of its own row.

    A row alone would have other numbers, so they may only be used to address that axis.
    """

    target: Dim
    pooled: bool = False  # the steps are not one row's: they are the distinct values of Unique


@dataclass(frozen=True)
class Coordinates(Annotated):
    """Indices as a sparse tensor has them. Along `column`, the first is a pointer to `target`."""

    target: Dim
    column: int = 1
    bounds: Shape | None = None  # a dense shape that holds them, in a batch and alone


@dataclass(frozen=True)
class Lengths(Annotated):
    """Numbers that add up to each row's share of the extent `total`."""

    total: Dim


@dataclass(frozen=True)
class Splits:
    """Row splits that cut an axis of extent `target` into `groups`, keeping the rows apart."""

    groups: Dim
    target: Dim


def expect(state: State, kind: type[_Kind]) -> _Kind:
    if not isinstance(state, kind):
        raise Decline
    return state


def extent(tensor: Tensor, state: State, axis: int = 0) -> Dim:
    """The size of an axis along which the rows follow each other, under a name for its sharing."""
    rows = expect(state, Rows)
    require(rows.axis == axis and rows.outer == 1)
    return rows.count if isinstance(rows, Entries) else shape(tensor)[axis]


def quotient(dividend: Dim, divisor: Dim) -> Dim:
    found = dims.exact_quotient(dividend, divisor)
    if found is None:
        raise Decline
    return found


def rows_of(states: Sequence[State], position: int = 0, others: Any = (SHARED,)) -> Rows:
    """The state of the one input that has rows; the rest must be among `others`."""
    require(isinstance(states[position], Rows))
    require(all(state in others for i, state in enumerate(states) if i != position))
    return states[position]
