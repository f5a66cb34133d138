"""The error function and its inverses, from polynomials fitted to the C library's on first use."""

import math
from collections.abc import Callable, Sequence
from functools import cache

import numpy as np

from engine.dtypes import Array
from engine.ops.operands import widen
from engine.ops.registry import op
from engine.ops.rules.kinds import UNARY

_BLOCK = 1 << 15  # elements that stay in the cache over a polynomial's many passes
_ERF_IS_ONE = 4.5  # in float32
_PIVOT = 3.0  # (x - pivot) / (x + pivot) takes [0, inf) to [-1, 1)


def polynomial(coefficients: Sequence[float], x: Array) -> Array:
    """Coefficients come in order of rising power."""
    total = x * coefficients[-1]
    for coefficient in coefficients[-2:0:-1]:
        total += coefficient
        total *= x
    total += coefficients[0]
    return total


def _fit(x: Array, y: Array, degree: int, weights: Array | None = None) -> list[float]:
    fitted = np.polynomial.Chebyshev.fit(x, y, degree, w=weights)
    return fitted.convert(kind=np.polynomial.Polynomial).coef.astype(float).tolist()


@cache
def _tanh_coefficients() -> list[float]:
    """P, where erf(x) = tanh(x P(x²)) to float32's precision."""
    x = np.linspace(0.01, 4, 400)
    erf = np.array([math.erf(point) for point in x])
    return _fit(x * x, np.arctanh(erf) / x, 7, x * (1 - erf * erf) / erf + 1e-5)


@cache
def _tail_coefficients(degree: int) -> list[float]:
    """P, where erfc(x) = exp(-x²) P((x - pivot) / (x + pivot)) / (x + pivot)."""
    nodes = 0.895 * np.cos(np.linspace(0, np.pi, 300)) - 0.105
    # With float32's few digits the squares are exact.
    x = (_PIVOT * (1 + nodes) / (1 - nodes)).astype(np.float32).astype(np.float64)
    scaled = np.array([math.erfc(point) for point in x]) * np.exp(x * x)
    return _fit((x - _PIVOT) / (x + _PIVOT), scaled * (x + _PIVOT), degree)


def _scaled_erfc(x: Array) -> Array:
    """exp(x²) erfc(x), for x >= 0."""
    inverse = 1 / (x + _PIVOT)
    coefficients = _tail_coefficients(9 if x.dtype == np.float32 else 22)
    return polynomial(coefficients, 1 - 2 * _PIVOT * inverse) * inverse


def _erfc(x: Array) -> Array:
    # The exponential magnifies the rounding of a float32 square.
    tail = _scaled_erfc(np.abs(x)) * np.exp(-np.square(x, dtype=np.float64)).astype(x.dtype)
    return np.copysign(tail, x) + np.signbit(x) * x.dtype.type(2)


_ERF_SERIES = [
    (-1) ** n * 2 / math.sqrt(math.pi) / math.factorial(n) / (2 * n + 1) for n in range(13)
]


def _erf(x: Array) -> Array:
    if x.dtype == np.float32:
        x = np.clip(x, -_ERF_IS_ONE, _ERF_IS_ONE)
        return np.tanh(x * polynomial(_tanh_coefficients(), x * x))
    return np.where(np.abs(x) < 0.5, x * polynomial(_ERF_SERIES, x * x), 1 - _erfc(x))


def _in_blocks(function: Callable[[Array], Array], x: Array) -> Array:
    flat = x.ravel()
    result = np.empty_like(flat)
    for start in range(0, flat.size, _BLOCK):
        result[start : start + _BLOCK] = function(flat[start : start + _BLOCK])
    return result.reshape(x.shape)


@op("Erf", like=UNARY)
def erf(x: Array) -> Array:
    return _in_blocks(_erf, widen(x))


@op("Erfc", like=UNARY)
def erfc(x: Array) -> Array:
    return _in_blocks(_erfc, widen(x))


def _inverse_erfc(tail: Array) -> Array:
    """For tail in [0, 1]: Newton's method on log erfc, which is concave."""
    target = np.log(tail)
    x = np.sqrt(-target)
    for _ in range(6):
        scaled = _scaled_erfc(x)
        x = x + (np.log(scaled) - x * x - target) * scaled * (math.sqrt(math.pi) / 2)
    return np.where(tail == 0, np.inf, x)


@op("Ndtri", like=UNARY)
def ndtri(p: Array) -> Array:
    p = p.astype(np.float64)
    distance = math.sqrt(2) * _inverse_erfc(2 * np.minimum(p, 1 - p))
    return np.sign(p - 0.5) * distance


@op("Erfinv", like=UNARY)
def erfinv(y: Array) -> Array:
    y = y.astype(np.float64)
    x = np.sign(y) * _inverse_erfc(1 - np.abs(y))
    # 1 - |y| lost the digits of a small y; one step on erf itself brings them back.
    return np.where(np.abs(y) < 0.5, x - (_erf(x) - y) * np.exp(x * x) * math.sqrt(math.pi) / 2, x)
