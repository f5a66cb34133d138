"""Folds constant scales and shifts, such as batch norm's, into the weights before them.

(conv(x, w) + a) * s + b  ->  conv(x, w * s) + (a * s + b)
"""

import numpy as np

from engine.dtypes import Array
from engine.ir.decline import Decline, require
from engine.ir.facts import constant, rank
from engine.ir.graph import Node, Tensor
from engine.ops.core.window_geometry import window_of
from engine.rewrite.builder import Builder
from engine.rewrite.operands import per_channel, with_constant

_LINEAR = ("Convolution", "Dot", "LayerNorm")


def fold_affine(node: Node, builder: Builder) -> Tensor | None:
    if node.op in ("Add", "Mul"):
        source, operand = with_constant(node)
    elif node.op == "Sub":
        source, operand = node.inputs[0], constant(node.inputs[1])
    else:
        return None
    if source.dtype not in (np.float32, np.float64) or builder.uses[source] > 1:
        return None
    with np.errstate(all="ignore"):
        if node.op == "Mul":
            return _scaled(source, operand, builder)
        return _shifted(source, -operand if node.op == "Sub" else operand, builder)


def _finite(values: Array, builder: Builder) -> Tensor:
    if not np.isfinite(values).all():
        raise Decline
    return builder.constant(values)


def _split_bias(source: Tensor, builder: Builder) -> tuple[Tensor, Array | None]:
    """The linear op behind `source`, and the constant that was added to it."""
    bias = None
    if source.node.op == "Add":
        source, bias = with_constant(source.node)
    if source.node.op not in _LINEAR or builder.uses[source] > 1:
        raise Decline
    return source, None if bias is None else _column(bias, source)


def _channel_axis(linear: Tensor) -> int:
    first = linear.node.op == "Convolution" and not window_of(linear.node).channels_last
    return 1 if first else rank(linear) - 1


def _column(values: Array, linear: Tensor) -> Array:
    axis = _channel_axis(linear)
    return per_channel(values, linear, axis).reshape(-1, *[1] * (rank(linear) - 1 - axis))


def _shifted(source: Tensor, shift: Array, builder: Builder) -> Tensor:
    linear, bias = _split_bias(source, builder)
    total = _column(shift, linear) + (0 if bias is None else bias)
    if linear.node.op != "LayerNorm":
        return builder.call("Add", linear, _finite(total, builder))
    value, gamma, beta = linear.node.inputs
    beta = _finite(constant(beta) + total, builder)
    return builder.call("LayerNorm", value, gamma, beta, **linear.node.attrs)


def _may_sum_exactly(weights: Array) -> bool:
    """Weights such as 1 and 0.25 count or average, and a `floor` may follow the scale."""
    sample = weights.flat[:: 1 + weights.size // 256] * 256
    return bool((sample == np.round(sample)).all() and (weights * 256 % 1 == 0).all())


def _stays_normal(weights: Array, scale: Array) -> bool:
    """A subnormal weight has lost digits, which a large input would have brought back."""
    least = np.abs(scale[scale != 0]).min(initial=1)
    return bool(least * max(weights.max(), -weights.min()) > np.finfo(weights.dtype).tiny * 2**40)


def _scaled(source: Tensor, factor: Array, builder: Builder) -> Tensor:
    linear, bias = _split_bias(source, builder)
    node, column = linear.node, _column(factor, linear)
    scale: Array = column.ravel()
    if node.attrs.get("depthwise"):
        scale = scale.reshape(constant(node.inputs[1]).shape[-2:])
    elif node.op == "Dot" and node.attrs["transposes"][1]:
        scale = scale[:, None]
    weights = constant(node.inputs[1])
    require(node.op == "LayerNorm" or not _may_sum_exactly(weights))
    require(_stays_normal(weights, scale))
    # A layer norm's beta is scaled along with its gamma.
    scaled = [_finite(constant(tensor) * scale, builder) for tensor in node.inputs[1:]]
    result = builder.again(node, node.inputs[0], *scaled)
    return result if bias is None else builder.call("Add", result, _finite(bias * column, builder))
