"""Patterns of ops, and the one matcher that finds them.

    x = Any("x")

    @fusion("swish", x * Is("Sigmoid", x))
    def swish(m: Match, builder: Builder) -> Tensor:
        require(m.x.dtype == FLOAT32, "it is not float32")
        ...

Patterns match structure, never names. Sums and products match either way round.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Generic, TypeVar

from engine.ir.decline import Attempt
from engine.ir.explanation import note
from engine.ir.graph import Node, Tensor
from engine.rewrite.polynomial import operands_below

Context = TypeVar("Context")
Result = TypeVar("Result")
_COMMUTATIVE = ("Add", "Maximum", "Minimum", "Mul")


class Match(SimpleNamespace):
    """What each name of a pattern stands for: `m.x`. The node that ends it is `m.root`."""

    def __contains__(self, name: str) -> bool:
        return name in vars(self)

    def binding(self, name: str, value: object) -> Iterator[Match]:
        """A name that occurs twice stands for one tensor."""
        if not name or vars(self).get(name) is value:
            yield self
        elif name not in self:
            yield Match(**vars(self), **{name: value})


class Pattern:
    ops: Collection[str] | None = None  # of the nodes that it can end in; None: any

    def matches(self, tensor: Tensor, found: Match) -> Iterator[Match]:
        """Each way in which it fits, given what has been `found`."""
        raise NotImplementedError

    def named(self, name: str) -> Pattern:
        return All(self, Any(name))

    def __add__(self, other: Pattern | float) -> Pattern:
        return Is("Add", self, other)

    def __mul__(self, other: Pattern | float) -> Pattern:
        return Is("Mul", self, other)

    def __or__(self, other: Pattern) -> Pattern:
        return Either(self, other)


class Any(Pattern):
    def __init__(self, name: str = "") -> None:
        self._name = name

    def matches(self, tensor: Tensor, found: Match) -> Iterator[Match]:
        return found.binding(self._name, tensor)


class Constant(Any):
    def matches(self, tensor: Tensor, found: Match) -> Iterator[Match]:
        return super().matches(tensor, found) if tensor.is_constant else iter(())


class Scalar(Pattern):
    """A constant that is this number, as its own dtype rounds it."""

    def __init__(self, number: float) -> None:
        self._number = number

    def matches(self, tensor: Tensor, found: Match) -> Iterator[Match]:
        if tensor.is_constant and tensor.shape == () and tensor.value == self._number:
            yield found


class Is(Pattern):
    """An output of one of `ops`. Inputs past `operands`, and other attributes, may be anything."""

    ops: Collection[str]

    def __init__(
        self, ops: str | Collection[str], *operands: Pattern | float, **attrs: object
    ) -> None:
        self.ops, self._attrs = {ops} if isinstance(ops, str) else ops, attrs
        self._operands = [p if isinstance(p, Pattern) else Scalar(p) for p in operands]

    def matches(self, tensor: Tensor, found: Match) -> Iterator[Match]:
        node = tensor.node
        if node.op in self.ops and all(node.attrs.get(k) == v for k, v in self._attrs.items()):
            for inputs in _orders(node) if self._operands else [()]:
                yield from _each(list(zip(self._operands, inputs, strict=False)), found)


class All(Pattern):
    def __init__(self, *patterns: Pattern) -> None:
        self._patterns, self.ops = patterns, patterns[0].ops

    def matches(self, tensor: Tensor, found: Match) -> Iterator[Match]:
        return _each([(pattern, tensor) for pattern in self._patterns], found)


class Either(Pattern):
    def __init__(self, first: Pattern, second: Pattern) -> None:
        self._patterns = first, second
        self.ops = first.ops and second.ops and {*first.ops, *second.ops}

    def matches(self, tensor: Tensor, found: Match) -> Iterator[Match]:
        for pattern in self._patterns:
            yield from pattern.matches(tensor, found)


class Through(Pattern):
    """`pattern`, and after it up to `most` nodes of `ops`. `name` stands for those nodes' outputs
    and the inputs that the chain goes through, as pairs, the first to run first."""

    def __init__(self, name: str, ops: Collection[str], pattern: Pattern, most: int = 3) -> None:
        self._name, self._ops, self._pattern, self._most = name, ops, pattern, most

    def matches(self, tensor: Tensor, found: Match) -> Iterator[Match]:
        chains: list[tuple[Tensor, tuple[tuple[Tensor, Tensor], ...]]] = [(tensor, ())]
        for start, chain in chains:
            for match in self._pattern.matches(start, found):
                yield from match.binding(self._name, chain)
            if start.node.op in self._ops and len(chain) < self._most:
                chains += [(each[0], ((each[0], start), *chain)) for each in _orders(start.node)]


class Below(Pattern):
    """`pattern`, and after it a few steps of arithmetic, however they are spelled."""

    def __init__(self, pattern: Pattern, depth: int = 4) -> None:
        self._pattern, self._depth = pattern, depth

    def matches(self, tensor: Tensor, found: Match) -> Iterator[Match]:
        for operand in dict.fromkeys(operands_below(tensor, self._depth)):
            yield from self._pattern.matches(operand, found)


def _orders(node: Node) -> Sequence[Sequence[Tensor]]:
    return (node.inputs, node.inputs[::-1]) if node.op in _COMMUTATIVE else (node.inputs,)


def _each(pairs: Sequence[tuple[Pattern, Tensor]], found: Match) -> Iterator[Match]:
    if not pairs:
        yield found
        return
    (pattern, tensor), *rest = pairs
    for match in pattern.matches(tensor, found):
        yield from _each(rest, match)


def find(pattern: Pattern, tensor: Tensor, **given: Tensor) -> Iterator[Match]:
    return pattern.matches(tensor, Match(**given))


@dataclass(frozen=True)
class Fusion(Generic[Context, Result]):
    """`replace` checks what a pattern cannot say, and declines with the reason."""

    name: str
    pattern: Pattern
    replace: Callable[[Match, Context], Result]

    def __call__(self, node: Node, context: Context) -> Result | None:
        if not node.outputs or node.op not in (self.pattern.ops or (node.op,)):
            return None
        reason = ""
        for match in self.pattern.matches(node.outputs[0], Match(root=node)):
            with Attempt() as attempt:
                result = self.replace(match, context)
                note(self.name, node, "")
                return result
            reason = reason or attempt.reason
        note(self.name, node, reason)
        return None


def fusion(
    name: str, pattern: Pattern
) -> Callable[[Callable[[Match, Context], Result]], Fusion[Context, Result]]:
    return lambda replace: Fusion(name, pattern, replace)
