"""How far one array is from a reference, and how much of that rounding can explain."""

from dataclasses import dataclass

import numpy as np

from engine import dtypes
from engine.dtypes import Array

_CANCELLED, _SUBNORMAL = 1e-5, 1e-36


@dataclass(frozen=True)
class Tolerance:
    relative: float
    absolute: float | None  # None: as much as rounding can explain in each output

    def floor(self, wanted: Array) -> float:
        """A sum of both signs may cancel, and keep the rounding of its terms.

        Values of one sign over many magnitudes, such as probabilities, rank results. They get
        no floor, unless some are zero: then they are such sums, cut off by a ReLU.
        """
        if self.absolute is not None:
            return self.absolute
        finite = wanted[np.isfinite(wanted)]
        scale = min(float(np.abs(finite).max(initial=0)), 1)
        may_cancel = finite.dtype.kind == "c" or finite.min(initial=1) <= 0
        return max(_CANCELLED * scale if may_cancel else 0, _SUBNORMAL)


DEFAULT_TOLERANCE = Tolerance(1e-4, None)


@dataclass(frozen=True)
class Difference:
    values: int = 0  # that were compared; a NaN on both sides shows nothing
    largest: float = 0.0  # absolute, among floats
    fault: str = ""  # why the answers do not count as the same


def compare_arrays(
    ours: Array | None, theirs: Array | None, tolerance: Tolerance, names: tuple[str, str]
) -> Difference:
    if ours is None or theirs is None:
        return Difference(fault=f"comes only from {names[1] if ours is None else names[0]}")
    if dtypes.is_opaque(theirs.dtype):
        return Difference()
    if (ours.dtype, ours.shape) != (theirs.dtype, theirs.shape):
        kinds = [f"{dtypes.name(a.dtype)} {list(a.shape)}" for a in (ours, theirs)]
        return Difference(fault=f"is {kinds[0]} from {names[0]}, but {kinds[1]} from {names[1]}")
    if dtypes.is_float(theirs.dtype) or theirs.dtype.kind == "c":
        wide = complex if theirs.dtype.kind == "c" else float
        got, want = ours.astype(wide), theirs.astype(wide)
        with np.errstate(all="ignore"):
            wrong = ~np.isclose(
                got, want, tolerance.relative, tolerance.floor(want), equal_nan=True
            )
            gaps = np.nan_to_num(np.abs(got - want), nan=0.0, posinf=np.inf)
        values, largest = int((~np.isnan(want)).sum()), float(gaps.max(initial=0))
    else:
        wrong, values, largest = np.asarray(ours != theirs), theirs.size, 0.0
        gaps = wrong
    if not wrong.any():
        return Difference(values, largest)
    worst = np.unravel_index(np.where(wrong, gaps, -1).argmax(), theirs.shape)
    return Difference(
        values,
        largest,
        f"differs in {wrong.sum()} of {wrong.size} values: at {list(map(int, worst))} "
        f"{names[0]} gives {ours[worst]!s:.60} and {names[1]} {theirs[worst]!s:.60}",
    )
