"""What the quantisers of a quantisation-aware model become under int8."""

import numpy as np

from engine.dtypes import Array
from engine.ops.registry import op
from engine.ops.rules.kinds import UNARY


@op("RoundToGrid", schema="", like=UNARY)
def round_to_grid(x: Array, *, step: float, zero: int, first: int) -> Array:
    """The grid's levels are the bytes from `first` to 255, of which `zero` stands for 0."""
    return np.rint(x / np.float32(step)).clip(first - zero, 255 - zero) * np.float32(step)
