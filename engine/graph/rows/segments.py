"""Rows through the ops that group, count and search."""

from dataclasses import replace

from engine.graph.ir import Node, Tensor
from engine.graph.rows.flow import SHARED, SIZES, Flow, Rows, State, rows_of
from engine.graph.rows.kinds import Lengths, Pointers, expect, extent, laid_out, rule
from engine.graph.shapes.registry import rank, require, shape
from engine.graph.shapes.segments import SORTED_SEGMENTS, SPARSE_SEGMENTS, UNSORTED_SEGMENTS


def _segments(node: Node, ids: State, members: State, count: list[State], flow: Flow) -> Rows:
    """Each row's members must go to segments of its own, and all segments must be there."""
    size = shape(node.outputs[0])[0]
    require(ids == Pointers(expect(members, Rows), size) and count in ([], [SIZES]))
    return laid_out(size, flow)


@rule(*SORTED_SEGMENTS, *UNSORTED_SEGMENTS)
def segments(node: Node, states: list[State], flow: Flow) -> State:
    data, ids, *count = states
    if ids is SHARED:
        rows, dropped = rows_of(states), rank(node.inputs[1]) - 1
        require(rows.axis > dropped)
        return replace(rows, axis=rows.axis - dropped)
    return _segments(node, ids, data, count, flow)


@rule(*SPARSE_SEGMENTS)
def sparse_segments(node: Node, states: list[State], flow: Flow) -> State:
    data, members, ids, *count = states
    if data is not SHARED:
        require(expect(members, Pointers).target == extent(node.inputs[0], data))
        members = members.rows
    return _segments(node, ids, members, count, flow)


def is_unweighted(weights: Tensor) -> bool:
    return 0 in (weights.shape or ())


@rule("Bincount", "DenseBincount")
def bincount(node: Node, states: list[State], flow: Flow) -> State:
    (values, _, weights), (counted, size, weighed) = node.inputs, states
    if isinstance(counted, Rows):
        require(node.op == "DenseBincount" and (rank(values), counted.axis) == (2, 0))
        require(size is SHARED and (is_unweighted(weights) or weighed == counted))
        return counted
    members = expect(counted, Pointers).rows
    require(rank(values) == 1 and (is_unweighted(weights) or weighed == members))
    rows = _segments(node, counted, members, [size], flow)
    if is_unweighted(weights) and not node.attrs.get("binary_output"):
        return Lengths(rows, extent(values, members)) if node.dtypes[0].kind == "i" else rows
    return rows


@rule("LowerBound", "UpperBound")
def search(_node: Node, states: list[State], _flow: Flow) -> State:
    haystack, needles = states[0], expect(states[1], Rows)
    require(haystack == (SHARED if needles.axis else needles))
    return needles


@rule("InTopK", "InTopKV2")
def in_top_k(_node: Node, states: list[State], _flow: Flow) -> State:
    require(states[0] == rows_of(states[1:]))
    return states[1]
