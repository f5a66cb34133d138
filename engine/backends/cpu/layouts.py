"""Forms that stay in the blocked layout of ONNX Runtime's convolutions, or that feed them faster.

The general form of each would cost a change of layout on either side.
"""

import numpy as np

from engine.backends.cpu.lowering import FLOAT32, Lowering
from engine.backends.cpu.onnx_graph import Value
from engine.backends.cpu.rules.reductions import is_long
from engine.backends.cpu.rules.windows import FEW_CHANNELS, channels_back, channels_first
from engine.ir.decline import require
from engine.ir.facts import integers, known, rank, shape
from engine.ir.graph import Node
from engine.ops.rules.views import is_reduction, reduced_axes
from engine.rewrite.operands import is_feature_map, per_channel

_MAX_ROW = 1 << 16


def global_pool(g: Lowering, node: Node) -> Value:
    """mean(image, [1, 2])"""
    require(
        is_reduction(node, "Mean")
        and rank(node.inputs[1]) == 1
        and len(integers(node.inputs[1])) == 2
    )
    require(sorted(reduced_axes(node)) == [1, 2])
    require(is_feature_map(node.inputs[0]))
    source, (height, width) = channels_first(g, node.inputs[0], 4), shape(node.inputs[0])[1:3]
    if is_long([height, width]):
        require(not is_long([height]) and not is_long([width]))
        source = g.op("AveragePool", source, kernel_shape=[1, width])
    pooled = g.op("GlobalAveragePool", source)
    return channels_back(g, pooled, 4) if node.attrs["keep_dims"] else g.op("Flatten", pooled)


def per_colour(g: Lowering, node: Node) -> Value:
    """image - [r, g, b], with the constant repeated along the row: short broadcasts are slow."""
    require(node.op in ("Add", "Mul", "Sub") and node.dtypes[0] == FLOAT32)
    image, values = node.inputs
    require(rank(image) == 4 and values.is_constant and values.value.size > 1)
    width, channels = map(known, shape(image)[2:])
    require(channels <= FEW_CHANNELS and width * channels <= _MAX_ROW)
    row = np.tile(per_channel(values.value, image), (width, 1))
    return g.op(node.op, image, g.constant(row))
