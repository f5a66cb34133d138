"""Rows through sparse tensors, whose first index is the row and whose dense shape is SIZES."""

from collections.abc import Sequence

from engine.analysis.rows import RowAnalysis, laid_out
from engine.analysis.states import SHARED, SIZES, Coordinates, State, Whole, expect
from engine.ir import dims
from engine.ir.decline import in_step, require
from engine.ir.dims import Measure
from engine.ir.facts import shape, sizes
from engine.ir.graph import Node, Tensor


def sparse_states(made: Sequence[Tensor], analysis: RowAnalysis) -> list[State]:
    """Of the indices, values and dense shape that an op makes row by row."""
    _, values, dense_shape = made
    entries, bounds = laid_out(shape(values)[0], analysis), sizes(dense_shape)
    return [Coordinates(entries, bounds[0], bounds=bounds), entries, SIZES]


def checked_indices(
    dense_shape: Tensor, states: Sequence[State], analysis: RowAnalysis
) -> Coordinates:
    """The indices, if those of each row alone would fit the dense shape that it has alone."""
    indices, values, whole = expect(states[0], Coordinates), states[1], sizes(dense_shape)
    require((indices.rows.axis, indices.rows.outer, indices.column) == (0, 1, 1))
    require(values == indices.rows and states[2] is SIZES and whole[0] == indices.target)
    for axis, size in enumerate(whole[1:], 1):
        require(analysis.is_shared(size) or (indices.bounds and indices.bounds[axis] == size))
    return indices


def bounded_widths_rows(node: Node, states: list[State], analysis: RowAnalysis) -> State:
    """The check that tf.sparse.reset_shape makes holds for a batch if it does for each row."""
    require(set(states) <= {SHARED, SIZES})
    small, large = map(sizes, node.inputs[:: 1 if node.op.startswith("Less") else -1])
    for size, bound in in_step(small, large):
        limited = analysis.is_shared(size) or dims.measure_of(size) is Measure.WIDTH
        require(size == bound or (limited and analysis.is_shared(bound)))
    return Whole.ALL
