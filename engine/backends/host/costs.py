"""Up to which size a region runs faster here than on ONNX Runtime.

The choice follows from shapes alone, never from timings, so a request's answer is repeatable.
"""

import math
from collections.abc import Sequence

from engine.ir.graph import Node, Tensor

# In nanoseconds: what a call of ONNX Runtime costs before any work, and how much longer ours take.
_CALL, _NODE = 20_000, 700
_MULTIPLICATION, _WEIGHT, _TRANSPOSED_WEIGHT = 0.012, 0.08, 0.8
_CACHED_WEIGHTS = 1 << 16
_ANY_ITEM = 0.03
_ITEM = {
    **dict.fromkeys(["Atan", "Cos", "Elu", "Erf", "Erfc", "Expm1", "Gelu", "Log", "Log1p"], 6.0),
    **dict.fromkeys(["Pow", "Selu", "Sin", "Softplus", "Tan"], 8.0),
    **dict.fromkeys(["LayerNorm", "LogSoftmax", "Softmax"], 2.0),
    **dict.fromkeys(["ArgMax", "ArgMin", "Select", "Transpose"], 0.5),
    **dict.fromkeys(["Exp", "Sigmoid", "Tanh"], 0.2),
}


def most_items(inputs: Sequence[Tensor], nodes: Sequence[Node]) -> float:
    """Of all inputs together. The work is taken to grow with those whose sizes are free."""
    fixed = sum(_items(tensor) for tensor in inputs if _is_fixed(tensor))
    free = sum(_items(tensor) for tensor in inputs if not _is_fixed(tensor))
    spare = _CALL + _NODE * len(nodes) - sum(map(_weight_cost, nodes))
    scale = spare / max(sum(map(_item_cost, nodes)), 1e-3)
    return fixed + free * scale if scale >= 1 else -math.inf


def _is_fixed(tensor: Tensor) -> bool:
    return all(isinstance(size, int) for size in tensor.shape or ())


def _items(tensor: Tensor) -> int:
    return math.prod(size for size in tensor.shape or () if isinstance(size, int))


def _item_cost(node: Node) -> float:
    if node.op == "Dot":
        depth = (node.inputs[0].shape or (1, 1))[-2 if node.attrs["transposes"][0] else -1]
        return _MULTIPLICATION * _items(node.outputs[0]) * (depth if isinstance(depth, int) else 1)
    tensors = [*node.outputs, *(tensor for tensor in node.inputs if not tensor.is_constant)]
    return _ITEM.get(node.op, _ANY_ITEM) * max(map(_items, tensors))


def _weight_cost(node: Node) -> float:
    """ONNX Runtime has them packed."""
    if node.op != "Dot" or not node.inputs[1].is_constant:
        return 0
    count = _items(node.inputs[1])
    cost = _WEIGHT * max(count - _CACHED_WEIGHTS, 0)
    return cost + _TRANSPOSED_WEIGHT * count * node.attrs["transposes"][1]
