"""Chooses the float32 tensors that lie in 16 bits where products take 16-bit factors.

They are the activations between layers. Inputs, masks, attention's scores, sums over many elements
and whatever follows the last product keep their range and their digits.
"""

from engine.backends.cuda.fusion import ATTENTION, COMPOSITES
from engine.ir.graph import Graph, Node, Tensor
from engine.ops.rules.views import RESHAPES

_PRODUCTS = COMPOSITES | {"Convolution", "Dot", "TransposedConvolution"}
_MOVES = {*RESHAPES, "Concat", "Pack", "Pad", "Pool", "Transpose"}


def _factors(node: Node) -> tuple[Tensor, ...]:
    if node.definition is ATTENTION:
        return node.inputs[:3]
    return node.attrs.get("core", node).inputs if node.op in _PRODUCTS else ()


def narrow_tensors(region: Graph) -> set[Tensor]:
    factors: set[Tensor] = set()  # a product would round these anyway
    before_a_product: set[Tensor] = set()
    for node in reversed(region.nodes):
        factors.update(_factors(node))
        if node.op in _MOVES and factors.intersection(node.outputs):
            factors.update(node.inputs)
        is_early = node.op in _PRODUCTS or before_a_product.intersection(node.outputs)
        if is_early and node.op not in ("Rank", "Shape", "Size"):
            before_a_product.update(node.inputs)
    activations: set[Tensor] = set()
    narrow: set[Tensor] = set()
    for node in region.nodes:
        if node.op in _PRODUCTS or node.op == "LayerNorm" or activations.intersection(node.inputs):
            activations.update(node.outputs)
            narrow |= (before_a_product if node.op in COMPOSITES else factors) & set(node.outputs)
    return narrow - set(region.outputs)
