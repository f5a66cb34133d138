"""Keras 3 counts negative ids from the end, which is what ONNX's Gather does unasked.

gather(table, where(ids < 0, ids + len(table), ids))
"""

from engine.backends.cpu.lowering import INT32, INT64, Lowering
from engine.backends.cpu.onnx_graph import Value
from engine.graph import families
from engine.graph.ir import Node, Tensor
from engine.graph.shapes.arrays import gather_axes
from engine.graph.shapes.registry import Unknown, known, rank, shape


def wrapped_gather(g: Lowering, node: Node) -> Value:
    if node.op != "GatherV2" or node.inputs[1].node.op != "SelectV2" or rank(node.inputs[2]):
        raise Unknown
    (table, chosen, _), (axis, batch_dims) = node.inputs, gather_axes(node)
    is_negative, shifted, ids = chosen.node.inputs
    if (
        batch_dims
        or ids.dtype not in (INT32, INT64)
        or not _applies(is_negative, {"Less"}, ids, 0)
        or not _applies(shifted, families.ADDS, ids, known(shape(table)[axis]))
    ):
        raise Unknown
    return g.op("Gather", g.raw(table), g.at_hand(ids), axis=axis)


def _applies(result: Tensor, ops: set[str] | frozenset[str], left: Tensor, right: int) -> bool:
    if result.node.op not in ops or result.node.inputs[0] is not left:
        return False
    number = result.node.inputs[1]
    return number.is_constant and not rank(number) and number.value == right
