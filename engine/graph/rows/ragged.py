"""Rows through row splits, and the ops on ragged tensors."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from engine.graph import dims, families
from engine.graph.dims import Dim
from engine.graph.ir import Node, Tensor
from engine.graph.rows.flow import SHARED, SIZES, Flow, Rows, State, rows_of
from engine.graph.rows.kinds import (
    Coordinates,
    Lengths,
    Pointers,
    Splits,
    expect,
    extent,
    laid_out,
    rule,
    unit,
)
from engine.graph.rows.padding import densified
from engine.graph.rows.segments import is_unweighted
from engine.graph.shapes.arrays import slice_index
from engine.graph.shapes.ragged import row_count
from engine.graph.shapes.registry import integer, integers, rank, require, shape, sizes
from engine.graph.shapes.strings import UNICODE_DECODERS


@dataclass(frozen=True)
class Offsets:
    """One place in an axis of extent `target` for each of `groups`, relative to its row's start."""

    groups: Dim
    target: Dim
    side: str = ""  # "starts" or "ends" if it is just that of some row splits
    not_before_row: bool = True
    not_after_row: bool = True


@rule("Cumsum")
def running_total(node: Node, states: list[State], _flow: Flow) -> State:
    lengths = expect(states[0], Lengths)
    require(rank(node.inputs[0]) == 1 and states[1] is SHARED and not node.attrs["reverse"])
    side = "starts" if node.attrs["exclusive"] else "ends"
    return Offsets(extent(node.inputs[0], lengths.rows), lengths.total, side)


@rule("ConcatV2")
def splits_from_ends(node: Node, states: list[State], _flow: Flow) -> State:
    _, ends, _ = states
    require(expect(ends, Offsets).side == "ends" and integers(node.inputs[0]) == [0])
    return Splits(ends.groups, ends.target)


@rule("Range")
def uniform_splits(node: Node, states: list[State], flow: Flow) -> State:
    """`range(n + 1)`, which gives each of n values a group of its own."""
    require(states == [SHARED, SIZES, SHARED])
    (start,), (limit,), (step,) = map(sizes, node.inputs)
    groups = dims.subtract(limit, 1)
    require((start, step) == (0, 1) and unit(groups, flow))
    return Splits(groups, groups)


@rule("Mul")
def stretched_splits(node: Node, states: list[State], _flow: Flow) -> State:
    splits, factor = expect(states[0], Splits), integer(node.inputs[1])
    require(factor > 0 and not rank(node.inputs[1]))
    return Splits(splits.groups, dims.product([splits.target, factor]))


@rule("StridedSlice")
def starts_or_ends(node: Node, states: list[State], _flow: Flow) -> State:
    splits, (item,) = expect(states[0], Splits), slice_index(node)
    require(isinstance(item, slice) and item.step in (None, 1))
    side = {(0, -1): "starts", (1, None): "ends"}.get((item.start or 0, item.stop))
    require(side)
    return Offsets(splits.groups, splits.target, side or "")


def _same_axes(states: Sequence[State]) -> tuple[Offsets, Offsets]:
    first, second = (expect(state, Offsets) for state in states)
    require((first.groups, first.target) == (second.groups, second.target))
    return first, second


@rule("Sub")
def distance(_node: Node, states: list[State], flow: Flow) -> State:
    first, second = _same_axes(states)
    rows = laid_out(first.groups, flow)
    return Lengths(rows, first.target) if (first.side, second.side) == ("ends", "starts") else rows


@rule(*families.ADDS, "Sub")
def shifted(node: Node, states: list[State], _flow: Flow) -> State:
    offsets, step = expect(states[0], Offsets), integer(node.inputs[1])
    require(not rank(node.inputs[1]))
    step = -step if node.op == "Sub" else step
    after_start, before_end = offsets.not_before_row, offsets.not_after_row
    return Offsets(
        offsets.groups, offsets.target, "", after_start and step >= 0, before_end and step <= 0
    )


@rule("Maximum", "Minimum")
def clamped(node: Node, states: list[State], _flow: Flow) -> State:
    pair = _same_axes(states)
    low, high = (any, all) if node.op == "Maximum" else (all, any)
    return replace(
        pair[0],
        side="",
        not_before_row=low(offsets.not_before_row for offsets in pair),
        not_after_row=high(offsets.not_after_row for offsets in pair),
    )


@rule("RaggedRange")
def ranges(node: Node, states: list[State], flow: Flow) -> State:
    (count,) = shape(node.outputs[1])
    entries = laid_out(count, flow)
    if isinstance(states[0], Offsets):
        starts, limits = _same_axes(states[:2])
        require(starts.not_before_row and limits.not_after_row and integer(node.inputs[2]) > 0)
        return [Splits(starts.groups, count), Pointers(entries, starts.target)]
    pairs = zip(node.inputs, states, strict=True)
    (groups,) = {extent(t, state) for t, state in pairs if state is not SHARED or rank(t)}
    return [Splits(groups, count), entries]


def _outermost(nested: Sequence[State], values: Tensor, state: State) -> Dim:
    """The groups of the first of some splits, each of which must cut up the next."""
    size = extent(values, state)
    for splits in reversed(nested):
        require(expect(splits, Splits).target == size)
        size = splits.groups
    return size


@rule("RaggedTensorToTensor")
def to_dense(node: Node, states: list[State], flow: Flow) -> State:
    (asked, values, default, *partitions), kinds = node.inputs, node.attrs["row_partition_types"]
    require(states[0] in (SHARED, SIZES) and states[2] is SHARED)
    nested = []
    for tensor, state, kind in zip(partitions, states[3:], kinds, strict=True):
        if kind == "ROW_SPLITS":
            nested.append(state)
        elif kind == "VALUE_ROWIDS":
            require(not expect(state, Pointers).pooled)
            nested.append(Splits(state.target, extent(tensor, state.rows)))
        else:
            require(state is SIZES and sizes(tensor) == shape(node.outputs[0])[:1])
    require(_outermost(nested, values, states[1]) == shape(node.outputs[0])[0])
    require(not rank(asked) or flow.is_shared(*sizes(asked)[1:]))
    return densified(node.outputs[0], default.value, flow)


@rule("RaggedTensorToSparse")
def to_sparse(node: Node, states: list[State], flow: Flow) -> State:
    groups = _outermost(states[:-1], node.inputs[-1], states[-1])
    item = dims.product(shape(node.inputs[-1])[1:])
    entries = laid_out(dims.product([extent(node.inputs[-1], states[-1]), item]), flow)
    return [Coordinates(entries, groups, bounds=sizes(node.outputs[2])), entries, SIZES]


@rule("RaggedGather")
def gather(node: Node, states: list[State], flow: Flow) -> State:
    *nested, values, indices = states
    if isinstance(indices, Pointers):
        require(_outermost(nested, node.inputs[-2], values) == indices.target)
        indices = indices.rows
    else:
        require({*nested, values} == {SHARED})
    require(extent(node.inputs[-1], indices) == shape(node.inputs[-1])[0])
    counts = [*map(row_count, node.outputs[:-1]), shape(node.outputs[-1])[0]]
    return [*map(Splits, counts, counts[1:]), laid_out(counts[-1], flow)]


@rule("RaggedBincount")
def bincount(node: Node, states: list[State], flow: Flow) -> State:
    splits, values, size, weights = states
    require(rank(node.inputs[1]) == 1 and size is SHARED)
    require(is_unweighted(node.inputs[3]) or weights == values)
    return laid_out(_outermost([splits], node.inputs[1], values), flow)


@rule("RaggedFillEmptyRows")
def fill_empty_rows(node: Node, states: list[State], flow: Flow) -> State:
    (groups,), (count,) = sizes(node.inputs[2]), shape(node.outputs[0])
    given, entries = expect(states[1], Rows), laid_out(count, flow)
    require(states == [Pointers(given, groups), given, SIZES, SHARED])
    return [Pointers(entries, groups), entries, laid_out(groups, flow), Pointers(given, count)]


@rule("StringNGrams")
def ngrams(node: Node, states: list[State], flow: Flow) -> State:
    # An empty row has n-grams of padding, but only if some other row is not empty.
    require(not node.attrs["pad_width"])
    (count,) = shape(node.outputs[0])
    return [laid_out(count, flow), Splits(_outermost(states[1:], node.inputs[0], states[0]), count)]


@rule(*UNICODE_DECODERS)
def unicode_decode(node: Node, states: list[State], flow: Flow) -> State:
    (texts,), (count,) = node.inputs, shape(node.outputs[1])
    groups = dims.product([extent(texts, rows_of(states)), *shape(texts)[1:]])
    return [Splits(groups, count), *[laid_out(count, flow)] * 2]


@rule("UnicodeEncode")
def unicode_encode(node: Node, states: list[State], flow: Flow) -> State:
    return laid_out(_outermost(states[1:], node.inputs[0], states[0]), flow)
