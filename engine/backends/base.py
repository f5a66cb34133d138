"""What the planner asks of a back end, and what back ends report."""

from collections.abc import Collection
from typing import Protocol

from engine.ir.graph import Graph, Node
from engine.ir.op import Runner

STREAMS_PER_GPU = 3  # one batch copies in, one computes, and one copies out


class Backend(Protocol):
    name: str

    def claims(self, node: Node) -> bool:
        """Whether a region may hold this node. Only nodes without effects are offered."""

    def declines(self, region: Graph) -> Collection[Node]:
        """Nodes that it claimed, but cannot run together with the others."""

    def compile(self, region: Graph, fallback: Runner) -> Runner | None:
        """Make a thread-safe runner from host arrays to host arrays; None declines the region.

        `fallback` computes the same on the next back end, at last on the reference kernels.
        The runner passes it every call that it cannot answer as TensorFlow would, so errors
        always come from the reference kernels.
        """
