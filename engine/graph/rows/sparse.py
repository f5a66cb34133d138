"""Rows through sparse tensors, whose first index is the row and whose dense shape is SIZES."""

from collections.abc import Sequence
from dataclasses import replace

from engine.graph import dims
from engine.graph.dims import Measure, Shape
from engine.graph.ir import Node, Tensor
from engine.graph.rows.flow import SHARED, SIZES, Flow, State, Whole
from engine.graph.rows.kinds import (
    Coordinates,
    Pointers,
    Splits,
    expect,
    extent,
    laid_out,
    quotient,
    rule,
    unit,
)
from engine.graph.rows.padding import densified
from engine.graph.rows.segments import is_unweighted
from engine.graph.shapes.registry import axis_index, positions, rank, require, shape, sizes
from engine.graph.shapes.sparse import CROSSES, SPARSE_REDUCTIONS, reduced_sparse_axes
from engine.graph.shapes.strings import SPLITS


def sparse_states(made: Sequence[Tensor], flow: Flow) -> list[State]:
    """Of the indices, values and dense shape that an op makes row by row."""
    _, values, dense_shape = made
    entries, bounds = laid_out(shape(values)[0], flow), sizes(dense_shape)
    return [Coordinates(entries, bounds[0], bounds=bounds), entries, SIZES]


def _checked(dense_shape: Tensor, states: Sequence[State], flow: Flow) -> Coordinates:
    """The indices, if those of each row alone would fit the dense shape that it has alone."""
    indices, values, whole = expect(states[0], Coordinates), states[1], sizes(dense_shape)
    require((indices.rows.axis, indices.rows.outer, indices.column) == (0, 1, 1))
    require(values == indices.rows and states[2] is SIZES and whole[0] == indices.target)
    for axis, size in enumerate(whole[1:], 1):
        require(flow.is_shared(size) or (indices.bounds and indices.bounds[axis] == size))
    return indices


@rule(*SPLITS)
def split_strings(node: Node, states: list[State], flow: Flow) -> State:
    require(extent(node.inputs[0], states[0]) == sizes(node.outputs[2])[0] and states[1] is SHARED)
    return sparse_states(node.outputs, flow)


@rule("SparseToDense")
def to_dense(node: Node, states: list[State], flow: Flow) -> State:
    (_, dense_shape, values, default), indices = node.inputs, expect(states[0], Coordinates)
    one_value = states[2] is SHARED and not rank(values)
    _checked(dense_shape, [indices, indices.rows if one_value else states[2], states[1]], flow)
    require(states[3] is SHARED)
    return densified(node.outputs[0], default.value, flow)


def _without_ones(whole: Shape) -> list[dims.Dim]:
    return [whole[0], *(size for size in whole[1:] if size != 1)]


@rule("SparseReshape")
def reshape(node: Node, states: list[State], flow: Flow) -> State:
    indices = expect(states[0], Coordinates)
    old, asked, new = map(sizes, (*node.inputs[1:], node.outputs[1]))
    require(states[1:] == [SIZES, SIZES] or states[1:] == [SIZES, SHARED])
    require(indices.column == 1 and indices.target == old[0])
    # A size cannot be inferred beside one that is 0, as a row's own count or width may be.
    require(-1 not in asked or all(s == flow.batch or flow.is_shared(s) for s in asked))
    if new == old:
        return [indices, SIZES]
    before, after = _without_ones(old), _without_ones(new)
    while min(len(before), len(after)) > 1 and before[-1] == after[-1]:
        before, after = before[:-1], after[:-1]
    require(indices.bounds == old and flow.is_shared(*before[1:], *after[1:]))
    require(unit(old[0], flow) == unit(new[0], flow))
    quotient(new[0], unit(old[0], flow))
    return [replace(indices, target=new[0], bounds=new), SIZES]


@rule("SparseFillEmptyRows")
def fill_empty_rows(node: Node, states: list[State], flow: Flow) -> State:
    given, (count,) = expect(states[0], Coordinates), shape(node.outputs[1])
    require(states[1:] == [given.rows, SIZES, SHARED] and given.column == 1)
    require(sizes(node.inputs[2])[0] == given.target)
    entries, rows = laid_out(count, flow), laid_out(given.target, flow)
    # No bounds: the added index lies outside the dense shape of an empty row alone.
    return [Coordinates(entries, given.target), entries, rows, Pointers(given.rows, count)]


@rule("_EmbeddingBag")
def embedding_bag(node: Node, states: list[State], flow: Flow) -> State:
    indices = expect(states[1], Coordinates)
    require(states == [SHARED, indices, indices.rows, SIZES] and indices.column == 1)
    require(sizes(node.inputs[3])[0] == indices.target)
    return laid_out(indices.target, flow)


@rule("SparseReorder")
def reorder(node: Node, states: list[State], flow: Flow) -> State:
    indices = _checked(node.inputs[2], states, flow)
    return [indices, indices.rows]


@rule("SparseSoftmax")
def softmax(node: Node, states: list[State], flow: Flow) -> State:
    require(len(sizes(node.inputs[2])) > 1)
    return _checked(node.inputs[2], states, flow).rows


@rule("SparseConcat")
def concat(node: Node, states: list[State], flow: Flow) -> State:
    count, whole = node.attrs["N"], sizes(node.outputs[2])
    require(axis_index(node.attrs["concat_dim"], len(whole)) and flow.is_shared(*whole[1:]))
    for part, dense_shape in enumerate(node.inputs[2 * count :]):
        require(_checked(dense_shape, states[part::count], flow).target == whole[0])
        require(flow.is_shared(*sizes(dense_shape)[1:]))
    indices, *others = sparse_states(node.outputs, flow)
    return [replace(indices, bounds=None), *others]


@rule("SparseTensorDenseMatMul")
def matmul(node: Node, states: list[State], flow: Flow) -> State:
    require(not node.attrs["adjoint_a"] and states[3] is SHARED)
    require(flow.is_shared(*sizes(node.inputs[2])[1:]))
    return laid_out(_checked(node.inputs[2], states, flow).target, flow)


@rule(*SPARSE_REDUCTIONS)
def reduction(node: Node, states: list[State], flow: Flow) -> State:
    require(0 not in reduced_sparse_axes(node) and flow.is_shared(*shape(node.outputs[0])[1:]))
    return laid_out(_checked(node.inputs[2], states, flow).target, flow)


@rule("SparseBincount")
def bincount(node: Node, states: list[State], flow: Flow) -> State:
    require(rank(node.outputs[0]) == 2 and states[3] is SHARED)
    require(is_unweighted(node.inputs[4]) or states[4] == states[1])
    return laid_out(_checked(node.inputs[2], states, flow).target, flow)


@rule(*CROSSES, "RaggedCross")
def cross(node: Node, states: list[State], flow: Flow) -> State:
    """With one group for each row, the indices are in order, as the op needs them to be."""
    inputs, ragged = positions(node, "inputs"), node.op == "RaggedCross"
    parts = ("indices", "values", "shapes")
    parts = ("sparse_indices", "sparse_values", "sparse_shape") if ragged else parts
    for column in zip(*(inputs[part] for part in parts), strict=True):
        indices, values, dense_shape = (states[position] for position in column)
        require(expect(indices, Coordinates).target == flow.batch and indices.column == 1)
        require(values == indices.rows and indices.rows.outer == 1 and dense_shape is SIZES)
        require(sizes(node.inputs[column[2]])[0] == flow.batch)
    for at in inputs["dense_inputs"]:
        require(extent(node.inputs[at], states[at]) == flow.batch)
    require(set(states[inputs["dense_inputs"].stop :]) <= {SHARED})
    if ragged:
        for at, splits in zip(inputs["ragged_values"], inputs["ragged_row_splits"], strict=True):
            require(states[splits] == Splits(flow.batch, extent(node.inputs[at], states[at])))
        (count,) = shape(node.outputs[0])
        return [laid_out(count, flow), Splits(flow.batch, count)]
    if not inputs["indices"]:
        flow.share(sizes(node.outputs[2])[1])
    return sparse_states(node.outputs, flow)


@rule("Less", "LessEqual", "Greater", "GreaterEqual")
def bounded_widths(node: Node, states: list[State], flow: Flow) -> State:
    """The check that tf.sparse.reset_shape makes holds for a batch if it does for each row."""
    require(set(states) <= {SHARED, SIZES})
    small, large = map(sizes, node.inputs[:: 1 if node.op.startswith("Less") else -1])
    for size, bound in zip(small, large, strict=True):
        limited = flow.is_shared(size) or dims.measure_of(size) is Measure.WIDTH
        require(size == bound or (limited and flow.is_shared(bound)))
    return Whole.ALL
