"""The Sobol sequence, from Joe and Kuo's direction numbers (see `tools/build_sobol.py`)."""

from functools import cache
from pathlib import Path

import numpy as np

from engine.dtypes import Array, DType
from engine.errors import InvalidInput
from engine.limits import check_allocation
from engine.ops.arguments import scalar
from engine.ops.registry import op

_BITS = 31
_MAX_DIMENSIONS = 21200


@cache
def _directions() -> Array:
    """For each bit of a point's Gray code and each dimension, a fraction of 2 ** _BITS."""
    with np.load(Path(__file__).with_name("sobol.npz")) as stored:
        polynomials, first = stored["polynomials"], stored["first"]
    degrees = np.log2(polynomials).astype(np.int32)
    numbers = np.zeros((_BITS, len(degrees)), np.int32)
    numbers[: len(first)] = first
    numbers[:, 0] = 1
    for bit in range(1, _BITS):  # past its degree, a polynomial gives each number from the others
        (lanes,) = np.nonzero((degrees > 0) & (degrees <= bit))
        following = numbers[bit - degrees[lanes], lanes]
        for back in range(1, min(bit, len(first)) + 1):
            coefficient = (polynomials[lanes] << back >> degrees[lanes]) & 1
            following ^= coefficient * numbers[bit - back, lanes] << back
        numbers[bit, lanes] = following
    return numbers << np.arange(_BITS, dtype=np.int32)[::-1, None]


@op("SobolSample")
def sobol_sample(dim: Array, num_results: Array, skip: Array, *, dtype: DType) -> Array:
    width, count, start = (
        scalar(dim, "dim"),
        scalar(num_results, "num_results"),
        scalar(skip, "skip"),
    )
    if not 1 <= width <= _MAX_DIMENSIONS:
        raise InvalidInput(f"dim is {width}, but must be from 1 to {_MAX_DIMENSIONS}.")
    if count < 1 or start < 0 or start + count >= 2**_BITS - 1:
        raise InvalidInput(
            f"num_results ({count}) must be positive, skip ({start}) not negative, and their sum "
            f"under {2**_BITS - 1}."
        )
    check_allocation((count, width), dtype)
    directions = _directions()[:, :width]
    # Neighbouring Gray codes differ in one bit: the lowest that is set in the later number.
    numbers = np.arange(start + 1, start + count + 1)
    steps = directions[np.bitwise_count(numbers ^ numbers - 1) - 1]
    code = start ^ start >> 1
    steps[0] ^= np.bitwise_xor.reduce(directions[(code >> np.arange(_BITS)) & 1 == 1])
    return np.bitwise_xor.accumulate(steps).astype(dtype) / 2**_BITS
