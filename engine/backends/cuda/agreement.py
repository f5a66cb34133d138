"""Whether two runs gave the same answer, but for rounding."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from engine import dtypes
from engine.dtypes import Array
from engine.runtime.tolerance import Tolerance, compare_arrays

FLOAT32_TOLERANCE, HALF_TOLERANCE = 1e-3, 2e-2
_NAMES = ("the run", "its reference")
_FLIPPED_SHARE = 0.02  # of discrete results: rounding can tip a comparison or an ArgMax
_MASKED = -5e3  # lower values may be a mask's, which can cover nearly all of an output


@dataclass(frozen=True)
class _Unmasked(Tolerance):
    """The floor grows with an output's usual size, on which a mask such as -1e4 has no say."""

    def floor(self, wanted: Array) -> float:
        least = super().floor(wanted)
        if wanted[np.isfinite(wanted)].min(initial=1) > 0:  # such as probabilities
            return least
        return max(least, self.relative / 10 * _scale(wanted))


def _scale(values: Array) -> float:
    """About the size of the terms whose sums these are."""
    sizes = np.abs(values[np.isfinite(values) & (values != 0) & (values > _MASKED)])
    if not sizes.size:
        return 1.0
    return float(min(sizes.max(), max(1, 100 * np.quantile(sizes, 0.01, method="lower"))))


def disagreement(got: Sequence[Array], wanted: Sequence[Array], tolerance: float) -> str | None:
    """Element by element. `tolerance` is a share of each."""
    for number, (one, other) in enumerate(zip(got, wanted, strict=True)):
        may_tip = one.shape == other.shape and other.dtype.kind in "biu"
        if may_tip and np.count_nonzero(one != other) <= _FLIPPED_SHARE * other.size:
            continue
        share = max(tolerance, HALF_TOLERANCE) if other.itemsize == 2 else tolerance
        if fault := compare_arrays(one, other, _Unmasked(share, None), _NAMES).fault:
            return f"output {number} {fault}"
    return None


def drift(got: Sequence[Array], wanted: Sequence[Array]) -> float:
    """The largest error of a float output, as a share of its norm. Unrelated values give about 1.

    Elements far above the usual size count as if they had that size.
    """
    errors = [0.0]
    for one, other in zip(got, wanted, strict=True):
        if dtypes.is_float(other.dtype):
            finite = np.isfinite(other)
            have, want = one[finite].astype(float), other[finite].astype(float)
            weights = 1 / (np.abs(want) + _scale(want))
            error = np.linalg.norm((have - want) * weights)
            share = error / (np.linalg.norm(want * weights) or 1)
            errors.append(float(share) if np.isfinite(share) else np.inf)
    return max(errors)
