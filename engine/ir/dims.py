"""Sizes that are known only at run time, as products of symbols.

Two dims that compare equal are equal in every call. Products are enough to follow a batch
through `[batch, time, width] -> [batch * time, width]` and back. A sum is a symbol that
remembers its terms; any other arithmetic makes a new symbol, the same one for the same operands.
"""

from __future__ import annotations

import enum
import itertools
from collections import Counter
from collections.abc import Hashable, Iterable, Set
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias
from weakref import WeakValueDictionary

_serial = itertools.count()


class Measure(enum.Enum):
    """How a size that the data decide follows from the rows of an op's input."""

    COUNT = "the sum of a number that each row has"
    WIDTH = "the largest of a number that each row has"


class Symbol:
    __slots__ = (
        "__weakref__", "formula", "measure", "operands", "serial", "signed", "terms", "unless_zero",
    )  # fmt: skip

    def __init__(self, operands: frozenset[Symbol] = frozenset(), signed: bool = False) -> None:
        self.serial = next(_serial)
        self.operands = operands  # the underived symbols that determine this one, if any do
        self.signed = signed  # it may be negative: a tensor's element, not its size
        self.measure: Measure | None = None
        self.formula: tuple[Hashable, tuple[Dim, ...]] | None = None  # what `derived` was given
        self.terms: tuple[Dim, ...] = ()  # of a sum
        self.unless_zero: tuple[Dim, Dim] | None = None  # it is the second, unless the first is 0

    def __repr__(self) -> str:
        return f"s{self.serial}"


@dataclass(frozen=True, slots=True)
class Size:
    factor: int
    symbols: tuple[Symbol, ...]

    def __repr__(self) -> str:
        return "*".join([str(self.factor)] * (self.factor != 1) + list(map(repr, self.symbols)))


Dim: TypeAlias = int | Size
Shape: TypeAlias = tuple[Dim, ...]


class _Parts(NamedTuple):
    factor: int
    symbols: tuple[Symbol, ...]


_derived: WeakValueDictionary[Hashable, Symbol] = WeakValueDictionary()


def unknown(signed: bool = False) -> Size:
    return Size(1, (Symbol(signed=signed),))


def measured(measure: Measure, *source: Hashable) -> Size:
    """A size that the data decide. Those with an equal `source` are one symbol."""
    symbol = Symbol()
    symbol.measure = measure
    return Size(1, (_derived.setdefault((measure, source), symbol) if source else symbol,))


def measure_of(dim: Dim) -> Measure | None:
    found = symbols(dim)
    return found[0].measure if len(found) == 1 and dim == Size(1, found) else None


def unless_zero(rows: Dim, width: Dim) -> Size:
    """`width`, of an op that reports another when there are no rows."""
    size = unknown()
    size.symbols[0].unless_zero = rows, width
    return size


def unknowns(rank: int) -> Shape:
    return tuple(unknown() for _ in range(rank))


def from_declared(shape: Iterable[int | None] | None) -> Shape | None:
    return None if shape is None else tuple(unknown() if n is None else n for n in shape)


def symbols(dim: Dim) -> tuple[Symbol, ...]:
    return dim.symbols if isinstance(dim, Size) else ()


def roots(dim: Dim) -> frozenset[Symbol]:
    return frozenset().union(*(symbol.operands or {symbol} for symbol in symbols(dim)))


def is_determined_by(dim: Dim, given: Set[Symbol]) -> bool:
    return all(s in given or (s.operands and s.operands <= given) for s in symbols(dim))


def may_be_negative(*dims: Dim) -> bool:
    return any(_parts(d).factor < 0 or any(s.signed for s in symbols(d)) for d in dims)


def as_size(dim: Dim) -> Dim:
    """`dim`, where an op would have failed if it were negative."""
    return derived("size", dim) if isinstance(dim, Size) and may_be_negative(dim) else dim


def derived(function: Hashable, *operands: Dim, signed: bool = False) -> Size:
    """The result of some `function` of `operands`, about which nothing else is known."""
    fresh = Symbol(frozenset().union(*map(roots, operands)), signed)
    fresh.formula = function, operands
    return Size(1, (_derived.setdefault((function, operands), fresh),))


def _parts(dim: Dim) -> _Parts:
    return _Parts(dim.factor, dim.symbols) if isinstance(dim, Size) else _Parts(dim, ())


def _join(factor: int, found: Iterable[Symbol]) -> Dim:
    ordered = tuple(sorted(found, key=lambda symbol: symbol.serial))
    return Size(factor, ordered) if factor and ordered else factor


def product(dims: Iterable[Dim]) -> Dim:
    factor, found = 1, list[Symbol]()
    for dim in dims:
        parts = _parts(dim)
        factor *= parts.factor
        found += parts.symbols
    for symbol in found:
        if symbol.unless_zero and set(symbols(symbol.unless_zero[0])) <= set(found):
            found.remove(symbol)
            return product([_join(factor, found), symbol.unless_zero[1]])
    return _join(factor, found)


def exact_quotient(dividend: Dim, divisor: Dim) -> Dim | None:
    """None unless the division is certain to leave no remainder."""
    top, bottom = _parts(dividend), _parts(divisor)
    if not bottom.factor or top.factor % bottom.factor:
        return None
    left = list(top.symbols)
    for symbol in bottom.symbols:
        if symbol not in left:
            return None
        left.remove(symbol)
    return _join(top.factor // bottom.factor, left)


def floor_divide(dividend: Dim, divisor: Dim) -> Dim:
    if isinstance(dividend, int) and isinstance(divisor, int) and divisor:
        return dividend // divisor
    if isinstance(divisor, int) and (exact := exact_quotient(dividend, divisor)) is not None:
        return exact
    return derived("//", dividend, divisor, signed=may_be_negative(dividend, divisor))


def _terms(dim: Dim) -> list[Dim]:
    factor, found = _parts(dim)
    if len(found) == 1 and found[0].terms:
        return [product([factor, term]) for term in found[0].terms]
    return [dim]


def add(left: Dim, right: Dim) -> Dim:
    first, second = _parts(left), _parts(right)
    if first.symbols == second.symbols:
        return _join(first.factor + second.factor, first.symbols)
    if left == 0 or right == 0:
        return right if left == 0 else left
    factors = Counter[tuple[Symbol, ...]]()
    for factor, found in map(_parts, _terms(left) + _terms(right)):
        factors[found] += factor
    terms = tuple(_join(factor, found) for found, factor in factors.items() if factor)
    if len(terms) < 2:
        return terms[0] if terms else 0
    fresh = Symbol(frozenset().union(*map(roots, terms)), may_be_negative(*terms))
    fresh.terms = terms
    return Size(1, (_derived.setdefault(frozenset(terms), fresh),))


def at_least(dim: Dim, least: Dim) -> bool:
    """False if that is not certain."""
    return not may_be_negative(subtract(dim, least))


def subtract(left: Dim, right: Dim) -> Dim:
    return add(left, product([-1, right]))


def total(dims: Iterable[Dim]) -> Dim:
    result: Dim = 0
    for dim in dims:
        result = add(result, dim)
    return result


def same(*dims: Dim) -> Dim:
    """The best known of some dims that an op requires to be equal."""
    return next((dim for dim in dims if isinstance(dim, int)), dims[0])


def broadcast(*shapes: Shape) -> Shape:
    rank = max(map(len, shapes))
    result: list[Dim] = []
    for column in zip(*((1,) * (rank - len(s)) + s for s in shapes), strict=True):
        sizes = list(dict.fromkeys(dim for dim in column if dim != 1)) or [1]
        known = [dim for dim in sizes if isinstance(dim, int)]
        if known or len(sizes) == 1:
            result.append((known or sizes)[0])
        else:
            result.append(derived("broadcast", *sizes))
    return tuple(result)


def stems_from_shapes(dim: Dim) -> bool:
    """False if it may depend on the elements of some tensor."""
    return not any(root.signed or root.measure is Measure.WIDTH for root in roots(dim))
