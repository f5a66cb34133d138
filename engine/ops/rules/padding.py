"""Rows that are padded to the batch's longest, and the ops after which that no longer shows."""

from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from engine.analysis.rows import RowAnalysis, laid_out
from engine.analysis.states import SHARED, SIZES, Coordinates, Rows, State, Whole, expect, extent
from engine.dtypes import Array
from engine.errors import EngineError
from engine.ir import dims
from engine.ir.decline import only, require
from engine.ir.dims import Dim, Measure, Shape
from engine.ir.facts import (
    axis_index,
    constant,
    integer,
    known,
    rank,
    replaced,
    shape,
    symbolic_value,
)
from engine.ir.graph import Node, Tensor
from engine.ops.binding import bind
from engine.ops.rules.views import reduced_axes, slice_index, squeezed_axes, takes_whole_axis


@dataclass(frozen=True, eq=False)
class Padded:
    """Along `axis`, a row has what it would have alone, and then padding to the batch's width."""

    rows: Rows
    axis: int
    fill: Array | None  # the padding, with size 1 for the rows and the width; None: not known
    parts: Shape = ()  # the widths of what was joined along `axis`, if padding lies inside it
    total: Dim | None = None  # of a mask: the extent that its true elements are known to make up


def _padded(tensor: Tensor, rows: Rows, axis: int, fill: Array | None, parts: Shape = ()) -> Padded:
    item = [1 if at in (rows.axis, axis) else size for at, size in enumerate(shape(tensor))]
    if fill is None or not all(isinstance(size, int) for size in item):
        return Padded(rows, axis, None, parts)
    return Padded(rows, axis, np.broadcast_to(fill, tuple(map(known, item))), parts)


def densified(tensor: Tensor, default: Array | None, analysis: RowAnalysis) -> State:
    """The state of a tensor that is filled row by row, with `default` where a row has nothing."""
    sizes = shape(tensor)
    rows = laid_out(sizes[0], analysis)
    widths = [axis for axis, size in enumerate(sizes) if axis and not analysis.is_shared(size)]
    if not widths:
        return rows
    (axis,) = widths
    require(dims.measure_of(sizes[axis]) is Measure.WIDTH)
    return _padded(tensor, rows, axis, default)


def _fill_after(node: Node, states: list[State]) -> Array | None:
    """What the op makes of padding."""
    pairs = zip(node.inputs, states, strict=True)
    given = [state.fill if isinstance(state, Padded) else t.value for t, state in pairs]
    if node.op in ("SelectRows", "Select") and given[0] is not None:
        for taken, dropped, chosen in ((1, 2, given[0].all()), (2, 1, not given[0].any())):
            if chosen and given[dropped] is None:
                given[dropped] = given[taken]
    if all(value is not None for value in given):
        with suppress(EngineError), np.errstate(all="ignore"):
            return bind(node)(*given)[0]
    return None


def step_by_step_rows(node: Node, states: list[State], analysis: RowAnalysis) -> State:
    """Padding stays padding if the op keeps the steps of the padded axis apart, as it must rows."""
    pairs = list(zip(node.inputs, states, strict=True))
    (_, parts) = only({(shape(t)[s.axis], s.parts) for t, s in pairs if isinstance(s, Padded)})
    rows = analysis.prove(node, [s.rows if isinstance(s, Padded) else s for s in states])
    as_steps = [
        Rows(s.axis) if isinstance(s, Padded) else SHARED if isinstance(s, Rows) else s
        for s in states
    ]
    steps = expect(analysis.prove(node, as_steps), Rows)
    fill = _fill_after(node, states)
    if rows is Whole.ALL:
        require(fill is not None and fill.all())
        return rows
    return _padded(node.outputs[0], expect(rows, Rows), steps.axis, fill, parts)


def axis_of_one_rows(node: Node, states: list[State], _: RowAnalysis) -> State:
    padded, axes = expect(states[0], Padded), list[int | None](range(rank(node.inputs[0])))
    if node.op == "ExpandDims":
        axes.insert(axis_index(integer(node.inputs[1]), len(axes) + 1), None)
    else:
        axes = [axis for axis in axes if axis not in squeezed_axes(node)]
    require(padded.rows.axis in axes and padded.axis in axes)
    rows = replace(padded.rows, axis=axes.index(padded.rows.axis))
    return Padded(rows, axes.index(padded.axis), _fill_after(node, states), padded.parts)


def _is_neutral(op: str, fill: Array) -> bool:
    if op in ("Max", "Min"):
        if fill.dtype.kind in "iu":
            limits = np.iinfo(fill.dtype)
            return bool((fill == (limits.min if op == "Max" else limits.max)).all())
        return bool((fill == (-np.inf if op == "Max" else np.inf)).all())
    neutral = {"All": True, "Any": False, "EuclideanNorm": 0, "Prod": 1, "Sum": 0}
    return op in neutral and bool((fill == neutral[op]).all())


def reduced_away_rows(node: Node, states: list[State], analysis: RowAnalysis) -> State:
    padded = expect(states[0], Padded)
    require(padded.axis in reduced_axes(node))
    require(padded.fill is not None and _is_neutral(node.attrs.get("kind", ""), padded.fill))
    return analysis.prove(node, [padded.rows, *states[1:]])


def _same_fill(padded: Padded, fill: Array | None) -> bool:
    return padded.fill is not None and bool((padded.fill == fill).all())


def joined_along_padding_rows(node: Node, states: list[State], analysis: RowAnalysis) -> State:
    require(found := [state for state in states if isinstance(state, Padded)])
    first, *others = found
    axis = axis_index(integer(node.inputs[-1]), rank(node.outputs[0]))
    require(first.fill is not None)
    for padded in (first, *others):
        require(padded.axis == axis and not padded.parts and _same_fill(padded, first.fill))
    rows = analysis.prove(node, [s.rows if isinstance(s, Padded) else s for s in states])
    return Padded(rows, axis, first.fill, tuple(shape(t)[axis] for t in node.inputs[:-1]))


def _with_width(node: Node, padded: Padded, analysis: RowAnalysis) -> State:
    require(not padded.parts)
    if analysis.is_shared(shape(node.outputs[0])[padded.axis]):
        return padded.rows
    return Padded(padded.rows, padded.axis, padded.fill)


def truncated_rows(node: Node, states: list[State], analysis: RowAnalysis) -> State:
    padded, index = expect(states[0], Padded), slice_index(node)
    require(set(states[1:]) == {SHARED})
    if None in index:
        kept = [item for item in index if item is not None]
        require(all(map(takes_whole_axis, kept, shape(node.inputs[0]))))
        axes = [axis for axis, item in enumerate(index) if item is not None]
        fill = None if padded.fill is None else padded.fill[index]
        rows = replace(padded.rows, axis=axes[padded.rows.axis])
        return Padded(rows, axes[padded.axis], fill, padded.parts)
    others = replaced(index, padded.axis), replaced(shape(node.inputs[0]), padded.axis)
    require(all(map(takes_whole_axis, *others)))
    cut = expect(index[padded.axis], slice)
    require(cut.start in (None, 0) and cut.step in (None, 1))
    require(cut.stop is None or not dims.may_be_negative(cut.stop))
    return _with_width(node, padded, analysis)


def padded_further_rows(node: Node, states: list[State], analysis: RowAnalysis) -> State:
    padded, pads = expect(states[0], Padded), symbolic_value(node.inputs[1]).tolist()
    before, after = pads.pop(padded.axis)
    require(states[1] in (SHARED, SIZES) and before == 0 and all(p == [0, 0] for p in pads))
    require(_same_fill(padded, constant(node.inputs[2])))
    require(analysis.is_shared(after) or analysis.is_shared(shape(node.outputs[0])[padded.axis]))
    return _with_width(node, padded, analysis)


def padded_where_rows(node: Node, states: list[State], analysis: RowAnalysis) -> State:
    (mask,), padded = node.inputs, expect(states[0], Padded)
    require(not padded.parts and _same_fill(padded, np.array(0)))
    entries = laid_out(shape(node.outputs[0])[0], analysis)
    return Coordinates(entries, extent(mask, padded.rows), bounds=shape(mask))


def padded_gather_nd_rows(node: Node, states: list[State], analysis: RowAnalysis) -> State:
    padded, indices = expect(states[0], Padded), expect(states[1], Coordinates)
    require(not padded.parts and indices.bounds == shape(node.inputs[0]))
    return analysis.prove(node, [padded.rows, indices])
