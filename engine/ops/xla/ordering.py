"""Sorting by several keys, and running extremes."""

from functools import partial

import numpy as np

from engine.analysis.rows import RowAnalysis
from engine.analysis.states import Rows, State, expect
from engine.dtypes import Array
from engine.ir.decline import only, require
from engine.ir.facts import rank
from engine.ir.graph import Node
from engine.ops.core.reductions import scan, scan_rows
from engine.ops.operands import check_same_shapes
from engine.ops.registry import op
from engine.ops.rules.shapes import same_shape


def _sort_rows(node: Node, states: list[State], _: RowAnalysis) -> State:
    rows = expect(only(set(states)), Rows)
    require(rows.axis < rank(node.inputs[0]) - 1)
    return rows


@op("SortOrder", schema="", shape=same_shape, rows=[_sort_rows])
def sort_order(*keys: Array, descending: tuple[bool, ...]) -> Array:
    """The stable order along the last axis by integer keys, the first of which counts most."""
    check_same_shapes(*keys)
    ranked = [~key if flag else key for key, flag in zip(keys, descending, strict=True)]
    return np.lexsort(ranked[::-1])


def _running(combine: np.ufunc, x: Array, axis: Array, *, reverse: bool) -> Array:
    return scan(combine, x, axis, False, reverse)


op("CumulativeMax", schema="", shape=same_shape, rows=[scan_rows])(partial(_running, np.maximum))
op("CumulativeMin", schema="", shape=same_shape, rows=[scan_rows])(partial(_running, np.minimum))
