"""Shapes of branches and loops, whose subgraphs have been specialised already."""

from collections.abc import Sequence
from functools import reduce

from engine.graph import dims, families
from engine.graph.dims import Shape
from engine.graph.ir import Node, Tensor
from engine.graph.loops import Loop
from engine.graph.shapes.lists import Facts, facts_of, list_shape
from engine.graph.shapes.registry import shape_rule


@shape_rule(*families.IFS, *families.CASES)
def conditional(node: Node) -> None:
    choices = zip(*(branch.outputs for branch in node.subgraphs()), strict=True)
    for output, tensors in zip(node.outputs, choices, strict=True):
        output.shape = _common(tensors)


@shape_rule(*families.LOOPS)
def loop(node: Node) -> None:
    """A size that the body was told is one that holds in every iteration."""
    for variable in Loop(node).variables:
        variable.final.shape = _common([variable.initial, variable.before])


def _common(tensors: Sequence[Tensor]) -> Shape | None:
    lists = [facts for tensor in tensors if (facts := facts_of(tensor))]
    if len(lists) == len(tensors):
        return list_shape(reduce(Facts.joined, lists))
    known = [tensor.shape for tensor in tensors if tensor.shape is not None]
    if len(known) < len(tensors) or len(set(map(len, known))) > 1:
        return None
    return tuple(c[0] if len(set(c)) == 1 else dims.unknown() for c in zip(*known, strict=True))
