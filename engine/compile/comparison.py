"""How far our answer to one request is from TensorFlow's."""

from dataclasses import dataclass

import numpy as np

from engine import dtypes
from engine.dtypes import Array
from engine.errors import EngineError
from engine.runtime.signature import Tensors

Answer = Tensors | EngineError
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


@dataclass(frozen=True)
class Difference:
    values: int = 0  # that were compared; a NaN on both sides shows nothing
    largest: float = 0.0  # absolute, among floats
    fault: str = ""  # why the answers do not count as the same


def compare(ours: Answer, theirs: Answer, tolerance: Tolerance) -> Difference:
    if isinstance(theirs, EngineError):
        if isinstance(ours, EngineError):
            return Difference()
        return Difference(fault=f"we answer, but TensorFlow refuses: {theirs}")
    if isinstance(ours, EngineError):
        return Difference(fault=f"TensorFlow answers, but we refuse: {ours}")
    parts = {alias: _compare(ours[alias], theirs[alias], tolerance) for alias in theirs}
    faults = (f"output {alias!r} {part.fault}" for alias, part in parts.items() if part.fault)
    return Difference(
        sum(part.values for part in parts.values()),
        max((part.largest for part in parts.values()), default=0.0),
        "; ".join(faults),
    )


def _compare(ours: Array, theirs: Array, tolerance: Tolerance) -> Difference:
    if dtypes.is_opaque(theirs.dtype):
        return Difference()
    if (ours.dtype, ours.shape) != (theirs.dtype, theirs.shape):
        kinds = [f"{dtypes.name(a.dtype)} {list(a.shape)}" for a in (ours, theirs)]
        return Difference(fault=f"is {kinds[0]}, but TensorFlow's is {kinds[1]}")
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
        f"differs in {wrong.sum()} of {wrong.size} values: at {list(map(int, worst))} we give "
        f"{ours[worst]!s:.60} and TensorFlow {theirs[worst]!s:.60}",
    )
