"""Sums of a table's rows, where the table is stored as bfloat16, or as int8 and a scale a row."""

from typing import Any

import numpy as np

from engine.analysis.rows import RowAnalysis
from engine.analysis.states import State
from engine.dtypes import Array
from engine.ir.decline import only
from engine.ir.graph import Node
from engine.ops.registry import get_op, keywords, op


class _Table:
    """As much of a float32 array as the kernels need. Only the rows that they take are widened."""

    dtype = np.dtype(np.float32)

    def __init__(self, stored: Array, scales: Array) -> None:
        self._stored, self._scales = stored, scales
        self.shape, self.ndim = stored.shape, stored.ndim

    def __len__(self) -> int:
        return len(self._stored)

    def take(self, ids: Array, axis: int) -> Array:
        rows = self._stored.take(ids, axis).astype(self.dtype)
        return rows * self._scales.take(ids, axis) if self._scales.size else rows


def _base(node: Node) -> Node:
    base = Node(get_op(node.attrs["base"]), node.name, node.inputs[:-1], node.attrs, node.dtypes)
    base.outputs = node.outputs
    return base


def _narrow_bag_shape(node: Node) -> Any:
    base = _base(node)
    assert base.definition.shape
    return base.definition.shape(base)


def _narrow_bag_rows(node: Node, states: list[State], analysis: RowAnalysis) -> State:
    base = _base(node)
    return only(base.definition.rows)(base, states[:-1], analysis)


@op("NarrowBag", schema="", shape=_narrow_bag_shape, rows=[_narrow_bag_rows])
def narrow_bag(
    table: Array, *others: Array, base: str, power: float = 0, skips_negative: bool = False
) -> Array:
    """`base` is EmbeddingBag or a SparseSegment op. After its inputs come the scales, if any."""
    kernel, attrs = get_op(base).kernel, {"power": power, "skips_negative": skips_negative}
    assert kernel
    settings = {name: attrs[name] for name in keywords(kernel)}
    return kernel(_Table(table, others[-1]), *others[:-1], **settings)
