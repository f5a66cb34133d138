"""Keras widens an attention mask and applies it twice, which would keep attention from fusing.

where(ones_like(scores) & mask, scores, floor)  ->  where(mask, scores, floor)
where(mask, masked softmax, 0) @ values  ->  where(any(mask), masked softmax @ values, 0)
"""

from engine.ir.decline import require
from engine.ir.facts import rank, shape
from engine.ir.graph import Node, Tensor
from engine.ops.rules.views import holds_only
from engine.rewrite.builder import Builder
from engine.rewrite.pattern import Any, Constant, Is, Match, fusion

_WEIGHTS = Is("Softmax", Is("Select", Any("mask"), Any("scores"), Constant("floor")))
_ZEROED = Is("Select", Any("mask"), _WEIGHTS.named("weights"), 0)
_FAR_BELOW_SCORES = -1e9


def skip_widened_mask(node: Node, builder: Builder) -> Tensor | None:
    if node.op != "Select" or (both := node.inputs[0].node).op != "LogicalAnd":
        return None
    for ones, mask in (both.inputs, both.inputs[::-1]):
        if holds_only(ones, True) and shape(ones) == shape(node.inputs[1]):
            return builder.again(node, mask, *node.inputs[1:])
    return None


@fusion("second mask", Is("Dot", _ZEROED, Any("values"), transposes=(False, False)))
def mask_after_product(m: Match, builder: Builder) -> Tensor:
    """The masked weights are zero already, unless all those of a row are masked."""
    require(m.floor.shape == () and m.floor.value <= _FAR_BELOW_SCORES, "its floor is too high")
    require(rank(m.mask) == rank(m.weights) > 1, "its mask has fewer axes")
    last = builder.constant([rank(m.mask) - 1], "int32")
    sees_any = builder.call("Reduce", m.mask, last, kind="Any", keep_dims=True)
    product = builder.again(m.root, m.weights, m.values)
    zero = builder.constant(0, product.dtype)
    return builder.call("Select", sees_any, product, zero, dtype=product.dtype)
