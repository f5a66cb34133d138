"""The CUDA back end, for one signature."""

from collections.abc import Collection, Sequence
from functools import partial

from engine.backends.base import Placement
from engine.backends.cuda.batches import run_in_buckets
from engine.backends.cuda.gpu import Gpu
from engine.backends.cuda.region import Region, Route
from engine.backends.cuda.tracing import (
    SHAPE_READERS,
    ShapeFacts,
    is_numeric,
    rule_for,
    steering_positions,
)
from engine.graph.ir import Graph, Node
from engine.ops.registry import Runner


class CudaBackend:
    name = "cuda"

    def __init__(
        self, gpus: Sequence[Gpu], precision: str, placement: Placement, only_if_faster: bool
    ) -> None:
        self.route = Route(gpus, precision, placement, only_if_faster)
        self._from_shapes = ShapeFacts()

    def claims(self, node: Node) -> bool:
        if node.subgraphs() or not is_numeric(node):
            return False
        if node.op in SHAPE_READERS or self._from_shapes.decide(node):
            return True
        # Sizes and axes that depend on data would have to be fetched from the device.
        rule = rule_for(node)
        return rule is not None and all(
            node.inputs[position] in self._from_shapes
            for position in steering_positions(node, rule)
        )

    def declines(self, region: Graph) -> Collection[Node]:
        return ()

    def compile(self, region: Graph, fallback: Runner) -> Runner | None:
        if all(map(self._from_shapes.decide, region.nodes)):
            return None
        return Region(region, fallback, self.route)

    def for_rows(self, plan: Runner) -> Runner:
        """What to call in place of a signature's plan, if its rows are proven independent."""
        return partial(run_in_buckets, plan, self.route)
