"""States for sparse, ragged and padded tensors, and ops that have a rule for each kind."""

from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TypeVar

from engine.graph import dims
from engine.graph.dims import Dim, Measure, Shape
from engine.graph.ir import Node, Tensor
from engine.graph.rows.flow import Flow, RowRule, Rows, State, row_rule
from engine.graph.shapes.registry import GIVING_UP, Unknown, require, shape

_Kind = TypeVar("_Kind")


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


_ALTERNATIVES: dict[str, list[RowRule]] = defaultdict(list)


def rule(*ops: str) -> Callable[[RowRule], RowRule]:
    """Like `row_rule`, but an op may have several. Each is a proof, so any that holds will do."""

    def register(function: RowRule) -> RowRule:
        for op in ops:
            if op not in _ALTERNATIVES:
                row_rule(op)(follow)
            _ALTERNATIVES[op].append(function)
        return function

    return register


def follow(node: Node, states: list[State], flow: Flow) -> State:
    attempts = [states]
    if any(isinstance(state, Lengths) for state in states):
        attempts.append([s.rows if isinstance(s, Lengths) else s for s in states])
    for attempt in attempts:
        for alternative in _ALTERNATIVES[node.op]:
            with suppress(*GIVING_UP):
                return alternative(node, attempt, flow)
    raise Unknown


def expect(state: State, kind: type[_Kind]) -> _Kind:
    if not isinstance(state, kind):
        raise Unknown
    return state


def extent(tensor: Tensor, state: State, axis: int = 0) -> Dim:
    """The size of an axis along which the rows follow each other, under a name for its sharing."""
    rows = expect(state, Rows)
    require(rows.axis == axis and rows.outer == 1)
    return rows.count if isinstance(rows, Entries) else shape(tensor)[axis]


def unit(size: Dim, flow: Flow) -> Dim:
    """The batch size or the count of entries that `size` is a shared multiple of."""
    factors = [dims.Size(1, (symbol,)) for symbol in dims.symbols(size)]
    (found,) = (factor for factor in factors if not flow.is_shared(factor))
    require(found == flow.batch or dims.measure_of(found) is Measure.COUNT)
    return found


def laid_out(size: Dim, flow: Flow, axis: int = 0) -> Rows:
    """The state of a tensor that has the rows in order along an axis of this extent."""
    return Rows(axis) if unit(size, flow) == flow.batch else Entries(axis, count=size)


def rows_in(sizes: Shape, flow: Flow) -> Rows:
    """The same for a whole shape, whose other sizes must be shared."""
    (axis,) = (axis for axis, size in enumerate(sizes) if not flow.is_shared(size))
    return laid_out(sizes[axis], flow, axis)


def resized(rows: Rows, before: Dim, after: Dim, flow: Flow) -> Rows:
    """`rows`, once the size of their axis has changed by a shared factor."""
    require(unit(before, flow) == unit(after, flow))
    if not isinstance(rows, Entries):
        return rows
    return replace(rows, count=quotient(dims.product([rows.count, after]), before))


def quotient(dividend: Dim, divisor: Dim) -> Dim:
    found = dims.exact_quotient(dividend, divisor)
    if found is None:
        raise Unknown
    return found
