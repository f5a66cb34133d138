"""Shapes of branches and loops, whose subgraphs have been specialised already."""

from engine.graph import dims, families
from engine.graph.dims import Shape
from engine.graph.ir import Node
from engine.graph.shapes.registry import shape_rule


@shape_rule(*families.IFS, *families.CASES)
def conditional(node: Node) -> list[Shape | None]:
    outputs = zip(*(branch.outputs for branch in node.subgraphs()), strict=True)
    return [_common([tensor.shape for tensor in choices]) for choices in outputs]


def _common(shapes: list[Shape | None]) -> Shape | None:
    known = [shape for shape in shapes if shape is not None]
    if len(known) < len(shapes) or len(set(map(len, known))) > 1:
        return None
    return tuple(c[0] if len(set(c)) == 1 else dims.unknown() for c in zip(*known, strict=True))


@shape_rule(*families.WHILES)
def loop(node: Node) -> list[Shape | None]:
    """A size that the body was told is one that holds in every iteration."""
    pairs = zip(node.inputs, node.attrs["body"].inputs, strict=True)
    return [_common([outer.shape, inner.shape]) for outer, inner in pairs]
