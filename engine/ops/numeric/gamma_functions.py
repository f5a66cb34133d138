"""The gamma function's family, in float64."""

import math
from collections.abc import Callable

import numpy as np

from engine.dtypes import Array
from engine.errors import InvalidInput
from engine.limits import check_deadline
from engine.ops.core.error_function import polynomial
from engine.ops.operands import check_broadcast
from engine.ops.registry import op
from engine.ops.rules.kinds import BROADCASTING, UNARY
from engine.ops.rules.rows import broadcasting_rows
from engine.ops.rules.shapes import broadcast_shape

# B2, B4 and so on. The asymptotic series are exact to float64 from _LARGE up.
BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510)
_STIRLING = [b / (2 * k * (2 * k - 1)) for k, b in enumerate(BERNOULLI, 1)]
_DIGAMMA = [b / (2 * k) for k, b in enumerate(BERNOULLI, 1)]
_LARGE = 10
_MAX_TERMS = 2000
_TINY = 1e-300


def _doubles(x: Array, y: Array) -> tuple[Array, ...]:
    check_broadcast(x, y)
    return np.broadcast_arrays(x.astype(np.float64), y.astype(np.float64))


@op("Lgamma", like=UNARY)
def log_gamma(x: Array) -> Array:
    x = x.astype(np.float64)
    z = np.abs(x)
    rising = math.prod(z + k for k in range(_LARGE))
    shifted = np.where(z < _LARGE, z + _LARGE, z)
    value = (shifted - 0.5) * np.log(shifted) - shifted + math.log(2 * math.pi) / 2
    value += polynomial(_STIRLING, shifted**-2) / shifted - np.where(z < _LARGE, np.log(rising), 0)
    reflected = np.log(np.pi / np.abs(z * np.sin(np.pi * (x - np.round(x))))) - value
    return np.select([np.isinf(x), (x == 1) | (x == 2), x < 0], [np.inf, 0, reflected], value)


@op("Digamma", like=UNARY)
def digamma(x: Array) -> Array:
    x = x.astype(np.float64)
    z = np.where(x <= 0, 1 - x, x)
    shifted = z + _LARGE
    value = np.log(shifted) - 0.5 / shifted - polynomial(_DIGAMMA, shifted**-2) / shifted**2
    value -= sum(1 / (z + k) for k in range(_LARGE))
    fraction = x - np.round(x)
    return np.select(
        [x > 0, fraction != 0], [value, value - np.pi / np.tan(np.pi * fraction)], np.nan
    )


@op("Zeta", like=BROADCASTING)
def zeta(x: Array, q: Array) -> Array:
    """Hurwitz's: the first terms one by one, then the Euler-Maclaurin formula."""
    x, q = _doubles(x, q)
    terms = 2 * _LARGE
    # For q < 0, the terms below zero are a difference of two sums that start above it.
    below = np.where(q < 0, np.ceil(-q), 0)

    def from_positive(start: Array) -> Array:
        end = start + terms
        total = sum((start + k) ** -x for k in range(terms)) + end ** (1 - x) / (x - 1)
        factor = end**-x
        total += factor / 2
        factor = factor * x / end
        for k, bernoulli in enumerate(BERNOULLI, 1):
            total += bernoulli / math.factorial(2 * k) * factor
            factor = factor * (x + 2 * k - 1) / end * (x + 2 * k) / end
        return total

    value = from_positive(q + below)
    if below.any():
        negatives = (-1.0) ** x * (from_positive(1 - q - below) - from_positive(1 - q))
        value = np.where(q < 0, value + negatives, value)
    pole = (q <= 0) & (q == np.floor(q))
    return np.select(
        [x == 1, x < 1, pole], [np.inf, np.nan, np.where(x % 2, np.nan, np.inf)], value
    )


@op("Polygamma", like=BROADCASTING)
def polygamma(n: Array, x: Array) -> Array:
    n, x = _doubles(n, x)
    value = (-1.0) ** (n + 1) * np.exp(log_gamma(n + 1)) * zeta(n + 1, x)
    return np.where(n == 0, digamma(x), value)


def continued_fraction(first: Array, term: Callable[[int], tuple[Array, Array]]) -> Array:
    """first + a1 / (b1 + a2 / (b2 + ...)), where term(n) is (an, bn), by Lentz's method."""
    value = c = np.where(first == 0, _TINY, first)
    d = np.zeros_like(first)
    going = np.ones(first.shape, bool)
    for n in range(1, _MAX_TERMS):
        check_deadline()
        a, b = term(n)
        c, d = b + a / c, b + a * d
        c, d = np.where(c == 0, _TINY, c), 1 / np.where(d == 0, _TINY, d)
        value = np.where(going, value * c * d, value)
        going &= np.abs(c * d - 1) > 1e-15
        if not going.any():
            break
    return value


def _incomplete_gamma(a: Array, x: Array, upper: bool) -> Array:
    a, x = _doubles(a, x)
    scale = np.exp(a * np.log(x) - x - log_gamma(a))
    use_upper = x > a + 1  # whichever of the two tails converges quickly
    ratio = np.empty(x.shape)
    s, z = a[use_upper], x[use_upper]
    ratio[use_upper] = continued_fraction(z + 1 - s, lambda n: (n * (s - n), z + 2 * n + 1 - s))
    s, z = a[~use_upper], x[~use_upper]
    ratio[~use_upper] = continued_fraction(
        s, lambda n: (-(s + n // 2) * z if n % 2 else n // 2 * z, s + n)
    )
    tail = np.where(x == np.inf, 0, scale / ratio)
    value = np.where((x < 0) | (a <= 0), np.nan, np.where(use_upper == upper, tail, 1 - tail))
    return value if upper else np.where(x == 0, 0, value)


@op("Igamma", like=BROADCASTING)
def lower_gamma(a: Array, x: Array) -> Array:
    return _incomplete_gamma(a, x, upper=False)


@op("Igammac", like=BROADCASTING)
def upper_gamma(a: Array, x: Array) -> Array:
    return _incomplete_gamma(a, x, upper=True)


@op("Betainc", shape=broadcast_shape, rows=[broadcasting_rows])
def incomplete_beta(a: Array, b: Array, x: Array) -> Array:
    if len({a.shape, b.shape, x.shape} - {()}) > 1:
        raise InvalidInput(f"Shapes {a.shape}, {b.shape} and {x.shape} must be equal or scalar.")
    a, b, x = np.broadcast_arrays(*(value.astype(np.float64) for value in (a, b, x)))
    valid = (a > 0) & (b > 0) & (x >= 0) & (x <= 1)
    mirrored = x > (a + 1) / (a + b + 2)  # I(a, b, x) = 1 - I(b, a, 1 - x)
    a, b, x = np.where(valid, np.where(mirrored, (b, a, 1 - x), (a, b, x)), np.nan)

    def term(n: int) -> tuple[Array, Array]:
        m = n // 2
        numerator = -(a + m) * (a + b + m) if n % 2 else m * (b - m)
        return numerator * x / ((a + n - 1) * (a + n)), np.ones(())

    log_beta = log_gamma(a) + log_gamma(b) - log_gamma(a + b)
    scale = np.exp(a * np.log(x) + b * np.log1p(-x) - log_beta) / a
    value = scale / continued_fraction(np.ones(x.shape), term)
    return np.where(mirrored, 1 - value, value)
