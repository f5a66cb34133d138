"""What the planner asks of a back end."""

from typing import Protocol

from engine.graph.ir import Graph, Node
from engine.ops.registry import Runner


class Backend(Protocol):
    name: str

    def claims(self, node: Node) -> bool:
        """Whether a region may hold this node. Only nodes without effects are offered."""

    def compile(self, region: Graph, fallback: Runner) -> Runner | None:
        """Make a thread-safe runner from host arrays to host arrays; None declines the region.

        `fallback` computes the same on the next back end, at last on the reference kernels.
        The runner passes it every call that it cannot answer as TensorFlow would, so errors
        always come from the reference kernels.
        """
