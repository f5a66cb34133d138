"""Rows through tf.sequence_mask, tf.boolean_mask of padded tensors, and so tf.repeat."""

from dataclasses import dataclass, replace

import numpy as np

from engine.graph import dims, families
from engine.graph.dims import Shape
from engine.graph.ir import Node, Tensor
from engine.graph.rows.flow import SHARED, SIZES, Flow, Rows, State, Whole
from engine.graph.rows.kinds import Lengths, Pointers, expect, extent, laid_out, rule
from engine.graph.rows.padding import Padded
from engine.graph.shapes.registry import integers, rank, require, shape, sizes, uncast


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


@rule("Maximum")
def longest(_node: Node, states: list[State], _flow: Flow) -> State:
    require(set(states) == {SHARED, Whole.LARGEST})
    return Whole.LARGEST


@rule("Pack")
def sizes_with_longest(node: Node, states: list[State], _flow: Flow) -> State:
    require(set(states) <= {SHARED, SIZES, Whole.LARGEST} and node.outputs[0].content is not None)
    return SIZES


@rule("Range")
def steps(node: Node, states: list[State], _flow: Flow) -> State:
    start, limit, step = node.inputs
    require(states[1] is Whole.LARGEST and (integers(start), integers(step)) == ([0], [1]))
    require(limit.node.op == "Maximum" and integers(limit.node.inputs[0]) == [0])
    largest = limit.node.inputs[1].node
    require(largest.op == "Max")
    return Steps(uncast(largest.inputs[0]))


@rule("Less")
def sequence_mask(node: Node, states: list[State], _flow: Flow) -> State:
    column, total = uncast(node.inputs[1]), getattr(states[1], "total", None)
    rows = expect(states[1].rows if isinstance(states[1], Lengths) else states[1], Rows)
    require(column.node.op in families.RESHAPES)
    require(uncast(column.node.inputs[0]) is expect(states[0], Steps).lengths)
    require(shape(column)[1:] == (1,))
    return Padded(rows, 1, np.zeros((1, 1), bool), total=total)


@rule("Tile")
def repeated(node: Node, states: list[State], flow: Flow) -> State:
    (item, multiples), (first, width, *rest) = states, sizes(node.inputs[1])
    extent(node.inputs[0], item.rows if isinstance(item, Pointers) else item)
    require(multiples is SIZES and {first, shape(node.inputs[0])[1], *rest} == {1})
    require(not flow.is_shared(width))
    return Repeated(item)


@rule("Reshape")
def flattened(node: Node, states: list[State], _flow: Flow) -> State:
    before, source = states[0], shape(node.inputs[0])
    require(isinstance(before, Padded | Repeated) and states[1] in (SHARED, SIZES))
    require(isinstance(before, Repeated) or (before.axis == 1 and not before.parts))
    require(shape(node.outputs[0]) == (dims.product(source[:2]), *source[2:]))
    return Flattened(before, source[:2])


@rule("Where")
def picks(node: Node, states: list[State], flow: Flow) -> State:
    flat = expect(states[0], Flattened)
    mask = expect(flat.before, Padded)
    require(rank(node.inputs[0]) == 1 and mask.fill is not None and not mask.fill.any())
    require((mask.rows.axis, mask.rows.outer) == (0, 1))
    return Picks(laid_out(mask.total or shape(node.outputs[0])[0], flow), flat)


@rule("Squeeze", "Reshape")
def as_vector(node: Node, states: list[State], _flow: Flow) -> State:
    require(shape(node.outputs[0]) == shape(node.inputs[0])[:1] and set(states[1:]) <= {SHARED})
    return expect(states[0], Picks)


@rule("GatherV2")
def masked(node: Node, states: list[State], _flow: Flow) -> State:
    data, chosen = expect(states[0], Flattened), expect(states[1], Picks)
    require(data.merged == chosen.mask.merged and integers(node.inputs[2]) == [0])
    require(rank(node.inputs[1]) == 1 and not node.attrs["batch_dims"])
    item = data.before.item if isinstance(data.before, Repeated) else data.before.rows
    rows = item.rows if isinstance(item, Pointers) else item
    require(rows == expect(chosen.mask.before, Padded).rows)
    return replace(item, rows=chosen.entries) if isinstance(item, Pointers) else chosen.entries
