"""Composites for which ONNX Runtime has one kernel, or a faster one."""

from collections.abc import Callable
from functools import partial

import numpy as np

from engine.backends.cpu.lowering import FLOAT32, Lowering
from engine.backends.cpu.onnx_graph import Value
from engine.backends.cpu.rules.reductions import refuse_nan
from engine.backends.cpu.rules.windows import (
    channels_back,
    channels_first,
    convolution,
    transposed_convolution,
)
from engine.backends.cpu.size_check import Allocation
from engine.ir.decline import Decline, require
from engine.ir.facts import known, shape
from engine.ir.graph import Tensor
from engine.rewrite.fuse.composites import (
    MAX_MASKED_SCORE,
    Activation,
    Attention,
    ChannelScale,
    Composite,
    Layer,
    WrappedGather,
)

_BLOCK = 8  # channels
# Takes queries, keys and values as `[batch, steps, heads * depth]`, then bias and heads.
AttentionKernel = Callable[[list[Value], Value | None, int], Value]


def lower_composite(g: Lowering, composite: Composite, has_blocked_layout: bool) -> Value:
    match composite:
        case Attention():
            return by_heads(g, composite, partial(_attention, g, composite))
        case WrappedGather(table, ids, axis):  # ONNX's Gather wraps unasked
            return g.op("Gather", g.raw(table), g.available(ids), axis=axis)
        case Activation("Relu6Sixth", x) if x.dtype == FLOAT32:
            return g.op("HardSigmoid", g.available(x), alpha=1 / 6, beta=0.0)
        case Layer(core, bias=np.ndarray() as bias, addend=None, activation="Affine", views=()):
            if isinstance(core, ChannelScale):
                require(has_blocked_layout and len(bias) % _BLOCK == 0)
                weights = g.constant(core.scale.reshape(-1, 1, 1, 1))
                source = channels_first(g, g.available(core.image), 4)
                scaled = g.op("Conv", source, weights, g.constant(bias), group=len(bias))
                return channels_back(g, scaled, 4)
            require(core.op != "Dot")
            for tensor in core.inputs:
                g.available(tensor)
            lower = convolution if core.op == "Convolution" else transposed_convolution
            return lower(g, core, g.constant(bias))
    raise Decline


def _attention(
    g: Lowering, attention: Attention, inputs: list[Value], bias: Value | None, heads: int
) -> Value:
    if bias is not None:
        bias = g.op("Expand", bias, g.join([1, 1], g.shape_of(inputs[0], 1, 2), [1]))
    g.working.append(Allocation(shape(attention.weights), FLOAT32))
    op = "com.microsoft.MultiHeadAttention"
    return g.op(op, *inputs, None, None, bias, num_heads=heads, scale=attention.scale)


def by_heads(g: Lowering, attention: Attention, kernel: AttentionKernel) -> Value:
    queries, keys, values = attention.queries, attention.keys, attention.values
    heads, bias = known(shape(queries)[1]), None
    for term in map(g.available, attention.biases):
        bias = term if bias is None else g.op("Add", bias, term)
    if mask := attention.mask:
        zero, floor = (g.constant(number, FLOAT32) for number in (0, attention.floor))
        bias = g.where(g.available(mask), bias or zero, floor)

    def by_step(tensor: Tensor, steps: int = 2) -> Value:
        """As `[batch, steps, heads * depth]`, which usually undoes the model's own transpose."""
        depth = 5 - steps
        moved = g.transpose(g.available(tensor), [0, steps, 1, depth])
        return g.op("Reshape", moved, g.ints([0, 0, heads * known(shape(tensor)[depth])]))

    inputs = [by_step(queries), by_step(keys, 2 + attention.has_transposed_keys), by_step(values)]
    if bias is not None:
        bias = g.op("Expand", bias, g.join([1, 1, 1], g.shape_of(inputs[2], 1, 2)))
    batches = tuple(shape(tensor)[0] for tensor in (queries, keys, values, attention.weights))
    g.require_shapes(lambda sizes: len(set(sizes)) == 1, batches)  # the kernel does not broadcast
    split = g.ints([0, 0, heads, known(shape(values)[3])])
    result = g.op("Reshape", kernel(inputs, bias, heads), split)
    if mask:
        if attention.is_masked_twice:
            seen = g.transpose(g.cast(g.available(mask), FLOAT32), [0, 2, 1, 3])
            result = g.op("Mul", result, g.along("ReduceMax", seen, [3]))
        _refuse_large_scores(g, inputs[:2], attention.scale)
        refuse_nan(g, result)  # a NaN under the mask would have been replaced
    return g.transpose(result, [0, 2, 1, 3])


def _refuse_large_scores(g: Lowering, factors: list[Value], scale: float) -> None:
    """No score is larger than the longest query's length times the longest key's."""
    squares = (g.op("ReduceMax", g.along("ReduceSumSquare", x, [2]), keepdims=0) for x in factors)
    bound = g.op("Mul", g.op("Sqrt", g.op("Mul", *squares)), g.constant(scale, FLOAT32))
    g.refuse_if(g.test("Greater", bound, g.constant(MAX_MASKED_SCORE, FLOAT32)))
