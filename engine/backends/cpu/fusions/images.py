"""Forms that stay in the blocked layout of ONNX Runtime's convolutions, or that feed them faster.

The general form of each would cost a change of layout on either side.
"""

import numpy as np

from engine.backends.cpu.lowering import FLOAT32, Lowering
from engine.backends.cpu.onnx_graph import Value
from engine.backends.cpu.rules.reductions import is_long
from engine.backends.cpu.rules.windows import FEW_CHANNELS, channels_back, channels_first
from engine.dtypes import Array
from engine.graph import families
from engine.graph.ir import Node, Tensor
from engine.graph.passes.operands import per_channel, with_constant
from engine.graph.shapes.math import reduced_axes
from engine.graph.shapes.registry import integers, known, rank, require, shape
from engine.graph.window import window_of

_LOOK_BACK = 8
_BLOCK = 8
_MAX_ROW = 1 << 16
_ARITHMETIC = {"Add": "Add", "AddV2": "Add", "Mul": "Mul", "Sub": "Sub"}


def _require_feature_map(tensor: Tensor) -> None:
    """It must come from a convolution or a pool with its channels last, by a few ops at most."""
    require(tensor.dtype == FLOAT32)
    for _ in range(_LOOK_BACK):
        require(rank(tensor) == 4)
        if tensor.node.op in families.CONVOLUTIONS | families.POOLS:
            return require(window_of(tensor.node).channels_last)
        sources = [source for source in tensor.node.inputs if not source.is_constant]
        require(bool(sources))
        tensor = sources[-1]
    return require(False)


def global_pool(g: Lowering, node: Node) -> Value:
    """mean(image, [1, 2])"""
    require(node.op == "Mean" and rank(node.inputs[1]) == 1 and len(integers(node.inputs[1])) == 2)
    require(sorted(reduced_axes(node)) == [1, 2])
    _require_feature_map(node.inputs[0])
    source, (height, width) = channels_first(g, node.inputs[0], 4), shape(node.inputs[0])[1:3]
    if is_long([height, width]):
        require(not is_long([height]) and not is_long([width]))
        source = g.op("AveragePool", source, kernel_shape=[1, width])
    pooled = g.op("GlobalAveragePool", source)
    return channels_back(g, pooled, 4) if node.attrs["keep_dims"] else g.op("Flatten", pooled)


def match_scaled_channels(node: Node) -> tuple[Tensor, Array, Array]:
    """image * scale + offset: a batch norm with no convolution before it to fold into."""
    require(node.op in families.ADDS)
    product, offset = with_constant(node)
    require(product.node.op == "Mul")
    image, scale = with_constant(product.node)
    _require_feature_map(image)
    return image, per_channel(scale, image), per_channel(offset, image)


def scaled_channels(g: Lowering, node: Node) -> Value:
    image, scale, offset = match_scaled_channels(node)
    require(len(scale) % _BLOCK == 0)
    weights, bias = g.constant(scale.reshape(-1, 1, 1, 1)), g.constant(offset)
    source = channels_first(g, g.at_hand(image), 4)
    return channels_back(g, g.op("Conv", source, weights, bias, group=len(scale)), 4)


def hard_sigmoid(g: Lowering, node: Node) -> Value:
    """relu6(x) * (1 / 6)"""
    require(node.op == "Mul" and node.dtypes[0] == FLOAT32)
    clipped, factor = with_constant(node)
    require(clipped.node.op == "Relu6" and not factor.ndim and factor == np.float32(1 / 6))
    return g.op("HardSigmoid", g.at_hand(clipped.node.inputs[0]), alpha=1 / 6, beta=0.0)


def per_colour(g: Lowering, node: Node) -> Value:
    """image - [r, g, b], with the constant repeated along the row: short broadcasts are slow."""
    require(node.op in _ARITHMETIC and node.dtypes[0] == FLOAT32)
    image, values = node.inputs
    require(rank(image) == 4 and values.is_constant and values.value.size > 1)
    width, channels = map(known, shape(image)[2:])
    require(channels <= FEW_CHANNELS and width * channels <= _MAX_ROW)
    row = np.tile(per_channel(values.value, image), (width, 1))
    return g.op(_ARITHMETIC[node.op], image, g.constant(row))
