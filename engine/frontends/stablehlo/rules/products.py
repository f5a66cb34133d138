"""Matrix products and convolutions."""

import string
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from engine.frontends.stablehlo.lowering import Lowering, held_as, lowers
from engine.frontends.stablehlo.module import Operation
from engine.frontends.stablehlo.rules.elementwise import converted, narrowed
from engine.frontends.stablehlo.rules.windows import Axis, padded_for, sliding_along, window_axes
from engine.frontends.stablehlo.scope import BOOL, INT32
from engine.frontends.stablehlo.values import Value
from engine.ir import dims, facts
from engine.ir.dims import Dim
from engine.ir.graph import Node, Tensor


def _widened(g: Lowering, op: Operation, values: Sequence[Value]) -> list[Value]:
    """Products add up in the type of their result."""
    dtype = INT32 if op.type.dtype == BOOL else held_as(op.type.dtype)
    return [g.pointwise(lambda x: g.cast(x, dtype), value) for value in values]


def _finished(g: Lowering, op: Operation, value: Value) -> Value:
    return converted(g, value, BOOL) if op.type.dtype == BOOL else narrowed(g, op, value)


@lowers("dot_general", "dot")
def dot(g: Lowering, op: Operation, *operands: Value) -> Value:
    left, right = _widened(g, op, operands)
    batches = [op.ints(f"{side}_batching_dimensions") for side in ("lhs", "rhs")]
    summed = [op.ints(f"{side}_contracting_dimensions") for side in ("lhs", "rhs")]
    if op.name == "dot":
        summed = [[left.rank - 1], [0]]
    if not summed[0]:
        return _finished(g, op, _unsummed(g, [left, right], batches))
    letters = iter(string.ascii_letters)
    shared = [next(letters) for _ in (*batches[0], *summed[0])]
    output, shape = shared[: len(batches[0])], [left.shape[axis] for axis in batches[0]]
    terms, tensors, free = [], [], []
    for value, batch, inner in zip((left, right), batches, summed, strict=True):
        labels = dict(zip([*batch, *inner], shared, strict=True))
        own = [axis for axis in range(value.rank) if axis not in labels]
        labels |= {axis: next(letters) for axis in own}
        output += [labels[axis] for axis in own]
        shape += [value.shape[axis] for axis in own]
        # Attention has four axes. Its grouped form has a fifth, mostly of one element.
        idle = [axis for axis in own if value.shape[axis] == 1 and batch and len(own) > 1]
        order = [axis for axis in value.order if axis not in idle[: len(own) - 1]]
        terms.append("".join(labels[axis] for axis in order))
        free.append("".join(labels[axis] for axis in order if axis in own))
        tensors.append(g.dense(value, order))
    if 0 in left.shape:
        return g.filled(0, held_as(op.type.dtype), shape)
    # XLA may put attention's weights on the right. Its fusion has them on the left.
    is_flipped = _are_weights(tensors[1])
    made = "".join([*shared[: len(batches[0])], *free[:: -1 if is_flipped else 1]])
    product = g.call("Einsum", *tensors, equation=f"{','.join(terms)}->{made}", N=2)
    return _finished(g, op, g.value(product, list(map(output.index, made)), shape))


def _are_weights(tensor: Tensor) -> bool:
    """Keras masks them once more. In half precision, roundings hide the softmax until later."""
    node = _unrounded(tensor)
    node = _unrounded(node.inputs[1]) if node.op == "Select" else node
    return node.op == "Softmax" or (node.op == "Div" and _unrounded(node.inputs[0]).op == "Exp")


def _unrounded(tensor: Tensor) -> Node:
    return _unrounded(tensor.node.inputs[0]) if tensor.node.op == "RoundTo" else tensor.node


def _unsummed(g: Lowering, operands: Sequence[Value], batches: Sequence[Sequence[int]]) -> Value:
    """An einsum that only multiplies, as BERT's does by its head mask, which is mostly all ones."""
    shape = [operands[0].shape[axis] for axis in batches[0]]
    places = []
    for value, batch in zip(operands, batches, strict=True):
        own = [axis for axis in range(value.rank) if axis not in batch]
        spots = [*range(len(batch)), *range(len(shape), len(shape) + len(own))]
        places.append(dict(zip([*batch, *own], spots, strict=True)))
        shape += [value.shape[axis] for axis in own]
    left, right = (value.moved(at, shape) for value, at in zip(operands, places, strict=True))
    for kept, other in ((left, right), (right, left)):
        if other.tensor.is_constant and (other.tensor.value == 1).all():
            return kept
    return g.pointwise("Mul", left, right)


@lowers("einsum", "unary_einsum")
def einsum(g: Lowering, op: Operation, *operands: Value) -> Value:
    tensors = list(map(g.dense, _widened(g, op, operands)))
    made = g.call("Einsum", *tensors, equation=op.attrs["einsum_config"], N=len(tensors))
    return _finished(g, op, Value.of(made))


def _ordered(value: Value, order: Sequence[int]) -> Value:
    return value.moved(np.argsort(order).tolist(), [value.shape[axis] for axis in order])


@lowers("convolution", "dynamic_conv")
def convolution(g: Lowering, op: Operation, images: Value, filters: Value, *given: Value) -> Value:
    def axes_of(side: str) -> list[int]:
        batch, feature = (op.attrs[f"{side}_{name}_dimension"] for name in ("batch", "feature"))
        return [batch, *op.ints(f"{side}_spatial_dimensions"), feature]

    features = [op.attrs[f"kernel_{side}_feature_dimension"] for side in ("input", "output")]
    images, filters = _widened(g, op, [images, filters])
    images = _ordered(images, axes_of("input"))
    filters = _ordered(filters, [*op.ints("kernel_spatial_dimensions"), *features])
    filters = g.reversed(filters, np.flatnonzero(op.ints("window_reversal")).tolist())
    steps = map(op.ints, ("window_strides", "lhs_dilation", "rhs_dilation"))
    margins: Sequence[Dim] = g.sizes(given[0]) if given else op.ints("padding")
    axes = window_axes(filters.shape[:-2], *steps, margins)
    if (groups := op.attrs["batch_group_count"]) > 1:  # groups of channels, by another name
        batch, *spatial, channels = images.shape
        rows, last = dims.floor_divide(batch, groups), images.rank
        split = g.reshaped(images, [groups, rows, *spatial, channels])
        merged = [rows, *spatial, dims.product([groups, channels])]
        images = g.reshaped(_ordered(split, [*range(1, last), 0, last]), merged)
    result, places = _convolved(g, images, filters, axes), axes_of("output")
    shape = [result.shape[places.index(axis)] for axis in range(result.rank)]
    return _finished(g, op, result.moved(places, shape))


def _convolved(g: Lowering, images: Value, filters: Value, axes: list[Axis]) -> Value:
    """Images are [batch, *spatial, channels], and filters [*spatial, inputs, outputs]."""
    zero, (batch, *spatial, channels) = g.filled(0, images.tensor.dtype), images.shape
    inputs, outputs = filters.shape[-2:]
    sizes = [
        axis.count(g, dims.total([_spread_size(g, size, axis), *axis.margins]))
        for axis, size in zip(axes, spatial, strict=True)
    ]
    shape = (batch, *sizes, outputs)
    if 0 in (*shape, *images.shape, *filters.shape):
        return zero.moved((), shape)
    # The fast kernels are for two spatial axes.
    ones: list[Any] = [None] * max(2 - len(axes), 0)
    layout = [0, *ones, *range(1, images.rank)]
    if inputs == channels and len(axes) <= 2 and (forward := _forward_axes(axes)):
        flipped = g.reversed(filters, range(len(axes)))
        made = g.call(
            "TransposedConvolution",
            g.extents([1 if axis is None else shape[axis] for axis in layout]),
            g.dense(flipped, [*ones, *range(len(axes)), len(axes) + 1, len(axes)]),
            g.dense(images, layout),
            dtype=zero.tensor.dtype,
            sliding=sliding_along([Axis(1)] * len(ones) + forward),
        )
        return g.value(made, layout, shape)
    are_inner = [a.spread == 1 and all(type(n) is int and n >= 0 for n in a.margins) for a in axes]
    outer = [Axis(1) if is_inner else a for a, is_inner in zip(axes, are_inner, strict=True)]
    images = padded_for(g, images, zero, [Axis(1), *outer, Axis(1)])
    axes = [
        a if o is not a else replace(a, margins=(0, 0)) for a, o in zip(axes, outer, strict=True)
    ]
    depthwise = inputs == 1 != channels and len(axes) <= 2
    if depthwise:
        each = dims.floor_divide(outputs, channels)
        filters = g.reshaped(filters, [*filters.shape[:-2], channels, each])
    made = g.call(
        "Convolution",
        g.dense(images, layout),
        g.dense(filters, [*ones, *range(filters.rank)]),
        sliding=sliding_along([Axis(1)] * len(ones) + axes),
        depthwise=depthwise,
    )
    return g.value(made, layout, shape)


def _spread_size(g: Lowering, size: Dim, axis: Axis) -> Dim:
    return g.larger(dims.add(dims.product([dims.subtract(size, 1), axis.spread]), 1), 0)


def _forward_axes(axes: Sequence[Axis]) -> list[Axis] | None:
    """If the convolution spreads its input out, the strided one whose transpose it is."""
    forward = []
    for axis in axes:
        numbers = axis.reach, axis.spread, *axis.margins
        if axis.stride != 1 or axis.dilation != 1 or not all(isinstance(n, int) for n in numbers):
            return None
        reach, spread, before, after = map(facts.known, numbers)
        if before >= reach or after - reach + 1 >= spread or min(before, after) < 0:
            return None
        forward.append(Axis(reach, spread, margins=(reach - 1 - before, max(reach - 1 - after, 0))))
    return forward if any(axis.spread != 1 for axis in axes) else None
