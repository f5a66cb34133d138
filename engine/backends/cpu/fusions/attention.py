"""Scaled dot-product attention over `[batch, heads, steps, depth]`.

softmax(queries @ keys.T * scale + bias) @ values
"""

import math
from collections.abc import Callable

from engine.backends.cpu.lowering import FLOAT32, Lowering
from engine.backends.cpu.onnx_graph import Value
from engine.backends.cpu.size_check import Allocation
from engine.graph import families
from engine.graph.ir import Node, Tensor
from engine.graph.shapes.math import transposes
from engine.graph.shapes.registry import Unknown, known, rank, shape

# Takes queries, keys and values as `[batch, steps, heads * depth]`, then bias, heads and scale.
Kernel = Callable[[list[Value], Value | None, int, float], Value]


def attention(g: Lowering, node: Node) -> Value:
    def kernel(inputs: list[Value], bias: Value | None, heads: int, scale: float) -> Value:
        if bias is not None:
            bias = g.op("Expand", bias, g.join([1, 1], g.shape_of(inputs[0], 1, 2), [1]))
        g.working.append(Allocation(shape(node.inputs[0]), FLOAT32))
        op = "com.microsoft.MultiHeadAttention"
        return g.op(op, *inputs, None, None, bias, num_heads=heads, scale=scale)

    return match_attention(g, node, kernel)


def match_attention(g: Lowering, node: Node, kernel: Kernel) -> Value:
    if node.op not in families.BATCH_MATMULS or any(transposes(node)):
        raise Unknown
    weights, values = node.inputs
    if _inside(g, weights).op != "Softmax":
        raise Unknown
    scores, bias = weights.node.inputs[0], None
    while _inside(g, scores).op in families.ADDS:
        scores, term = scores.node.inputs
        bias = g.at_hand(term) if bias is None else g.op("Add", bias, g.at_hand(term))
    scores, scale = _unscaled(g, scores)
    product = _inside(g, scores)
    if product.op not in families.BATCH_MATMULS or transposes(product)[0]:
        raise Unknown
    queries, keys = product.inputs
    heads = known(shape(queries)[1])
    for tensor in (queries, keys, values, weights):
        batch = shape(tensor)[0]
        if tensor.dtype != FLOAT32 or rank(tensor) != 4 or shape(tensor)[1] != heads:
            raise Unknown
        if (batch == 1) != (shape(queries)[0] == 1):
            raise Unknown

    batches = tuple(shape(tensor)[0] for tensor in (queries, keys, values, weights))

    def by_step(tensor: Tensor, steps: int = 2) -> Value:
        """As `[batch, steps, heads * depth]`, which usually undoes the model's own transpose."""
        depth = 5 - steps
        moved = g.transpose(g.at_hand(tensor), [0, steps, 1, depth])
        return g.op("Reshape", moved, g.ints([0, 0, heads * known(shape(tensor)[depth])]))

    inputs = [
        by_step(queries),
        by_step(keys, 2 if transposes(product)[1] else 3),
        by_step(values),
    ]
    if bias is not None:
        bias = g.op("Expand", bias, g.join([1, 1, 1], g.shape_of(inputs[2], 1, 2)))
    g.require_shapes(lambda sizes: len(set(sizes)) == 1, batches)  # the kernel does not broadcast
    result = kernel(inputs, bias, heads, scale)
    by_head = g.op("Reshape", result, g.ints([0, 0, heads, known(shape(values)[3])]))
    return g.transpose(by_head, [0, 2, 1, 3])


def _inside(g: Lowering, tensor: Tensor) -> Node:
    """The node behind a tensor that nothing else needs."""
    if len(g.consumers(tensor)) != 1:
        raise Unknown
    return tensor.node


def _unscaled(g: Lowering, scores: Tensor) -> tuple[Tensor, float]:
    node = _inside(g, scores)
    if node.op not in ("Mul", "RealDiv"):
        return scores, 1.0
    source, factor = node.inputs
    if not factor.is_constant or rank(factor) or not 0 < factor.value < math.inf:
        raise Unknown
    return source, float(factor.value) ** (1 if node.op == "Mul" else -1)
