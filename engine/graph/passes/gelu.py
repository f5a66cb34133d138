"""Recognises GELU, in its exact forms and its tanh approximation."""

import math

from engine.graph.build import Builder
from engine.graph.ir import Node, Tensor
from engine.graph.passes.polynomial import equals, operands_below, term
from engine.ops.fused import GELU_CUBIC, GELU_SLOPE

_ROOT_HALF = math.sqrt(0.5)


def fuse_gelu(node: Node, builder: Builder) -> Tensor | None:
    if node.op not in ("Mul", "RealDiv") or node.dtypes[0].kind != "f":
        return None
    root = node.outputs[0]
    for curve in operands_below(root):
        if curve.node.op not in ("Erf", "Erfc", "Tanh"):
            continue
        for x in operands_below(curve.node.inputs[0]):
            argument = {
                "Erf": {term(x): _ROOT_HALF},
                "Erfc": {term(x): -_ROOT_HALF},
                "Tanh": {term(x): GELU_SLOPE, term(x, x, x): GELU_SLOPE * GELU_CUBIC},
            }[curve.node.op]
            whole = {term(x, curve): 0.5} | ({} if curve.node.op == "Erfc" else {term(x): 0.5})
            if equals(curve.node.inputs[0], [x], argument) and equals(root, [x], whole):
                return builder.call("_Gelu", x, approximate=curve.node.op == "Tanh")
    return None
