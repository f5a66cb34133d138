"""The arithmetic of a product in a lower precision, which every back end must match.

A float32 Dot with a constant matrix, or a Convolution with a constant filter, may have a
`Narrowing` as its attribute `narrowing`. Its inputs and its result stay float32.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from engine.dtypes import Array

Kind = Literal["bfloat16", "int8"]
LEAST_SCALE = np.finfo(np.float32).tiny  # so that its inverse is finite
_LEVELS = np.float32(255)


@dataclass(frozen=True, eq=False)  # rewrites hash attributes, which arrays do not allow
class Narrowing:
    """All but `kind` are for int8."""

    kind: Kind
    smoothing: Array | None = None  # by input channel: divides the input, multiplies the weights
    input_grid: tuple[float, int] | None = None  # a fixed scale and zero point, from 0 to 255
    weight_steps: Array | None = None  # by output column, or one for all

    @property
    def input_factors(self) -> Array | None:
        """Inputs are multiplied by these, which is faster than a division."""
        return None if self.smoothing is None else 1 / np.asarray(self.smoothing, np.float32)


def bfloat16_bits(values: Array) -> Array:
    """Of the nearest bfloat16, with ties to even."""
    bits = np.asarray(values, np.float32).view(np.uint32)
    rounded = (bits + (0x7FFF + (bits >> 16 & 1))) >> 16
    return np.where(np.isnan(values), 0x7FC0, rounded).astype(np.uint16)


def rounded_to_bfloat16(values: Array) -> Array:
    return (bfloat16_bits(values).astype(np.uint32) << 16).view(np.float32)


def quantised_weights(weights: Array, narrowing: Narrowing) -> tuple[Array, Array]:
    """As int8, and each column's step. The last two axes are input channels and columns."""
    *_, channels, columns = weights.shape
    if narrowing.smoothing is not None:
        by_group = np.asarray(narrowing.smoothing, np.float32).reshape(-1, channels).T
        groups = by_group.shape[1]
        weights = weights * (by_group if groups == 1 else by_group.repeat(columns // groups, 1))
    if narrowing.weight_steps is None:
        # AVX2 adds the products of two neighbouring channels in 16 bits, where 255 * 128 fits.
        taps = weights.reshape(-1, channels, columns)
        pairs = taps[:, : channels - 1 : 2] + taps[:, 1::2]
        steps = np.maximum(_largest(taps), _largest(pairs)) / np.float32(127)
    else:
        steps = np.broadcast_to(np.ravel(narrowing.weight_steps).astype(np.float32), columns)
    steps = np.maximum(steps, LEAST_SCALE)
    with np.errstate(all="ignore"):  # a column that is not finite has such a step, and gives NaN
        levels = weights / steps
        return np.rint(levels, out=levels).clip(-128, 127, out=levels).astype(np.int8), steps


def _largest(taps: Array) -> Array:
    return np.maximum(taps.max((0, 1), initial=0), -taps.min((0, 1), initial=0))


def quantised_input(x: Array, narrowing: Narrowing, axes: tuple[int, ...]) -> tuple[Array, Array]:
    """Each value's byte less its zero point, and the scales, which are shared along `axes`.

    Where there is a NaN, or an infinity that no fixed grid clamps, the scale is NaN.
    """
    with np.errstate(all="ignore"):
        if (factors := narrowing.input_factors) is not None:
            x = x * factors
        low, high = x.min(axes, keepdims=True, initial=0), x.max(axes, keepdims=True, initial=0)
        if narrowing.input_grid is None:
            scales = np.maximum(high / _LEVELS - low / _LEVELS, LEAST_SCALE)
            zeros = np.rint(-low * (1 / scales))
        else:
            scale, zeros = np.array(narrowing.input_grid, np.float32)
            scales = np.where(np.isnan(high), high, scale)
        levels = np.rint(x * (1 / scales)).clip(-zeros, _LEVELS - zeros)
        return np.nan_to_num(levels), np.where(np.isfinite(scales), scales, np.float32("nan"))
