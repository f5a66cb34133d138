"""The CUDA back end, for one signature."""

from collections.abc import Collection, Sequence
from functools import partial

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
from engine.ir.decline import Attempt, Decline, require
from engine.ir.explanation import note
from engine.ir.graph import Graph, Node
from engine.ir.op import Runner
from engine.runtime.placement import Placement


class CudaBackend:
    name = "cuda"

    def __init__(
        self, gpus: Sequence[Gpu], precision: str, placement: Placement, only_if_faster: bool
    ) -> None:
        self.route = Route(gpus, precision, placement, only_if_faster)
        self._from_shapes = ShapeFacts()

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

    def for_rows(self, plan: Runner) -> Runner:
        """What to call in place of a signature's plan, if its rows are proven independent."""
        return partial(run_in_buckets, plan, self.route)
