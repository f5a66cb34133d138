"""Spellings of an attention mask that would keep attention from fusing."""

from engine.ir.decline import require
from engine.ir.facts import shape
from engine.ir.graph import Node, Tensor
from engine.ops.rules.views import holds_only
from engine.rewrite.builder import Builder
from engine.rewrite.operands import measured
from engine.rewrite.pattern import Any, Is, Through, find

_SCORES = Through("steps", {"Add", "Div", "Mul"}, Is("Dot", Any("queries"), Any("keys")))


def skip_widened_mask(node: Node, builder: Builder) -> Tensor | None:
    """where(ones_like(scores) & mask, scores, floor)  ->  where(mask, scores, floor)"""
    if node.op != "Select" or (both := node.inputs[0].node).op != "LogicalAnd":
        return None
    for ones, mask in (both.inputs, both.inputs[::-1]):
        if holds_only(ones, True) and shape(ones) == shape(node.inputs[1]):
            return builder.again(node, mask, *node.inputs[1:])
    return None


def add_mask(node: Node, builder: Builder) -> Tensor | None:
    """scores - mask  ->  scores + -mask"""
    if node.op != "Sub" or node.inputs[0].rank != 4 or node.dtypes[0].kind != "f":
        return None
    scores, mask = node.inputs
    require(any(not m.keys.is_constant for m in find(_SCORES, scores)))
    require(shape(mask) != shape(scores))  # a narrow mask costs next to nothing to negate
    return builder.call("Add", scores, builder.call("Neg", mask))


def measure_factors(node: Node, builder: Builder) -> Tensor | None:
    """shape(queries @ keys), by which a causal mask is made, from the factors' own shapes."""
    if node.op != "Shape" or (scores := node.inputs[0]).rank != 4:
        return None
    m = next(find(_SCORES, scores), None)
    if m is None or m.keys.is_constant or builder.uses[scores] < 2:
        return None
    factors, (dtype,) = (m.queries, m.keys), node.dtypes
    require(all(isinstance(n, int) or n in shape(m.queries) + shape(m.keys) for n in shape(scores)))
    sizes = builder.call("Pack", *(measured(builder, n, factors) for n in shape(scores)), N=4)
    return builder.call("Cast", sizes, dtype=dtype, DstT=dtype)
