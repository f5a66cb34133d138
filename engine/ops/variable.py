"""What a variable's handle refers to."""

from engine.dtypes import Array
from engine.errors import FailedPrecondition


class Variable:
    """Writers replace `value` and never change it in place, so a read needs no copy.

    Signatures that touch written state run one at a time, so there is no lock here.
    """

    def __init__(self, name: str) -> None:
        self.name = name
        self.value: Array | None = None

    def read(self) -> Array:
        if self.value is None:
            raise FailedPrecondition(f"Variable {self.name!r} has no value.")
        return self.value
