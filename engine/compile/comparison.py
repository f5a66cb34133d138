"""How far one answer to a request is from a reference: TensorFlow's, or another version's."""

from engine.errors import EngineError
from engine.runtime.signature import Tensors
from engine.runtime.tolerance import DEFAULT_TOLERANCE, Difference, Tolerance, compare_arrays

__all__ = ["DEFAULT_TOLERANCE", "Answer", "Difference", "Tolerance", "compare"]

Answer = Tensors | EngineError


def compare(
    ours: Answer,
    theirs: Answer,
    tolerance: Tolerance = DEFAULT_TOLERANCE,
    names: tuple[str, str] = ("savedserve", "TensorFlow"),
) -> Difference:
    """`theirs` is the reference. `names` are what a fault calls the two, in the same order."""
    if isinstance(theirs, EngineError):
        if isinstance(ours, EngineError):
            return Difference()
        return Difference(fault=f"{names[0]} answers, but {names[1]} refuses: {theirs}")
    if isinstance(ours, EngineError):
        return Difference(fault=f"{names[1]} answers, but {names[0]} refuses: {ours}")
    parts = {
        alias: compare_arrays(ours.get(alias), theirs.get(alias), tolerance, names)
        for alias in theirs | ours
    }
    faults = (f"output {alias!r} {part.fault}" for alias, part in parts.items() if part.fault)
    return Difference(
        sum(part.values for part in parts.values()),
        max((part.largest for part in parts.values()), default=0.0),
        "; ".join(faults),
    )
