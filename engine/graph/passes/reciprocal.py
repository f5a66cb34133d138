"""Divides by a constant as TensorFlow's graph optimiser does: x / c -> x * (1 / c).

The last bit differs, and a `floor` can show it. In tf.image.resize_with_pad it decides the
image's size.
"""

import numpy as np

from engine.graph.build import Builder
from engine.graph.ir import Node, Tensor
from engine.graph.shapes.registry import constant


def multiply_by_reciprocal(node: Node, builder: Builder) -> Tensor | None:
    if node.op not in ("Div", "RealDiv") or node.dtypes[0] not in (np.float32, np.float64):
        return None
    with np.errstate(all="ignore"):
        factor = builder.constant(1 / constant(node.inputs[1]))
    return builder.call("Mul", node.inputs[0], factor)
