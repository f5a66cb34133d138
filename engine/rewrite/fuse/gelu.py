"""Recognises GELU, in its exact forms and its tanh approximation."""

import math

from engine.ir.decline import require
from engine.ir.graph import Tensor
from engine.ops.core.fused import GELU_CUBIC, GELU_SLOPE
from engine.rewrite.builder import Builder
from engine.rewrite.pattern import All, Any, Below, Is, Match, fusion
from engine.rewrite.polynomial import equals, term

_ROOT_HALF = math.sqrt(0.5)


_CURVE = Is(("Erf", "Erfc", "Tanh"), Below(Any("x")).named("argument")).named("curve")


@fusion("GELU", All(Is(("Mul", "Div")), Below(_CURVE)))
def fuse_gelu(m: Match, builder: Builder) -> Tensor:
    x, curve, kind = m.x, m.curve, m.curve.node.op
    require(x.dtype.kind == "f", "it is not of a float type that NumPy has")
    argument = {
        "Erf": {term(x): _ROOT_HALF},
        "Erfc": {term(x): -_ROOT_HALF},
        "Tanh": {term(x): GELU_SLOPE, term(x, x, x): GELU_SLOPE * GELU_CUBIC},
    }[kind]
    whole = {term(x, curve): 0.5} | ({} if kind == "Erfc" else {term(x): 0.5})
    is_gelu = equals(m.argument, [x], argument) and equals(m.root.outputs[0], [x], whole)
    require(is_gelu, f"the arithmetic around its {kind} is not GELU's")
    return builder.call("Gelu", x, approximate=kind == "Tanh")
