"""Recognises layer normalisation over the last axis.

(x - mean) / sqrt(variance + epsilon) * gamma + beta
"""

import numpy as np

from engine.ir.decline import require
from engine.ir.facts import rank
from engine.ir.graph import Tensor
from engine.ops.rules.views import reduced_axes
from engine.rewrite.builder import Builder
from engine.rewrite.operands import per_channel
from engine.rewrite.pattern import All, Any, Below, Constant, Is, Match, fusion
from engine.rewrite.polynomial import equals, expand, term

_MEAN = Is("Reduce", Any("x"), kind="Mean").named("mean")
_VARIANCE = Is("Reduce", Below(_MEAN, 2).named("squares"), kind="Mean").named("variance")
_SCALE = Is(("Rsqrt", "Sqrt"), _VARIANCE + Constant("epsilon")).named("scale")


@fusion("layer norm", All(Is(("Add", "Mul", "Div")), Below(_SCALE)))
def fuse_layer_norm(m: Match, builder: Builder) -> Tensor:
    x, mean, scale = m.x, m.mean, m.scale
    require(m.root.dtypes[0] == np.float32, "it is not float32")
    require(m.epsilon.shape == (), "epsilon is not one number")
    for node in (mean.node, m.variance.node):
        is_last = reduced_axes(node) == [rank(node.inputs[0]) - 1]
        require(is_last and node.attrs["keep_dims"], "a mean is not over the last axis alone")
    squares = {term(x, x): 1.0, term(x, mean): -2.0, term(mean, mean): 1.0}
    require(equals(m.squares, [x], squares), "what it averages are not the squared deviations")
    found = expand(m.root.outputs[0], [x])
    beta, gamma = found.pop((), np.zeros(())), found.get(term(x, scale), np.zeros(()))
    is_centred = found.keys() == {term(x, scale), term(mean, scale)}
    require(is_centred and np.array_equal(gamma, -found[term(mean, scale)]), "it is not centred")
    weights = [builder.constant(per_channel(v, x).astype(np.float32)) for v in (gamma, beta)]
    return builder.call("LayerNorm", x, *weights, epsilon=float(m.epsilon.value))
