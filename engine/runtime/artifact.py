"""What a loaded version holds, once for all its signatures."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from engine.dtypes import Array
from engine.ops.state.table_types import Table
from engine.ops.variable import Variable


@dataclass(frozen=True)
class Artifact:
    weights: Sequence[Array] = ()  # that kernels read where they lie
    tables: Sequence[Table] = ()
    variables: Sequence[Variable] = ()  # that requests change
    copied_bytes: int = 0  # that another runtime holds: weights in a layout of its own
    overhead_bytes: int = 0  # of plans and sessions; estimated for a server's versions alone

    @property
    def nbytes(self) -> int:
        """Of the host's memory, apart from the working memory of calls."""
        values = [each.value for each in self.variables if each.value is not None]
        return (
            self.copied_bytes
            + self.overhead_bytes
            + sum(each.nbytes for held in (self.weights, self.tables, values) for each in held)
        )

    def in_processes(self, count: int) -> "Artifact":
        """They map the same weights and tables, and each has the rest to itself."""
        return replace(
            self, copied_bytes=count * self.copied_bytes, overhead_bytes=count * self.overhead_bytes
        )
