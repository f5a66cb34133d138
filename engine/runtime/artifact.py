"""What a loaded version holds, once for all its signatures."""

from collections.abc import Sequence
from dataclasses import dataclass

from engine.dtypes import Array
from engine.ops.state.table_types import Table
from engine.ops.variable import Variable


@dataclass(frozen=True)
class Artifact:
    weights: Sequence[Array] = ()  # that kernels read where they lie
    tables: Sequence[Table] = ()
    variables: Sequence[Variable] = ()  # that requests change
    copied_bytes: int = 0  # of weights that ONNX Runtime keeps in a layout of its own

    @property
    def nbytes(self) -> int:
        """Of the host's memory, apart from the working memory of calls."""
        values = [each.value for each in self.variables if each.value is not None]
        return self.copied_bytes + sum(
            each.nbytes for held in (self.weights, self.tables, values) for each in held
        )
