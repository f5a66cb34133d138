"""Attention, as one plan of cuDNN's in 16 bits, and as two products and a softmax otherwise.

Either way the heads are read and written where they lie, between the steps.
"""

from collections.abc import Sequence
from functools import reduce

import numpy as np

from engine.backends.cuda import dnn_graphs
from engine.backends.cuda.dnn_graphs import layout_of
from engine.backends.cuda.fusion import ATTENTION
from engine.backends.cuda.layouts import Sizes, broadcast_shapes
from engine.backends.cuda.rules.elementwise import MAXIMUM, add, select
from engine.backends.cuda.rules.products import cudnn_plan, multiply, run_cudnn
from engine.backends.cuda.rules.reductions import lanes_for, softmax_of
from engine.backends.cuda.trace import Operand, Trace, rule
from engine.backends.cuda.values import BOOL, FLOAT32, Value, folded, formula, scalar
from engine.dtypes import DType
from engine.ir.decline import require
from engine.ir.facts import shape as shape_of
from engine.ir.graph import Node
from engine.rewrite.fuse.composites import MAX_MASKED_SCORE, Attention

_LOWEST_BIAS = -60000.0  # finite in float16
_ABSORBING_BIAS = -9e8  # in float32, a score that is added to it is rounded away
_ALIGNMENT = 8  # elements
_PADDED_STEPS = 32


@rule(ATTENTION.name)
def attention(t: Trace, node: Node, *operands: Operand) -> Value:
    found: Attention = node.attrs["composite"]
    queries, keys, values, *terms = map(t.value, operands)
    if found.has_transposed_keys:
        keys = keys.transposed((0, 1, 3, 2))
    require(queries.shape[3] == keys.shape[3])
    scores = (*queries.shape[:3], keys.shape[2]), (*keys.shape[:2], 1, 1)
    weights = broadcast_shapes(*scores, *(x.shape for x in terms))
    first_broadcasts, last_broadcasts = found.broadcasts  # an Einsum's products do not
    require(first_broadcasts or queries.shape[:2] == keys.shape[:2])
    require(last_broadcasts or weights[:2] == values.shape[:2])
    shape = broadcast_shapes(weights, (*values.shape[:2], 1, 1))
    require(shape[3] == values.shape[2])
    factors = [
        x.broadcast((*shape[:2], steps, x.shape[3]))
        for x, steps in zip((queries, keys, values), (shape[2], shape[3], shape[3]), strict=True)
    ]
    return _by_cudnn(t, found, factors, terms) or _in_parts(t, node, factors, terms)


def _by_step(t: Trace, shape: Sizes, storage: DType) -> Value:
    """Room for [batch, heads, steps, depth], laid out as the next layer will want it."""
    batch, heads, steps, depth = shape
    return t.empty((batch, steps, heads, depth), FLOAT32, storage).transposed((0, 2, 1, 3))


def _in_aligned_rows(t: Trace, shape: Sizes, storage: DType) -> Value:
    """Whatever the length, cuBLAS can then use its fast kernels, and leave the heads in place."""
    length = shape[3]
    return t.empty((*shape[:3], length + -length % _ALIGNMENT), FLOAT32, storage).part(3, 0, length)


def _in_parts(t: Trace, node: Node, factors: Sequence[Value], terms: Sequence[Value]) -> Value:
    found: Attention = node.attrs["composite"]
    queries, keys, values = factors
    scores = _in_aligned_rows(t, (*queries.shape[:3], keys.shape[2]), FLOAT32)
    multiply(t, queries, keys.transposed((0, 1, 3, 2)), scores)
    scores = formula("{0} * {1}", scores, scalar(found.scale, FLOAT32))
    if found.mask:
        limit = scalar(MAX_MASKED_SCORE, FLOAT32)
        scores = formula("REFUSE(fabsf({0}) > {1}) ? 0 : {0}", scores, limit)
    weights = softmax_of(_biased(found, scores, terms))
    if found.is_masked_twice:
        weights = select(terms[-1], weights, scalar(0, FLOAT32))
    kept = _in_aligned_rows(t, weights.shape, t.factor_storage(FLOAT32))
    t.store(kept, weights, 1, lanes_for(weights, 1, adjacent=True))
    result = _by_step(t, (*queries.shape[:3], values.shape[3]), t.storage_for(node.outputs[0]))
    multiply(t, kept, values, result)
    return result


def _biased(found: Attention, scores: Value, terms: Sequence[Value]) -> Value:
    scores = reduce(add, terms[: len(found.biases)], scores)
    return select(terms[-1], scores, scalar(found.floor, FLOAT32)) if found.mask else scores


def _by_cudnn(
    t: Trace, found: Attention, factors: Sequence[Value], terms: Sequence[Value]
) -> Value | None:
    storage, steps = t.factor_storage(FLOAT32), (factors[0].shape[2], factors[1].shape[2])
    has_odd_depth = any(x.shape[3] % _ALIGNMENT for x in factors)
    if storage == FLOAT32 or not t.is_ampere or has_odd_depth or 1 in steps:
        return None
    # cuDNN compiles a kernel for each shape, which is slow, so lengths must be few.
    declared = zip(shape_of(found.weights)[2:], steps, strict=True)
    if not all(isinstance(size, int) or count % _PADDED_STEPS == 0 for size, count in declared):
        return None
    inputs = [x if _is_readable(x, storage) else _by_step(t, x.shape, storage) for x in factors]
    sources = list(factors)
    result = _by_step(t, (*factors[0].shape[:3], factors[2].shape[3]), storage)
    layouts = list(map(layout_of, inputs))
    if terms:
        shape = broadcast_shapes((1, 1, *steps), *(term.shape for term in terms))
        layouts.append(layout_of(t.empty(shape, FLOAT32, storage)))
        if not found.is_masked_twice:
            inputs[0] = _by_step(t, factors[0].shape, storage)
            layouts[0] = layout_of(inputs[0])
    plan = cudnn_plan(t, dnn_graphs.Attention(tuple(layouts), layout_of(result), found.scale))
    if plan is None:
        return None
    bias, zero = None, scalar(0, FLOAT32)
    if terms:
        bias, sees = _bias(t, found, terms, shape, storage)
        if not found.is_masked_twice:  # a query that sees no key weighs all alike, as zeros do
            sources[0] = select(sees, sources[0], zero)
    for target, source in zip(inputs, sources, strict=True):
        if target is not source:
            t.store(target, source)
    run_cudnn(t, plan, *inputs, bias, result)
    return select(sees, result, zero) if found.is_masked_twice else result


def _is_readable(x: Value, storage: DType) -> bool:
    if not x.is_aligned or x.storage != storage:
        return False
    *strides, last = layout_of(x).strides
    return last == 1 and all(stride > 0 and stride % _ALIGNMENT == 0 for stride in strides)


def _bias(
    t: Trace, found: Attention, terms: Sequence[Value], shape: Sizes, storage: DType
) -> tuple[Value, Value]:
    """All terms as one, which the layers of a model share, and whether each query sees any key.

    A row's largest is taken from it, which a softmax does not notice, so that it fits 16 bits.
    """
    key = ("attention's bias", *terms, found.floor)
    if key not in t.shared or t.shared[key][0].shape != shape:
        whole = _biased(found, scalar(0, FLOAT32), terms).broadcast(shape)
        lanes, largest = lanes_for(whole, 1, adjacent=True), t.empty(shape[:3], FLOAT32)
        largest = t.store(largest, folded(MAXIMUM, whole, -np.inf), 1, lanes).expanded(3)
        bias = formula(MAXIMUM, formula("{0} - {1}", whole, largest), scalar(_LOWEST_BIAS, FLOAT32))
        sees = formula("!({0} < {1})", largest, scalar(_ABSORBING_BIAS, FLOAT32), dtype=BOOL)
        t.shared[key] = t.dense(bias, storage), sees
    return t.shared[key]
