"""The sparse embedding lookup of feature columns as one op, which a rewrite puts in its place."""

import numpy as np

from engine.analysis.rows import RowAnalysis, laid_out
from engine.analysis.states import SHARED, SIZES, Coordinates, State, expect
from engine.dtypes import Array
from engine.ir.decline import require
from engine.ir.dims import Shape
from engine.ir.facts import shape, sizes
from engine.ir.graph import Node
from engine.limits import check_allocation
from engine.ops.arguments import ids_in_range, in_range
from engine.ops.registry import op


def _embedding_bag_shape(node: Node) -> Shape:
    return sizes(node.inputs[3])[0], shape(node.inputs[0])[1]


def _embedding_bag_rows(node: Node, states: list[State], analysis: RowAnalysis) -> State:
    indices = expect(states[1], Coordinates)
    require(states == [SHARED, indices, indices.rows, SIZES] and indices.column == 1)
    require(sizes(node.inputs[3])[0] == indices.target)
    return laid_out(indices.target, analysis)


@op("EmbeddingBag", schema="", shape=_embedding_bag_shape, rows=[_embedding_bag_rows])
def embedding_bag(
    table: Array, indices: Array, ids: Array, shape: Array, *, power: float, skips_negative: bool
) -> Array:
    """For each row of a sparse tensor, the sum of its ids' vectors over their number to `power`."""
    rows, count = indices[:, 0], shape.item(0)
    if len(ids) and ids.item(ids.argmin()) < 0:
        kept = ids >= 0 if skips_negative else ids_in_range(ids, len(table), table, "ids")
        rows, ids = rows[kept], ids[kept]
    check_allocation((max(count, len(ids)), table.shape[1]), table.dtype)
    if np.count_nonzero(rows[1:] < rows[:-1]):
        order = rows.argsort(kind="stable")
        rows, ids = rows[order], ids[order]
    if len(rows) and not 0 <= rows[0] <= rows[-1] < count:
        in_range(rows, count, "The rows of the indices")
    if len(ids) and ids.item(ids.argmax()) >= len(table):
        ids_in_range(ids, len(table), table, "ids")
    vectors, lengths = table.take(ids, 0), np.bincount(rows, minlength=count)
    (filled,) = lengths.nonzero()
    if len(filled) < len(ids):
        lengths = lengths[filled]
        vectors = np.add.reduceat(vectors, lengths.cumsum() - lengths)
        if power:
            vectors /= lengths[:, None].astype(table.dtype) ** power
    if len(filled) == count:
        return vectors
    result = np.zeros((count, table.shape[1]), table.dtype)
    result[filled] = vectors
    return result
