"""Whether two runs gave the same answer, but for rounding."""

from collections.abc import Sequence

import numpy as np

from engine.dtypes import Array

_HALF_TOLERANCE = 2e-2
_FLOOR = 1e-3  # outputs smaller than this may be what is left of a cancellation
_FLIPPED_SHARE = 0.02  # of discrete results: rounding can tip a comparison or an ArgMax


def disagreement(got: Sequence[Array], wanted: Sequence[Array], tolerance: float) -> str | None:
    """`tolerance` is a share of each output's largest magnitude."""
    for number, (one, other) in enumerate(zip(got, wanted, strict=True)):
        if one.shape != other.shape or one.dtype != other.dtype:
            return f"output {number} is {one.dtype}{one.shape}, not {other.dtype}{other.shape}"
        if other.dtype.kind == "f":
            share = max(tolerance, _HALF_TOLERANCE) if other.itemsize == 2 else tolerance
            scale = float(np.abs(other[np.isfinite(other)]).max(initial=_FLOOR))
            wrong, allowed = ~np.isclose(one, other, 0, share * scale, equal_nan=True), 0.0
        else:
            wrong, allowed = one != other, _FLIPPED_SHARE * other.size
        if (count := np.count_nonzero(wrong)) > allowed:
            return f"{count} of the {other.size} values of output {number} differ"
    return None
