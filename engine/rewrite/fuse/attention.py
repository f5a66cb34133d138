"""Recognises scaled dot-product attention."""

import math
from dataclasses import replace

import numpy as np

from engine.ir.decline import require
from engine.ir.facts import rank, shape
from engine.rewrite.fuse.composites import Attention, GatedAttention, Scope
from engine.rewrite.pattern import Any, Constant, Is, Match, Through, fusion

_PRODUCT = Is("Dot", Any("queries"), Any("keys")).named("product")
_FACTOR = Constant("factor")
_SCALED = (_PRODUCT | _PRODUCT * _FACTOR | Is("Div", _PRODUCT, _FACTOR)).named("scaled")
_SCORES = Through("sums", {"Add"}, _SCALED).named("scores")
_MASKED = Is("Select", Any("mask"), _SCORES, Constant("floor")).named("masked")
_WEIGHTS = Is("Softmax", _SCORES | _MASKED).named("weights")
_ZEROED = Is("Select", Any("mask"), _WEIGHTS, 0).named("zeroed")  # by Keras, if it has dropout
_FAR_BELOW_SCORES, _FAR_BELOW_BIASES = -1e9, -1e30


def _unmasked(m: Match, scope: Scope) -> Attention:
    flips_queries, flips_keys = m.product.node.attrs["transposes"]
    require(not flips_queries, "the queries are transposed")
    scope.require_inside(m.product, m.scaled, m.weights, *(total for _, total in m.sums))
    tensors = m.queries, m.keys, m.values, m.weights
    require(all(t.dtype == np.float32 for t in tensors), "it is not float32")
    require(all(rank(t) == 4 for t in tensors), "it is not over [batch, heads, steps, depth]")
    heads, is_one = ({shape(t)[1] for t in tensors}, {shape(t)[0] == 1 for t in tensors})
    require(len(heads) == len(is_one) == 1, "the heads or the batch are broadcast")
    scale = 1.0
    if "factor" in m:
        require(m.factor.shape == () and 0 < m.factor.value < math.inf, "its scale is unusual")
        scale = float(m.factor.value) ** (1 if m.scaled.node.op == "Mul" else -1)
    biases = [total.node.inputs[total.node.inputs[0] is scores] for scores, total in m.sums]
    broadcasts = m.product.node.attrs["broadcasts"], m.root.attrs["broadcasts"]
    return Attention(*tensors[:3], not flips_keys, tuple(biases), scale, m.weights, broadcasts)


@fusion("attention", Is("Dot", _WEIGHTS | _ZEROED, Any("values"), transposes=(False, False)))
def attention(m: Match, scope: Scope) -> Attention:
    found = _unmasked(m, scope)
    if "mask" not in m:
        return found
    require("masked" in m, "it is masked only after the softmax")
    scope.require_inside(m.scores, m.masked)
    most = _FAR_BELOW_BIASES if found.biases else _FAR_BELOW_SCORES
    is_floor = m.floor.shape == () and m.floor.value <= most
    require(is_floor and shape(m.masked) == shape(m.scores), "its mask is unusual")
    if "zeroed" in m:
        scope.require_inside(m.zeroed)
        require(not found.biases and rank(m.mask) == 4, "its second mask is unusual")
    floor = min(float(m.floor.value), _FAR_BELOW_BIASES)
    return replace(found, mask=m.mask, floor=floor, is_masked_twice="zeroed" in m)


_GATED = Through("sums", {"Add"}, (_SCALED * Any("gate")).named("gated"))


@fusion(
    "gated attention",
    Is("Dot", Is("Softmax", _GATED).named("weights"), Any("values"), transposes=(False, False)),
)
def gated_attention(m: Match, scope: Scope) -> GatedAttention:
    sizes = shape(m.scaled)
    require(shape(m.gated) == sizes and shape(m.gate)[-1:] == sizes[-1:], "its gate is unusual")
    # The kernel would first have to copy a decoder's whole cache into another order.
    require(sizes[-2] != 1, "it has one query, for which two products are faster")
    scope.require_inside(m.gated)
    return GatedAttention(_unmasked(m, scope), m.gate)
