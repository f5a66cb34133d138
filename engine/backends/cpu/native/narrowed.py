"""The weights and instructions of a layer in a lower precision, for our own kernels."""

from typing import NamedTuple

import numpy as np

from engine.backends.cpu.narrow import MAX_DEPTH, best_instructions, may_saturate
from engine.backends.cpu.native import packing
from engine.dtypes import Array
from engine.ir.decline import Decline, require
from engine.ir.narrowing import Narrowing, bfloat16_bits, quantised_weights
from native.binding import Library


class NarrowedWeights(NamedTuple):
    instructions: int
    strips: Array
    extras: tuple[Array | None, ...] = ()  # as narrow_layers.c lists them


def narrowed_weights(weights: Array, narrowing: Narrowing, library: Library) -> NarrowedWeights:
    """The last two axes of `weights` are input channels and columns."""
    if not (name := best_instructions(library, narrowing.kind)):
        raise Decline
    multiple = library.code("Limit", "AmxWords") if name.startswith("AMX") else 1
    if narrowing.kind == "bfloat16":
        strips = packing.strips(bfloat16_bits(weights), library, multiple)
        return NarrowedWeights(library.code("Instructions", name), strips)
    require(weights.size // weights.shape[-1] <= MAX_DEPTH)
    integers, steps = quantised_weights(weights, narrowing)
    if name == "BYTE_PAIRS" and may_saturate(integers):
        name = "WIDENED_BYTES"
        require(library.can_use(name))
    totals = integers.reshape(-1, len(steps)).sum(0, np.int32).view(np.float32)
    factors, grid = narrowing.input_factors, narrowing.input_grid
    require(factors is None or factors.shape == weights.shape[-2:-1])
    extras = (
        packing.padded(steps, library),
        packing.padded(totals, library),
        None if factors is None else packing.padded(factors, library),
        None if grid is None else np.array(grid, np.float32),
    )
    strips = packing.strips(integers, library, multiple)
    return NarrowedWeights(library.code("Instructions", name), strips, extras)
