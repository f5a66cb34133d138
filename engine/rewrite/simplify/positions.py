"""Counts in integers, whose length shape inference can follow.

range(0.0, float(size), 1.0)  ->  float(range(0, size, 1))
"""

from engine.ir import dims
from engine.ir.decline import require
from engine.ir.facts import rank, sizes
from engine.ir.graph import Node, Tensor
from engine.ops.rules.views import holds_only
from engine.rewrite.builder import Builder


def count_in_integers(node: Node, builder: Builder) -> Tensor | None:
    if node.op != "Range" or node.dtypes[0].name not in ("float32", "float64"):
        return None
    start, limit, delta = node.inputs
    require(holds_only(start, 0) and holds_only(delta, 1) and limit.node.op == "Cast")
    (size,) = limit.node.inputs
    require(not any(map(rank, node.inputs)) and size.dtype.kind == "i")
    require(dims.stems_from_shapes(*sizes(size)))
    zero, one = (builder.constant(number, size.dtype) for number in (0, 1))
    counted = builder.call("Range", zero, size, one, Tidx=size.dtype)
    return builder.call("Cast", counted, dtype=node.dtypes[0], DstT=node.dtypes[0])
