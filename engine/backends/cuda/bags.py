"""Splits each embedding bag into a part for the host and a part for the device.

The number of ids differs from batch to batch, and a program is made for one set of shapes. So the
host lists them row by row, in room that is one of a few multiples of the number of rows.
"""

import numpy as np

from engine.dtypes import Array
from engine.ir.graph import Graph, Node, Tensor
from engine.ir.op import Op
from engine.limits import check_allocation
from engine.ops.arguments import in_range
from engine.ops.core.embedding_bag import embedding_bag

_INT64 = np.dtype(np.int64)
_GROWTH = 4  # of the room for each row; every combination among a model's bags is a program


def _list_ids(indices: Array, ids: Array, shape: Array, *, skips_negative: bool) -> list[Array]:
    """The ids, and where each row's begin and the last one's end."""
    rows, count = indices[:, 0], shape.item(0)
    if skips_negative:
        rows, ids = rows[ids >= 0], ids[ids >= 0]
    check_allocation((count,), _INT64)
    in_range(rows, count, "The rows of the indices")
    room = max(count, 1) * _GROWTH
    while room < len(ids):
        room *= _GROWTH
    listed, starts = np.zeros(room, _INT64), np.zeros(count + 1, _INT64)
    listed[: len(ids)] = ids[rows.argsort(kind="stable")]
    starts[1:] = np.bincount(rows, minlength=count).cumsum()
    return [listed, starts]


def _sum_bags(table: Array, ids: Array, starts: Array, *, power: float) -> Array:
    count = len(starts) - 1
    rows = np.repeat(np.arange(count), np.diff(starts))[:, None]
    return embedding_bag(
        table, rows, ids[: len(rows)], np.array([count]), power=power, skips_negative=False
    )


LIST_IDS, SUM_BAGS = Op("ListIds", _list_ids), Op("SumBags", _sum_bags)


def with_split_bags(graph: Graph) -> Graph:
    if not any(map(_is_bag, graph.nodes)):
        return graph
    nodes: list[Node] = []
    new: dict[Tensor, Tensor] = {}
    for node in graph.nodes:
        inputs = [new.get(tensor, tensor) for tensor in node.inputs]
        if _is_bag(node):
            table, origin = inputs[0], (node.serves, node.source)
            nodes.append(Node(LIST_IDS, node.name, inputs[1:], node.attrs, [_INT64] * 2, *origin))
            inputs = [table, *nodes[-1].outputs]
            nodes.append(Node(SUM_BAGS, node.name, inputs, node.attrs, node.dtypes, *origin))
        else:
            nodes.append(node.copy(inputs))
            nodes[-1].effect = node.effect
        for old, made in zip(node.outputs, nodes[-1].outputs, strict=True):
            made.shape, made.symbolic_value, new[old] = old.shape, old.symbolic_value, made
    return Graph(graph.inputs, nodes, [new.get(tensor, tensor) for tensor in graph.outputs])


def _is_bag(node: Node) -> bool:
    return node.op == "EmbeddingBag" and node.inputs[0].is_constant
