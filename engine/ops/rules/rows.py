"""Row rules that many ops share."""

from dataclasses import replace

from engine.analysis.rows import RowAnalysis, laid_out, resized, rows_in, unit
from engine.analysis.states import (
    SHARED,
    SIZES,
    Entries,
    Lengths,
    Pointers,
    Rows,
    State,
    Whole,
    expect,
    quotient,
    rows_of,
)
from engine.ir import dims
from engine.ir.decline import only, require
from engine.ir.facts import axis_index, integers, rank, shape, sizes
from engine.ir.graph import Node, Tensor
from engine.ir.op import RowRule
from engine.ops.rules.views import reduced_axes, true_count, uncast

SHAPE_ARGUMENTS = (SHARED, SIZES)


def repeat_rows(node: Node, states: list[State], analysis: RowAnalysis) -> State:
    source, result = shape(node.inputs[0]), shape(node.outputs[0])
    source = (1,) * (len(result) - len(source)) + source
    made = rows_in(result, analysis)
    axis = made.axis
    if states == [SHARED, SIZES]:
        copies = sizes(node.inputs[1])[axis]
        require(source[axis] == 1 or (node.op == "Tile" and copies == unit(copies, analysis)))
        return made
    rows = rows_of(states, others=SHAPE_ARGUMENTS)
    require(axis == rows.axis + len(result) - rank(node.inputs[0]))
    copies = quotient(result[axis], source[axis])
    require(copies == 1 or node.op == "Tile")
    rows = replace(rows, axis=axis, outer=dims.product([copies, rows.outer]))
    return resized(rows, source[axis], result[axis], analysis)


# The position of the data, and that of the axes which the op works along.
_ALONG_AXES = {"Split": (1, 0), "SplitV": (0, 2), "Reverse": (0, 1), "Roll": (0, 2)}


def along_axes_rows(node: Node, states: list[State], _: RowAnalysis) -> State:
    data, axes = _ALONG_AXES[node.op]
    rows, data_rank = rows_of(states, data), rank(node.inputs[data])
    require(rows.axis not in [axis_index(axis, data_rank) for axis in integers(node.inputs[axes])])
    return rows


# A bound on a batch's extreme holds if and only if it holds for each row's.
_BOUNDS = {
    "Less": ([Whole.LARGEST, SHARED], [SHARED, Whole.SMALLEST]),
    "Greater": ([Whole.SMALLEST, SHARED], [SHARED, Whole.LARGEST]),
}


def unary_rows(node: Node, states: list[State], _: RowAnalysis) -> State:
    return rows_of(states)


def aligned(tensors: list[Tensor], states: list[State], result_rank: int) -> Rows:
    """Rows of operands that are broadcast against each other."""
    pairs = list(zip(tensors, states, strict=True))
    rows = only(
        {
            replace(state, axis=state.axis + result_rank - rank(tensor))
            for tensor, state in pairs
            if isinstance(state, Rows)
        }
    )
    for tensor, state in pairs:
        axis = rows.axis - result_rank + rank(tensor)
        require(
            isinstance(state, Rows) or (state is SHARED and (axis < 0 or shape(tensor)[axis] == 1))
        )
    sizes = {shape(t)[s.axis] for t, s in pairs if isinstance(s, Rows)}
    require(isinstance(rows, Entries) or len(sizes) == 1)
    return rows


def broadcasting_rows(node: Node, states: list[State], _: RowAnalysis) -> State:
    if states in _BOUNDS.get(node.op.removesuffix("Equal"), ()):
        return Whole.ALL
    if node.op == "LogicalAnd" and set(states) <= {SHARED, Whole.ALL}:
        return Whole.ALL
    return aligned(list(node.inputs), states, rank(node.outputs[0]))


def along_last_axis_rows(node: Node, states: list[State], _: RowAnalysis) -> State:
    require(rows_of(states).axis < rank(node.inputs[0]) - 1)
    return states[0]


def reduction_rows(node: Node, states: list[State], _: RowAnalysis) -> State:
    kind = node.attrs.get("kind")
    if kind == "All" and states == [Whole.ALL, SHARED]:
        return Whole.ALL
    rows, axes = rows_of(states), reduced_axes(node)
    if rows.axis in axes:
        require(kind in ("All", "Max", "Min") and node.dtypes[0].kind in "biu")
        return {"All": Whole.ALL, "Max": Whole.LARGEST, "Min": Whole.SMALLEST}[str(kind)]
    dropped = 0 if node.attrs.get("keep_dims") else sum(axis < rows.axis for axis in axes)
    return replace(rows, axis=rows.axis - dropped)


def per_image_rows(node: Node, states: list[State], _: RowAnalysis) -> State:
    require(rows_of(states).axis == 0)
    return states[0]


def inner_axes(count: int) -> RowRule:
    """For an op that works on so many of its first input's last axes. The others are settings."""

    def rule(node: Node, states: list[State], _: RowAnalysis) -> State:
        require(rows_of(states).axis < rank(node.inputs[0]) - count)
        require(node.outputs[0].shape is not None)
        return states[0]

    return rule


def paired_rows(node: Node, states: list[State], _: RowAnalysis) -> State:
    rows = rows_of(states[1:])
    require(states[0] == rows and rows.axis < rank(node.inputs[0]) - 1 - (node.op != "Cross"))
    return rows


def per_image_pair_rows(node: Node, states: list[State], _: RowAnalysis) -> State:
    others = [*states[1:]]
    rows = others.pop(node.op != "CombinedNonMaxSuppression")
    require(expect(rows, Rows).axis == 0 and states[0] == rows and set(others) == {SHARED})
    return rows


def segment_rows_of(
    node: Node, ids: State, members: State, count: list[State], analysis: RowAnalysis
) -> Rows:
    """Each row's members must go to segments of its own, and all segments must be there."""
    size = shape(node.outputs[0])[0]
    require(ids == Pointers(expect(members, Rows), size) and count in ([], [SIZES]))
    return laid_out(size, analysis)


def segments_rows(node: Node, states: list[State], analysis: RowAnalysis) -> State:
    data, ids, *count = states
    if ids is SHARED:
        rows, dropped = rows_of(states), rank(node.inputs[1]) - 1
        require(rows.axis > dropped)
        return replace(rows, axis=rows.axis - dropped)
    rows = segment_rows_of(node, ids, data, count, analysis)
    values = uncast(node.inputs[0]).node
    is_count = node.op == "UnsortedSegmentSum" and node.dtypes[0].name in ("int32", "int64")
    if is_count and values.op == "Cast" and (mask := values.inputs[0]).dtype == bool:
        # tf.ragged.boolean_mask finds the new lengths so.
        return Lengths(rows, true_count(mask)) if rank(mask) == rank(node.inputs[1]) == 1 else rows
    return rows
