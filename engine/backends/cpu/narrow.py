"""Says where a lower precision is faster on this machine."""

from engine.ir.decline import Attempt, require
from engine.ir.facts import constant, shape
from engine.ir.graph import Node
from engine.ops.core.window_geometry import window_of
from native.binding import best_library

MAX_DEPTH = 1 << 16  # a longer sum of bytes' products could overflow 32 bits
# With less, narrowing the input and widening the result cost what the products save.
_LEAST_DEPTH, _LEAST_COLUMNS, _LEAST_WEIGHTS = 32, 16, 4096


def instructions_for(kind: str) -> str | None:
    """What this machine would use, or None if it gains nothing over float32."""
    return "AVX2" if kind == "int8" and best_library() else None


def gains(node: Node, kind: str) -> bool:
    """Whether a float32 Dot or Convolution is worth narrowing."""
    with Attempt():
        weights = constant(node.inputs[1])
        if node.op == "Dot":
            require(weights.ndim == 2 and not node.attrs["transposes"][0])
            columns = weights.shape[0 if node.attrs["transposes"][1] else 1]
        else:
            require(weights.ndim == 4 and window_of(node).channels_last)
            require(not node.attrs["depthwise"] and shape(node.inputs[0])[-1] == weights.shape[2])
            columns = weights.shape[3]
        require(weights.size >= _LEAST_WEIGHTS and columns >= _LEAST_COLUMNS)
        return bool(_LEAST_DEPTH <= weights.size // columns <= MAX_DEPTH)
    return False
