"""Rows that are padded to the batch's longest, and the ops after which that no longer shows."""

from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from engine.dtypes import Array
from engine.errors import EngineError
from engine.graph import dims, families
from engine.graph.dims import Dim, Measure, Shape
from engine.graph.ir import Node, Tensor
from engine.graph.rows.flow import SHARED, SIZES, Flow, Rows, State, Whole
from engine.graph.rows.kinds import Coordinates, expect, extent, follow, laid_out, rule
from engine.graph.shapes.arrays import slice_index, squeezed_axes, takes_whole_axis
from engine.graph.shapes.math import MAPS, reduced_axes
from engine.graph.shapes.registry import (
    axis_index,
    constant,
    content,
    integer,
    known,
    rank,
    replaced,
    require,
    shape,
)
from engine.graph.shapes.strings import LOOKUPS
from engine.ops.registry import bind


@dataclass(frozen=True, eq=False)
class Padded:
    """Along `axis`, a row has what it would have alone, and then padding to the batch's width."""

    rows: Rows
    axis: int
    fill: Array | None  # the padding, with size 1 for the rows and the width; None: not known
    parts: Shape = ()  # the widths of what was joined along `axis`, if padding lies inside it
    total: Dim | None = None  # of a mask: the extent that its true elements are known to make up


def densified(tensor: Tensor, default: Array | None, flow: Flow) -> State:
    """The state of a tensor that is filled row by row, with `default` where a row has nothing."""
    sizes = shape(tensor)
    rows = laid_out(sizes[0], flow)
    widths = [axis for axis, size in enumerate(sizes) if axis and not flow.is_shared(size)]
    if not widths:
        return rows
    (axis,) = widths
    require(dims.measure_of(sizes[axis]) is Measure.WIDTH)
    return _padded(tensor, rows, axis, default)


def _padded(tensor: Tensor, rows: Rows, axis: int, fill: Array | None, parts: Shape = ()) -> Padded:
    item = [1 if at in (rows.axis, axis) else size for at, size in enumerate(shape(tensor))]
    if fill is None or not all(isinstance(size, int) for size in item):
        return Padded(rows, axis, None, parts)
    return Padded(rows, axis, np.broadcast_to(fill, tuple(map(known, item))), parts)


def _fill_after(node: Node, states: list[State]) -> Array | None:
    """What the op makes of padding."""
    pairs = zip(node.inputs, states, strict=True)
    given = [state.fill if isinstance(state, Padded) else t.value for t, state in pairs]
    if node.op in ("Select", "SelectV2") and given[0] is not None:
        for taken, dropped, chosen in ((1, 2, given[0].all()), (2, 1, not given[0].any())):
            if chosen and given[dropped] is None:
                given[dropped] = given[taken]
    if all(value is not None for value in given):
        with suppress(EngineError), np.errstate(all="ignore"):
            return bind(node.op, node.name, node.attrs, node.dtypes, None)(*given)[0]
    return None


@rule(*families.UNARY, *families.BROADCASTING, *families.LAST_AXIS, *families.REDUCTIONS)
@rule(*families.BATCH_MATMULS, *LOOKUPS, *MAPS)
@rule("BiasAdd", "ConcatV2", "Einsum", "Gather", "GatherV2", "OneHot", "Select", "Transpose")
def step_by_step(node: Node, states: list[State], flow: Flow) -> State:
    """Padding stays padding if the op keeps the steps of the padded axis apart, as it must rows."""
    pairs = list(zip(node.inputs, states, strict=True))
    ((_, parts),) = {(shape(t)[s.axis], s.parts) for t, s in pairs if isinstance(s, Padded)}
    rows = follow(node, [s.rows if isinstance(s, Padded) else s for s in states], flow)
    as_steps = [
        Rows(s.axis) if isinstance(s, Padded) else SHARED if isinstance(s, Rows) else s
        for s in states
    ]
    steps = expect(follow(node, as_steps, flow), Rows)
    fill = _fill_after(node, states)
    if rows is Whole.ALL:
        require(fill is not None and fill.all())
        return rows
    return _padded(node.outputs[0], expect(rows, Rows), steps.axis, fill, parts)


@rule("ExpandDims", "Squeeze")
def axis_of_one(node: Node, states: list[State], _flow: Flow) -> State:
    padded, axes = expect(states[0], Padded), list[int | None](range(rank(node.inputs[0])))
    if node.op == "ExpandDims":
        axes.insert(axis_index(integer(node.inputs[1]), len(axes) + 1), None)
    else:
        axes = [axis for axis in axes if axis not in squeezed_axes(node)]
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


@rule(*families.REDUCTIONS)
def reduced_away(node: Node, states: list[State], flow: Flow) -> State:
    padded = expect(states[0], Padded)
    require(padded.axis in reduced_axes(node))
    require(padded.fill is not None and _is_neutral(node.op, padded.fill))
    return follow(node, [padded.rows, *states[1:]], flow)


@rule("ConcatV2")
def joined_along_padding(node: Node, states: list[State], flow: Flow) -> State:
    first, *others = (state for state in states if isinstance(state, Padded))
    axis = axis_index(integer(node.inputs[-1]), rank(node.outputs[0]))
    require(first.fill is not None)
    for padded in (first, *others):
        require(padded.axis == axis and not padded.parts and _same_fill(padded, first.fill))
    rows = follow(node, [s.rows if isinstance(s, Padded) else s for s in states], flow)
    return Padded(rows, axis, first.fill, tuple(shape(t)[axis] for t in node.inputs[:-1]))


def _same_fill(padded: Padded, fill: Array | None) -> bool:
    return padded.fill is not None and bool((padded.fill == fill).all())


def _with_width(node: Node, padded: Padded, flow: Flow) -> State:
    require(not padded.parts)
    if flow.is_shared(shape(node.outputs[0])[padded.axis]):
        return padded.rows
    return Padded(padded.rows, padded.axis, padded.fill)


@rule("StridedSlice")
def truncated(node: Node, states: list[State], flow: Flow) -> State:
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
    return _with_width(node, padded, flow)


@rule("Pad", "PadV2")
def padded_further(node: Node, states: list[State], flow: Flow) -> State:
    padded, pads = expect(states[0], Padded), content(node.inputs[1]).tolist()
    before, after = pads.pop(padded.axis)
    require(states[1] in (SHARED, SIZES) and before == 0 and all(p == [0, 0] for p in pads))
    blank = np.array(b"" if node.dtypes[0].kind == "O" else 0, node.dtypes[0])
    require(_same_fill(padded, constant(node.inputs[2]) if node.inputs[2:] else blank))
    require(flow.is_shared(after) or flow.is_shared(shape(node.outputs[0])[padded.axis]))
    return _with_width(node, padded, flow)


@rule("Where")
def where(node: Node, states: list[State], flow: Flow) -> State:
    (mask,), padded = node.inputs, expect(states[0], Padded)
    require(not padded.parts and _same_fill(padded, np.array(0)))
    entries = laid_out(shape(node.outputs[0])[0], flow)
    return Coordinates(entries, extent(mask, padded.rows), bounds=shape(mask))


@rule("GatherNd")
def gather_nd(node: Node, states: list[State], flow: Flow) -> State:
    padded, indices = expect(states[0], Padded), expect(states[1], Coordinates)
    require(not padded.parts and indices.bounds == shape(node.inputs[0]))
    return follow(node, [padded.rows, indices], flow)
