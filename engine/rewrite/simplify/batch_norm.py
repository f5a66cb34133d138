"""Turns FusedBatchNorm into what it is used for: a scale and shift, or a layer norm."""

from collections.abc import Sequence

import numpy as np

from engine.ir import dims
from engine.ir.decline import Decline
from engine.ir.facts import constant, known, rank, shape, shape_of_rank
from engine.ir.graph import Node, Tensor
from engine.ops.rules.views import holds_only
from engine.rewrite.builder import Builder
from engine.rewrite.operands import INT64

FLOAT32 = np.dtype(np.float32)


def expand_batch_norm(node: Node, builder: Builder) -> Sequence[Tensor] | None:
    if node.op != "BatchNorm" or rank(node.inputs[0]) not in (4, 5):
        return None
    expand = _layer_norm if node.attrs["is_training"] else _scale_and_shift
    result = builder.call("Cast", expand(node, builder), dtype=node.dtypes[0], DstT=node.dtypes[0])
    # The original supplies the statistics outputs, and is pruned if nothing uses them.
    return [result, *builder.emit(node)[1:]]


def _widened(tensor: Tensor, builder: Builder) -> Tensor:
    if tensor.dtype == FLOAT32:
        return tensor
    return builder.call("Cast", tensor, dtype=FLOAT32, DstT=FLOAT32)


def _scale_and_shift(node: Node, builder: Builder) -> Tensor:
    image, *statistics = node.inputs
    gamma, beta, mean, variance = (constant(t).astype(np.float64) for t in statistics)
    axis = node.attrs["axis"] % rank(image)
    if any(item.shape != (shape(image)[axis],) for item in (gamma, beta, mean, variance)):
        raise Decline
    with np.errstate(all="ignore"):
        scale = gamma / np.sqrt(variance + node.attrs["epsilon"])
        shift = beta - mean * scale
    column = (-1, *[1] * (rank(image) - 1 - axis))
    scaled = builder.call(
        "Mul", _widened(image, builder), builder.constant(scale.reshape(column), FLOAT32)
    )
    return builder.call("Add", scaled, builder.constant(shift.reshape(column), FLOAT32))


def _layer_norm(node: Node, builder: Builder) -> Tensor:
    """Keras 2 normalises rows as the channels of one training image: `[1, rows, width, 1]`."""
    image, gamma, beta = node.inputs[:3]
    batch, rows, width, depth = shape_of_rank(image, 4)
    if (node.attrs["axis"], batch, depth, image.node.op) != (1, 1, 1, "Reshape"):
        raise Decline
    source = image.node.inputs[0]
    if not (
        holds_only(gamma, 1) and holds_only(beta, 0) and shape(gamma) == shape(beta) == (rows,)
    ):
        raise Decline
    if shape(source)[-1] != width or dims.product(shape(source)[:-1]) != rows:
        raise Decline
    ones, zeros = (builder.constant(np.full(known(width), v), FLOAT32) for v in (1, 0))
    normalised = builder.call(
        "LayerNorm", _widened(source, builder), ones, zeros, epsilon=node.attrs["epsilon"]
    )
    return builder.call("Reshape", normalised, builder.constant([1, -1, width, 1], INT64))
