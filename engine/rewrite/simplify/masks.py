"""Keras widens an attention mask to the scores' shape, which would keep attention from fusing.

where(ones_like(scores) & mask, scores, floor)  ->  where(mask, scores, floor)
"""

from engine.ir.facts import shape
from engine.ir.graph import Node, Tensor
from engine.ops.rules.views import holds_only
from engine.rewrite.builder import Builder


def skip_widened_mask(node: Node, builder: Builder) -> Tensor | None:
    if node.op != "Select" or (both := node.inputs[0].node).op != "LogicalAnd":
        return None
    for ones, mask in (both.inputs, both.inputs[::-1]):
        if holds_only(ones, True) and shape(ones) == shape(node.inputs[1]):
            return builder.again(node, mask, *node.inputs[1:])
    return None
