"""Bessel functions and named integrals, in float64."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from engine.dtypes import Array
from engine.ops.core.error_function import polynomial
from engine.ops.numeric.gamma_functions import BERNOULLI, continued_fraction
from engine.ops.registry import op
from engine.ops.rules.kinds import UNARY


def _i_series(order: int, terms: int) -> list[float]:
    return [1 / (math.factorial(k) * math.factorial(k + order)) for k in range(terms)]


def _scaled_i(order: int, x: Array) -> Array:
    """exp(-|x|) I(x): the power series, or for large arguments the asymptotic one."""
    z = np.abs(x)
    near = polynomial(_i_series(order, 45), z * z / 4) * (z / 2) ** order * np.exp(-z)
    ratios = [((2 * k - 1) ** 2 - 4 * order**2) / (8 * k) for k in range(1, 25)]
    far = polynomial(np.cumprod([1, *ratios]).tolist(), 1 / z) / np.sqrt(2 * np.pi * z)
    return np.where(z < 20, near, far) * np.sign(x) ** order


def _scaled_k(order: int, z: Array) -> Array:
    """exp(z) K(z) for complex z: the power series, or the trapezoid rule on a Gaussian integral."""
    series = _i_series(order, 15)
    digammas = np.cumsum([-np.euler_gamma, *(1 / np.arange(1, 16))])
    weighted = (series * (digammas[:15] + digammas[order : 15 + order]) / 2).tolist()
    near = polynomial(weighted, z * z / 4) - np.log(z / 2) * polynomial(series, z * z / 4)
    if order:
        near = 1 / z - z / 2 * near
    far = np.zeros_like(z)
    for s in np.arange(0.1, 6.5, 0.2):
        far += 0.4 * np.exp(-s * s) * (2 * s * s) ** order * (1 + s * s / (2 * z)) ** (order - 0.5)
    return np.where(np.abs(z) < 2, near * np.exp(z), far / np.sqrt(2 * z))


def _real_scaled_k(order: int, x: Array) -> Array:
    return np.where(x <= 0, np.inf, _scaled_k(order, x))


def _hankel(order: int, x: Array) -> Array:
    """J(x) + iY(x), for x > 0."""
    return 2 / np.pi * (-1j) ** (order + 1) * np.exp(1j * x) * _scaled_k(order, -1j * x)


def _bessel_j(order: int, x: Array) -> Array:
    near = polynomial(_i_series(order, 15), -x * x / 4) * (x / 2) ** order
    return np.where(np.abs(x) < 2, near, _hankel(order, np.abs(x)).real * np.sign(x) ** order)


def _bessel_y(order: int, x: Array) -> Array:
    return np.where(x <= 0, -np.inf, _hankel(order, x).imag)


def _dawson(x: Array) -> Array:
    near = x * polynomial(np.cumprod([1, *(-2 / np.arange(3, 30, 2))]).tolist(), x * x)
    centre = 2 * np.round(x / 0.4)  # Rybicki's sum of Gaussians, from the nearest ones
    far = sum(np.exp(-((x - 0.2 * (centre + n)) ** 2)) / (centre + n) for n in range(-33, 34, 2))
    huge = (1 + 0.5 / x**2) / (2 * x)
    return np.select([np.abs(x) < 0.5, np.abs(x) < 1e4], [near, far / math.sqrt(math.pi)], huge)


def _exponential_integral(x: Array) -> Array:
    series = [1 / (k * math.factorial(k)) for k in range(1, 120)]
    near = np.euler_gamma + np.log(x) + x * polynomial(series, x)
    far = np.exp(x) / x * polynomial([float(math.factorial(k)) for k in range(35)], 1 / x)
    return np.where(x < 40, near, far)


def _fresnel(x: Array) -> Array:
    """C(x) + iS(x)."""
    phase = 0.5j * np.pi * x * x
    near = x * polynomial([1 / (math.factorial(k) * (2 * k + 1)) for k in range(32)], phase)
    z = np.clip(np.abs(x), 1.5, 1e17)
    first = 1 - 1j * np.pi * z * z
    fraction = continued_fraction(first, lambda n: (np.array((1 - 2 * n) * 2 * n), first + 4 * n))
    far = (1 + 1j) / 2 - np.exp(0.5j * np.pi * z * z) * z / fraction
    return np.where(np.abs(x) < 1.5, near, far * np.sign(x))


def _spence(x: Array) -> Array:
    """The dilogarithm of 1 - x: two reflections bring x to [1/2, 1], where a series is quick."""
    z = np.where(x > 1, 1 / x, x)
    u = -np.where(z < 0.5, np.log1p(-z), np.log(z))
    series = [1, *(b / math.factorial(2 * k + 1) for k, b in enumerate(BERNOULLI, 1))]
    value = u * polynomial(series, u * u) - u * u / 4
    value = np.where(z < 0.5, np.pi**2 / 6 + np.where(z == 0, 0, u * np.log(z)) - value, value)
    return np.where(x > 1, -value - np.log(x) ** 2 / 2, value)


def _register(name: str, function: Callable[[Array], Array]) -> None:
    op(name, like=UNARY)(lambda x: function(x.astype(np.float64).ravel()).reshape(x.shape))


def _register_bessel(name: str, function: Callable[[int, Array], Array]) -> None:
    for order in range(2):
        _register(name.format(order), partial(function, order))


_register_bessel("BesselI{}e", _scaled_i)
_register_bessel("BesselI{}", lambda order, x: _scaled_i(order, x) * np.exp(np.abs(x)))
_register_bessel("BesselK{}e", _real_scaled_k)
_register_bessel("BesselK{}", lambda order, x: _real_scaled_k(order, x) * np.exp(-x))
_register_bessel("BesselJ{}", _bessel_j)
_register_bessel("BesselY{}", _bessel_y)
_register("Dawsn", _dawson)
_register("Expint", _exponential_integral)
_register("FresnelCos", lambda x: _fresnel(x).real)
_register("FresnelSin", lambda x: _fresnel(x).imag)
_register("Spence", _spence)
