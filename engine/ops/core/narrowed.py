"""Products in a lower precision."""

from collections.abc import Callable

import numpy as np

from engine.dtypes import Array
from engine.errors import InvalidInput
from engine.ir.narrowing import Narrowing, quantised_input, quantised_weights, rounded_to_bfloat16


def narrowed_product(
    multiply: Callable[[Array, Array], Array],
    x: Array,
    weights: Array,
    narrowing: Narrowing,
    axes: tuple[int, ...],
) -> Array:
    """The values of `x` along `axes` share a scale."""
    if narrowing.kind == "bfloat16":
        return multiply(rounded_to_bfloat16(x), rounded_to_bfloat16(weights))
    if narrowing.smoothing is not None and x.shape[-1] != len(narrowing.smoothing):
        raise InvalidInput(f"Weights of shape {weights.shape} do not fit an input of {x.shape}.")
    levels, scales = quantised_input(x, narrowing, axes)
    integers, steps = quantised_weights(weights, narrowing)
    sums = multiply(levels.astype(np.float64), integers.astype(np.float64))  # exact, and by BLAS
    with np.errstate(all="ignore"):
        return sums.astype(np.float32) * steps * scales
