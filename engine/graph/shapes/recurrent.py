"""The shapes of a fused recurrent loop."""

from engine.graph import dims
from engine.graph.dims import Dim, Shape
from engine.graph.ir import Node
from engine.graph.shapes.registry import shape, shape_rule


def batch_axes(node: Node) -> dict[int, int]:
    """The position of each input that has a batch axis, and that axis."""
    end_of_states = 3 + len(node.outputs)
    axes = {0: 1} | dict.fromkeys(range(4, end_of_states), 0)
    return axes | ({end_of_states: 1} if node.attrs["masked_output"] else {})


def batch_sizes(node: Node) -> set[Dim]:
    return {shape(node.inputs[position])[axis] for position, axis in batch_axes(node).items()}


@shape_rule("_Recurrent")
def recurrent(node: Node) -> list[Shape | None]:
    """Batch sizes that differ are broadcast, but only as far as there are steps."""
    sizes, units = batch_sizes(node), shape(node.inputs[2])[0]
    steps, axes = shape(node.inputs[0])[0], batch_axes(node)
    given = [shape(node.inputs[position])[axis] for position, axis in axes.items()]
    batches = [
        given[0] if len(sizes) == 1 else dims.derived("last batch", steps, first, *given)
        for first in given[: len(node.outputs)]
    ]
    return [(steps, batches[0], units), *((batch, units) for batch in batches[1:])]
