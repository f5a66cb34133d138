"""The CUDA back end, for one signature."""

import weakref
from collections.abc import Collection, Sequence

from engine.backends.cuda.bags import with_split_bags
from engine.backends.cuda.batches import Batches
from engine.backends.cuda.gpu import Gpu
from engine.backends.cuda.region import Region
from engine.backends.cuda.route import Route
from engine.backends.cuda.tracing import (
    SHAPE_READERS,
    ShapeFacts,
    is_numeric,
    rule_for,
    steering_positions,
)
from engine.ir.decline import Attempt, Decline, require
from engine.ir.explanation import note
from engine.ir.graph import Graph, Node
from engine.ir.op import Runner
from engine.runtime.placement import Placement
from engine.runtime.plan import Plan


class CudaBackend:
    name = "cuda"

    def __init__(
        self, gpus: Sequence[Gpu], precision: str, placement: Placement, only_if_faster: bool
    ) -> None:
        self.route = Route(gpus, precision, placement, only_if_faster)
        self._from_shapes = ShapeFacts()

    def prepared(self, graph: Graph) -> Graph:
        """What to plan in place of a signature's graph."""
        return with_split_bags(graph)

    def claims(self, node: Node) -> bool:
        with Attempt() as attempt:
            require(not node.subgraphs() and is_numeric(node), "it is no plain op on numbers")
            if node.op not in SHAPE_READERS and not self._from_shapes.decide(node):
                if (rule := rule_for(node)) is None:
                    raise Decline("the back end has no rule for this op and dtype")
                steering = [node.inputs[position] for position in steering_positions(node, rule)]
                is_known = all(tensor in self._from_shapes for tensor in steering)
                require(is_known, "a size or an axis would have to be fetched from the device")
        note(self.name, node, attempt.reason)
        return not attempt.reason

    def declines(self, region: Graph) -> Collection[Node]:
        return ()

    def compile(self, region: Graph, fallback: Runner) -> Runner | None:
        if all(map(self._from_shapes.decide, region.nodes)):
            return None
        return Region(region, fallback, self.route)

    def entry(self, plan: Plan, has_independent_rows: bool) -> Batches:
        """What to call in place of the signature's plan."""
        batches = Batches(plan, self.route, has_independent_rows)
        # Weakly: a signature that ends up on the CPU keeps its placement, but not these weights.
        start = weakref.WeakMethod(batches.start_serving)
        self.route.placement.start_serving = lambda: (start() or int)()
        return batches
