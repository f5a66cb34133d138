"""One view of While and For nodes."""

from typing import NamedTuple

from engine.ir.dims import Dim
from engine.ir.graph import Graph, Node, Tensor


class Variable(NamedTuple):
    initial: Tensor  # outside the loop
    before: Tensor  # the body's input
    after: Tensor  # the body's output
    final: Tensor  # the loop's output

    @property
    def is_invariant(self) -> bool:
        return self.before is self.after


class Loop:
    def __init__(self, node: Node) -> None:
        self.body: Graph = node.attrs["body"]
        is_for = node.op == "For"
        self.bounds = node.inputs[:3] if is_for else ()  # start, limit and delta
        self.index = self.body.inputs[0] if is_for else None
        columns = node.inputs[len(self.bounds) :], self.body.inputs[is_for:], self.body.outputs
        self.variables = [Variable(*row) for row in zip(*columns, node.outputs, strict=True)]

    @property
    def count(self) -> Dim | None:
        """How often it runs, if that is known and its index counts 0, 1, 2 and so on."""
        if not self.bounds or any(bound.shape != () for bound in self.bounds):
            return None
        start, limit, delta = self.bounds
        if start.value != 0 or delta.value != 1:
            return None
        known = limit.value if limit.is_constant else limit.symbolic_value
        return None if known is None else known.item()
