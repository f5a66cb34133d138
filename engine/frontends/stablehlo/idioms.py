"""JAX spells out what core ops do whole. These put such spellings back together."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any as Anything
from typing import Protocol

import numpy as np

from engine.ir import dims
from engine.ir.decline import require
from engine.ir.facts import known, rank, shape
from engine.ir.graph import Tensor
from engine.ops.rules.views import reduced_axes
from engine.rewrite.pattern import Any, Constant, Fusion, Is, Match, Pattern


class Scope(Protocol):
    def call(self, op: str, *inputs: Anything, **attrs: Anything) -> Tensor: ...


_Replacement = Callable[[Match, Scope], Tensor]
IDIOMS: dict[str, list[Fusion[Scope, Tensor]]] = defaultdict(list)  # by the op that ends each
_X = Any("x")


def _idiom(pattern: Pattern) -> Callable[[_Replacement], None]:
    def register(replace: _Replacement) -> None:
        for op in pattern.ops or ():
            IDIOMS[op].append(Fusion(replace.__name__, pattern, replace))

    return register


def _require_float(x: Tensor) -> None:
    require(x.dtype.kind == "f")


@_idiom(Is("Maximum", _X, -np.inf) | Is("Minimum", _X, np.inf))
def no_bound(m: Match, _: Scope) -> Tensor:
    return m.x


@_idiom(Is("Maximum", _X, 0))
def relu(m: Match, g: Scope) -> Tensor:
    _require_float(m.x)
    return g.call("Relu", m.x)


@_idiom(Is("Minimum", Is("Relu", _X), 6))
def relu6(m: Match, g: Scope) -> Tensor:
    return g.call("Relu6", m.x)


@_idiom(Is("Div", 1, Is("Exp", Is("Neg", _X)) + 1))
def sigmoid(m: Match, g: Scope) -> Tensor:
    _require_float(m.x)
    return g.call("Sigmoid", m.x)


@_idiom(Is("Div", Is("Reduce", _X, kind="Sum").named("total"), Constant("count")))
def mean(m: Match, g: Scope) -> Tensor:
    _require_float(m.x)
    count = known(dims.product(shape(m.x)[axis] for axis in reduced_axes(m.total.node)))
    require(m.count.shape == () and 0 < m.count.value == count)
    return g.call("Reduce", *m.total.node.inputs, kind="Mean", keep_dims=True)


@_idiom(Is("Div", Is("Pool", kind="Mean").named("mean") * Constant("count"), Constant("count")))
def mean_pool(m: Match, _: Scope) -> Tensor:
    require(m.count.shape == () and m.count.value == np.prod(m.mean.node.attrs["window"]))
    return m.mean


_AXES = Any("axes")
_MEAN = Is("Reduce", _X, _AXES, kind="Mean").named("mean")


@_idiom(Is("Sub", Is("Reduce", _X * _X, _AXES, kind="Mean"), _MEAN * _MEAN))
def variance(m: Match, g: Scope) -> Tensor:
    """Flax's one-pass form differs from the usual one only by cancelling more digits."""
    squares = g.call("Square", g.call("Sub", m.x, m.mean))
    return g.call("Reduce", squares, m.axes, kind="Mean", keep_dims=True)


@_idiom(Is("Relu", Is("Reduce", Is("Square"), kind="Mean").named("x")))
def never_negative(m: Match, _: Scope) -> Tensor:
    return m.x


_NUMBERS = Is("Select", Is("IsNan", _X), -np.inf, _X)
_SHIFTED = Is("Sub", _X, Is("Reduce", _NUMBERS, _AXES, kind="Max")).named("shifted")
_POWERS = Is("Exp", _SHIFTED).named("powers")
_TOTAL = Is("Reduce", _POWERS, _AXES, kind="Sum").named("total")


@_idiom(Is("Div", _POWERS, _TOTAL) | Is("Sub", _SHIFTED, Is("Log", _TOTAL)))
def softmax(m: Match, g: Scope) -> Tensor:
    _require_float(m.x)
    require(reduced_axes(m.total.node) == [rank(m.x) - 1])
    return g.call("Softmax" if m.root.op == "Div" else "LogSoftmax", m.x)


_DIVISOR = Constant("divisor")
_QUOTIENT, _REST = Is("TruncateDiv", _X, _DIVISOR), Is("Mod", _X, _DIVISOR)
_IS_INEXACT = Is("NotEqual", _REST, 0)
_ROUNDS_UP = Is("LogicalAnd", Is("NotEqual", Is("Sign", _X), 1), _IS_INEXACT)
_IS_BELOW = Is("LogicalAnd", Is("NotEqual", Is("Less", _REST, 0), False), _IS_INEXACT)


@_idiom(
    Is("Select", _ROUNDS_UP, Is("Sub", _QUOTIENT, 1), _QUOTIENT).named("quotient")
    | Is("Select", _IS_BELOW, _REST + _DIVISOR, _REST)
)
def floor_division(m: Match, g: Scope) -> Tensor:
    require(m.x.dtype.kind == "i" and (m.divisor.value > 0).all())
    return g.call("FloorDiv" if "quotient" in m else "FloorMod", m.x, m.divisor)


def _erfc() -> Pattern:
    """XLA's approximation for float32, with the coefficients of the Cephes library."""
    size, square = Is("Abs", _X), (_X * _X).named("square")

    def horner(name: str, first: Pattern, *coefficients: float) -> Pattern:
        total = first.named(name) * coefficients[0] + coefficients[1]
        for coefficient in coefficients[2:]:
            total = total * Any(name) + coefficient
        return total

    small = horner(
        "square", square, 7.85386146e-5, -8.0101937e-4, 0.00518832775, -0.0268538129, 0.112835854,
        -0.37612626, 1.12837911,
    )  # fmt: skip
    inverse = Is("Div", 1, square)
    middle = horner(
        "inverse", inverse, 0.0232682, -0.138703942, 0.368742466, -0.582473278, 0.621000468,
        -0.494451523, 0.340488, -0.274112701, 0.563825965,
    )  # fmt: skip
    far = horner(
        "inverse", inverse, -10.477664, 12.9772, -7.49551868, 2.92101908, -1.01526523, 0.42184633,
        -0.282076746, 0.564189494,
    )  # fmt: skip
    power = Is("Neg", square)
    tail = Is("Exp", power) * Is("Div", 1, size) * Is("Select", Is("Less", size, 2), middle, far)
    tail = Is("Select", Is("Less", power, -88.7228394), 0, tail).named("tail")
    outer = Is("Select", Is("Less", _X, 0), Is("Sub", 2, tail), Any("tail"))
    return Is("Select", Is("Less", size, 1), Is("Sub", 1, _X * small), outer)


@_idiom(_erfc())
def erfc(m: Match, g: Scope) -> Tensor:
    require(m.x.dtype == np.float32)
    return g.call("Erfc", m.x)
