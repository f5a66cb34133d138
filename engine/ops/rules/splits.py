"""Rows through what RaggedTensor does with whole row splits: it checks, merges and joins them."""

from dataclasses import dataclass

from engine.analysis.rows import RowAnalysis, laid_out, unit
from engine.analysis.states import (
    SHARED,
    SIZES,
    Pointers,
    Splits,
    State,
    Whole,
    expect,
    extent,
    quotient,
)
from engine.ir import dims
from engine.ir.decline import Decline, only, require
from engine.ir.dims import Dim, Shape
from engine.ir.facts import axis_index, integer, integers, one_size, rank, shape
from engine.ir.graph import Node, Tensor
from engine.ops.rules.offsets import Offsets
from engine.ops.rules.views import permutation, slice_index


@dataclass(frozen=True)
class Total:
    """A scalar that equals `size`, as the last of some row splits does."""

    size: Dim


@dataclass(frozen=True)
class MovedEnds:
    """The ends of some row splits, plus the size `shift`."""

    splits: Splits
    shift: Dim


@dataclass(frozen=True)
class StackedSplits:
    """The row splits of several ragged tensors that were put one below the other."""

    groups: Shape
    targets: Shape


@dataclass(frozen=True)
class Stacked:
    """The values of those."""

    extents: Shape


def part_of_splits_rows(node: Node, states: list[State], analysis: RowAnalysis) -> State:
    """The first, the last, or every n-th."""
    splits, item = expect(states[0], Splits), only(slice_index(node))
    require(set(states[1:]) == {SHARED})
    if item in (0, -1):
        return Total(splits.target) if item else SHARED
    every = expect(item, slice)
    require(every.start in (None, 0) and every.stop is None and every.step > 0)
    groups = quotient(splits.groups, every.step)
    unit(groups, analysis)
    return Splits(groups, splits.target)


def merged_splits_rows(node: Node, states: list[State], _: RowAnalysis) -> State:
    inner, outer = expect(states[0], Splits), expect(states[1], Splits)
    require(outer.target == inner.groups and integer(node.inputs[2]) == 0)
    require(not node.attrs["batch_dims"])
    return Splits(outer.groups, inner.target)


def _total(tensor: Tensor, state: State, analysis: RowAnalysis) -> Dim:
    if isinstance(state, Total):
        return state.size
    require(state is SIZES and not rank(tensor))
    return analysis.count_of(one_size(tensor))


def equal_totals_rows(node: Node, states: list[State], analysis: RowAnalysis) -> State:
    only({_total(*pair, analysis) for pair in zip(node.inputs, states, strict=True)})
    return SHARED


def equal_splits_rows(node: Node, states: list[State], analysis: RowAnalysis) -> State:
    """Ops on two ragged tensors check this, and then take their values to line up."""
    first, second = (expect(state, Splits) for state in states)
    require(first.groups == second.groups)
    analysis.equates[node.outputs[0]] = first.target, second.target
    return Whole.ALL


def positive_splits_rows(node: Node, states: list[State], _: RowAnalysis) -> State:
    require(isinstance(states[1], Splits) and integers(node.inputs[0]) == [0])
    return Whole.ALL


def positions_rows(node: Node, states: list[State], analysis: RowAnalysis) -> State:
    start, _, step = node.inputs
    size = expect(states[1], Total).size
    require((integers(start), integers(step)) == ([0], [1]))
    return Pointers(laid_out(size, analysis), size)


def added_total_rows(node: Node, states: list[State], analysis: RowAnalysis) -> State:
    shift = _total(node.inputs[1], states[1], analysis)
    if not isinstance(ends := states[0], Offsets):
        return Total(dims.add(_total(node.inputs[0], ends, analysis), shift))
    require(ends.side == "ends")
    return MovedEnds(Splits(ends.groups, ends.target), shift)


def stacked_rows(node: Node, states: list[State], _: RowAnalysis) -> State:
    require(axis_index(integer(node.inputs[-1]), rank(node.outputs[0])) == 0)
    if not isinstance(first := states[0], Splits):
        return Stacked(tuple(map(extent, node.inputs, states[:-1])))
    groups, targets = [first.groups], [first.target]
    for state in states[1:-1]:
        require(expect(state, MovedEnds).shift == dims.total(targets))
        groups.append(state.splits.groups)
        targets.append(state.splits.target)
    return StackedSplits(tuple(groups), tuple(targets))


def interleaves(order: Tensor, count: int, groups: Dim) -> bool:
    """Whether it takes the first group of each of `count` stacked tensors, then the second..."""
    try:
        for op in ("Reshape", "Transpose", "Reshape", "Range"):
            node = order.node
            require(node.op == op)
            require(
                op != "Transpose" or (permutation(node), shape(order)) == ([1, 0], (groups, count))
            )
            order = node.inputs[0]
        return [integers(node.inputs[0]), integers(node.inputs[2])] == [[0], [1]]
    except Decline:
        return False


def joined_groups(node: Node, states: list[State]) -> None:
    """Requires the gather with which tf.concat and tf.stack join ragged tensors, row by row."""
    *nested, values, _ = states
    extents = expect(values, Stacked).extents
    for splits in reversed(nested):
        require(expect(splits, StackedSplits).targets == extents)
        extents = splits.groups
    require(rank(node.inputs[-1]) == 1)
    require(interleaves(node.inputs[-1], len(extents), only(set(extents))))
