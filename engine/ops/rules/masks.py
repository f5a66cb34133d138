"""Rows through tf.sequence_mask, tf.boolean_mask of padded tensors, and so tf.repeat."""

from dataclasses import dataclass, replace

import numpy as np

from engine.analysis.rows import RowAnalysis, laid_out
from engine.analysis.states import (
    SHARED,
    SIZES,
    Lengths,
    Pointers,
    Rows,
    State,
    Whole,
    expect,
    extent,
)
from engine.ir import dims
from engine.ir.decline import require
from engine.ir.dims import Shape
from engine.ir.facts import integers, rank, shape, sizes
from engine.ir.graph import Node, Tensor
from engine.ops.rules.padding import Padded
from engine.ops.rules.views import RESHAPES, is_reduction, uncast


@dataclass(frozen=True)
class Steps:
    """0, 1, 2... up to the largest of `lengths`."""

    lengths: Tensor


@dataclass(frozen=True)
class Repeated:
    """Each row's item, as many times along axis 1 as the batch is wide."""

    item: Rows | Pointers


@dataclass(frozen=True)
class Flattened:
    """A Padded or Repeated tensor whose first two axes, of sizes `merged`, were made one."""

    before: Padded | Repeated
    merged: Shape


@dataclass(frozen=True)
class Picks:
    """The positions of the true elements in a flattened mask."""

    entries: Rows
    mask: Flattened


def longest_rows(_node: Node, states: list[State], _: RowAnalysis) -> State:
    require(set(states) == {SHARED, Whole.LARGEST})
    return Whole.LARGEST


def sizes_with_longest_rows(node: Node, states: list[State], _: RowAnalysis) -> State:
    require(
        set(states) <= {SHARED, SIZES, Whole.LARGEST} and node.outputs[0].symbolic_value is not None
    )
    return SIZES


def steps_rows(node: Node, states: list[State], _: RowAnalysis) -> State:
    start, limit, step = node.inputs
    require(states[1] is Whole.LARGEST and (integers(start), integers(step)) == ([0], [1]))
    require(limit.node.op == "Maximum" and integers(limit.node.inputs[0]) == [0])
    largest = limit.node.inputs[1].node
    require(is_reduction(largest, "Max"))
    return Steps(uncast(largest.inputs[0]))


def sequence_mask_rows(node: Node, states: list[State], _: RowAnalysis) -> State:
    column, total = uncast(node.inputs[1]), getattr(states[1], "total", None)
    rows = expect(states[1].rows if isinstance(states[1], Lengths) else states[1], Rows)
    require(column.node.op in RESHAPES)
    require(uncast(column.node.inputs[0]) is expect(states[0], Steps).lengths)
    require(shape(column)[1:] == (1,))
    return Padded(rows, 1, np.zeros((1, 1), bool), total=total)


def repeated_rows(node: Node, states: list[State], analysis: RowAnalysis) -> State:
    require(rank(node.inputs[0]) > 1)
    (item, multiples), (first, width, *rest) = states, sizes(node.inputs[1])
    extent(node.inputs[0], item.rows if isinstance(item, Pointers) else item)
    require(multiples is SIZES and {first, shape(node.inputs[0])[1], *rest} == {1})
    require(not analysis.is_shared(width))
    return Repeated(item)


def flattened_rows(node: Node, states: list[State], _: RowAnalysis) -> State:
    before, source = states[0], shape(node.inputs[0])
    require(isinstance(before, Padded | Repeated) and states[1] in (SHARED, SIZES))
    require(isinstance(before, Repeated) or (before.axis == 1 and not before.parts))
    require(shape(node.outputs[0]) == (dims.product(source[:2]), *source[2:]))
    return Flattened(before, source[:2])


def picks_rows(node: Node, states: list[State], analysis: RowAnalysis) -> State:
    flat = expect(states[0], Flattened)
    mask = expect(flat.before, Padded)
    require(rank(node.inputs[0]) == 1 and mask.fill is not None and not mask.fill.any())
    require((mask.rows.axis, mask.rows.outer) == (0, 1))
    return Picks(laid_out(mask.total or shape(node.outputs[0])[0], analysis), flat)


def as_vector_rows(node: Node, states: list[State], _: RowAnalysis) -> State:
    require(shape(node.outputs[0]) == shape(node.inputs[0])[:1] and set(states[1:]) <= {SHARED})
    return expect(states[0], Picks)


def masked_rows(node: Node, states: list[State], _: RowAnalysis) -> State:
    data, chosen = expect(states[0], Flattened), expect(states[1], Picks)
    require(data.merged == chosen.mask.merged and integers(node.inputs[2]) == [0])
    require(rank(node.inputs[1]) == 1 and not node.attrs["batch_dims"])
    item = data.before.item if isinstance(data.before, Repeated) else data.before.rows
    rows = item.rows if isinstance(item, Pointers) else item
    require(rows == expect(chosen.mask.before, Padded).rows)
    return replace(item, rows=chosen.entries) if isinstance(item, Pointers) else chosen.entries
