"""Recognises layer normalisation over the last axis.

(x - mean) / sqrt(variance + epsilon) * gamma + beta
"""

import numpy as np

from engine.graph import families
from engine.graph.build import Builder
from engine.graph.ir import Node, Tensor
from engine.graph.passes.operands import per_channel, with_constant
from engine.graph.passes.polynomial import equals, expand, operands_below, term
from engine.graph.shapes.math import reduced_axes
from engine.graph.shapes.registry import Unknown, rank


def fuse_layer_norm(node: Node, builder: Builder) -> Tensor | None:
    if node.op not in ("Add", "AddV2", "Mul", "RealDiv") or node.dtypes[0] != np.float32:
        return None
    root = node.outputs[0]
    scale = next((t for t in operands_below(root) if t.node.op in ("Rsqrt", "Sqrt")), None)
    if scale is None or scale.node.inputs[0].node.op not in families.ADDS:
        return None
    variance, epsilon = with_constant(scale.node.inputs[0].node)
    squares = _averaged(variance)
    mean = next((t for t in operands_below(squares, 2) if t.node.op == "Mean"), None)
    if mean is None or epsilon.ndim:
        return None
    x = _averaged(mean)
    if not equals(squares, [x], {term(x, x): 1, term(x, mean): -2, term(mean, mean): 1}):
        return None
    found = expand(root, [x])
    beta = found.pop((), np.zeros(()))
    if found.keys() != {term(x, scale), term(mean, scale)}:
        return None
    gamma = found[term(x, scale)]
    if not np.array_equal(gamma, -found[term(mean, scale)]):
        return None
    weights = [builder.constant(per_channel(v, x).astype(np.float32)) for v in (gamma, beta)]
    return builder.call("_LayerNorm", x, *weights, epsilon=float(epsilon))


def _averaged(mean: Tensor) -> Tensor:
    """The tensor of whose last axis `mean` is the mean."""
    node = mean.node
    if node.op != "Mean" or not node.attrs["keep_dims"]:
        raise Unknown
    if reduced_axes(node) != [rank(node.inputs[0]) - 1]:
        raise Unknown
    return node.inputs[0]
