"""Rows through row splits, and the arithmetic that ragged tensors do on them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from engine.analysis.rows import RowAnalysis, laid_out, unit
from engine.analysis.states import SHARED, SIZES, Lengths, Splits, State, expect, extent
from engine.ir import dims
from engine.ir.decline import only, require
from engine.ir.dims import Dim
from engine.ir.facts import integer, integers, one_size, rank
from engine.ir.graph import Node, Tensor
from engine.ops.rules.views import slice_index


@dataclass(frozen=True)
class Offsets:
    """One place in an axis of extent `target` for each of `groups`, relative to its row's start."""

    groups: Dim
    target: Dim
    side: str = ""  # "starts" or "ends" if it is just that of some row splits
    not_before_row: bool = True
    not_after_row: bool = True


def running_total_rows(node: Node, states: list[State], _: RowAnalysis) -> State:
    lengths = expect(states[0], Lengths)
    require(rank(node.inputs[0]) == 1 and states[1] is SHARED and not node.attrs["reverse"])
    side = "starts" if node.attrs["exclusive"] else "ends"
    return Offsets(extent(node.inputs[0], lengths.rows), lengths.total, side)


def splits_from_ends_rows(node: Node, states: list[State], _: RowAnalysis) -> State:
    require(len(states) == 3)
    ends = states[1]
    require(expect(ends, Offsets).side == "ends" and integers(node.inputs[0]) == [0])
    return Splits(ends.groups, ends.target)


def uniform_splits_rows(node: Node, states: list[State], analysis: RowAnalysis) -> State:
    """`range(n + 1)`, which gives each of n values a group of its own."""
    require(states == [SHARED, SIZES, SHARED])
    start, limit, step = map(one_size, node.inputs)
    groups = dims.subtract(limit, 1)
    require((start, step) == (0, 1) and unit(groups, analysis))
    return Splits(groups, groups)


def stretched_splits_rows(node: Node, states: list[State], analysis: RowAnalysis) -> State:
    position = int(isinstance(states[1], Splits))
    splits, factor = expect(states[position], Splits), one_size(node.inputs[1 - position])
    require(states[1 - position] is SHARED and not rank(node.inputs[1 - position]))
    require(factor != 0 and not dims.may_be_negative(factor))
    return Splits(splits.groups, dims.product([splits.target, factor]))


def starts_or_ends_rows(node: Node, states: list[State], _: RowAnalysis) -> State:
    splits, item = expect(states[0], Splits), only(slice_index(node))
    require(isinstance(item, slice) and item.step in (None, 1))
    side = {(0, -1): "starts", (0, splits.groups): "starts", (1, None): "ends"}.get(
        (item.start or 0, item.stop)
    )
    require(side)
    return Offsets(splits.groups, splits.target, side or "")


def same_axes(states: Sequence[State]) -> tuple[Offsets, Offsets]:
    first, second = (expect(state, Offsets) for state in states)
    require((first.groups, first.target) == (second.groups, second.target))
    return first, second


def distance_rows(_node: Node, states: list[State], analysis: RowAnalysis) -> State:
    first, second = same_axes(states)
    rows = laid_out(first.groups, analysis)
    return Lengths(rows, first.target) if (first.side, second.side) == ("ends", "starts") else rows


def shifted_rows(node: Node, states: list[State], _: RowAnalysis) -> State:
    offsets, step = expect(states[0], Offsets), integer(node.inputs[1])
    require(not rank(node.inputs[1]))
    step = -step if node.op == "Sub" else step
    after_start, before_end = offsets.not_before_row, offsets.not_after_row
    return Offsets(
        offsets.groups, offsets.target, "", after_start and step >= 0, before_end and step <= 0
    )


def clamped_rows(node: Node, states: list[State], _: RowAnalysis) -> State:
    pair = same_axes(states)
    low, high = (any, all) if node.op == "Maximum" else (all, any)
    return replace(
        pair[0],
        side="",
        not_before_row=low(offsets.not_before_row for offsets in pair),
        not_after_row=high(offsets.not_after_row for offsets in pair),
    )


def outermost_groups(nested: Sequence[State], values: Tensor, state: State) -> Dim:
    """The groups of the first of some splits, each of which must cut up the next."""
    size = extent(values, state)
    for splits in reversed(nested):
        require(expect(splits, Splits).target == size)
        size = splits.groups
    return size
