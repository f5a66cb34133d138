"""What became of a wish for a lower precision."""

from collections.abc import Mapping, Set
from dataclasses import dataclass, field
from typing import NamedTuple

LOWER_PRECISIONS = ("bfloat16", "int8")


class OutputError(NamedTuple):
    """How far one output is from float32's."""

    kind: str  # "values", "scores", "many scores" or "labels"
    error: float
    tolerance: float
    top_class: float | None = None  # the share of rows whose largest score stays in its place
    least_cosine: float | None = None  # of an example's values


@dataclass(frozen=True)
class Precision:
    wanted: str
    in_use: str = "float32"
    reason: str = ""  # why they differ
    instructions: str = ""
    layers: int = 0  # and tables, that could gain
    narrowed: int = 0
    kinds: Mapping[str, str] = field(default_factory=dict)  # of the outputs
    errors: Mapping[str, OutputError] = field(default_factory=dict)  # of what is in use
    checked: int = 0  # examples
    calibrated: Set[bytes] = frozenset()  # the digests of those that it was fitted to

    def __str__(self) -> str:
        if self.reason:
            return f"{self.in_use}, not {self.wanted}: {self.reason.rstrip('.')}."
        where = f"{self.in_use} ({self.instructions})"
        where += f" in {self.narrowed} of {self.layers} layers" if self.layers else ""
        if not self.checked:
            return f"{where}. Its error was not measured at the load."
        errors = ", ".join(
            f"{each.error:.2g} in {alias!r} (tolerance {each.tolerance:g})"
            for alias, each in self.errors.items()
        )
        return f"{where}. On {self.checked} examples not calibrated on, the error is {errors}."
