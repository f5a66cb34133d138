"""The numbers that a model spells differently in half precision, and which fusions look for."""

import math

import numpy as np

from engine.dtypes import BFLOAT16
from engine.ir.decline import require
from engine.ir.graph import Graph, Node, Tensor
from engine.ops.core.fused import GELU_CUBIC, GELU_SLOPE
from engine.rewrite.builder import Builder
from engine.rewrite.pattern import Any, Constant, Is, Match, fusion

_BOOL, _FLOAT32 = np.dtype(bool), np.dtype(np.float32)
_OF_ACTIVATIONS = (math.sqrt(0.5), -math.sqrt(0.5), math.sqrt(2), GELU_SLOPE, GELU_CUBIC, 1 / 6)
_UNROUNDED = {
    float(np.asarray(number).astype(dtype)): number
    for number in _OF_ACTIVATIONS
    for dtype in (BFLOAT16, np.float16)
}
# A mask's value, such as -10,000, is low enough to swallow a score in half precision. It takes
# one that is lower by this factor to do so in float32.
_HIGHEST_MASK, _DEEPER, _DEEP_ENOUGH = -8192.0, 2.0**17, -1e9


def unrounded(factor: Tensor, builder: Builder) -> Tensor:
    """A constant of GELU or hard swish, with all its digits."""
    if factor.is_constant and factor.shape == () and float(factor.value) in _UNROUNDED:
        return builder.constant(_UNROUNDED[float(factor.value)], factor.dtype)
    return factor


def sums_before_softmax(graph: Graph) -> set[Node]:
    found = set()
    pending = [node.inputs[0].node for node in graph.nodes if node.op == "Softmax"]
    while pending:
        node = pending.pop()
        if node.op in ("Add", "Cast", "Reshape") and node not in found:
            found.add(node)
            if not all(tensor.node.op == "Add" for tensor in node.inputs):
                pending += [tensor.node for tensor in node.inputs]
    return {node for node in found if node.op == "Add"}


def deepened(mask: Tensor, builder: Builder) -> Tensor:
    """Then a row that is masked throughout gets equal weights, as it does in TensorFlow."""
    highest, deeper, enough = (
        builder.constant(number, _FLOAT32) for number in (_HIGHEST_MASK, _DEEPER, _DEEP_ENOUGH)
    )
    is_low = builder.call("LessEqual", mask, highest, dtype=_BOOL)
    is_shallow = builder.call("LogicalAnd", is_low, builder.call("Less", enough, mask, dtype=_BOOL))
    return builder.call(
        "Select", is_shallow, builder.call("Mul", mask, deeper), mask, dtype=_FLOAT32
    )


@fusion(
    "half-precision mask", Is("Softmax", Is("Select", Any(), Any(), Constant()).named("masked"))
)
def deepen_floor(m: Match, builder: Builder) -> Tensor:
    mask, scores, floor = m.masked.node.inputs
    require(floor.dtype == _FLOAT32)
    return builder.again(
        m.root, builder.again(m.masked.node, mask, scores, deepened(floor, builder))
    )
