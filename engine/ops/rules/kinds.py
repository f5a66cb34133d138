"""The rules of the commonest kinds of op, to be given as `like`."""

from engine.ops.registry import Rules
from engine.ops.rules.padding import reduced_away_rows, step_by_step_rows
from engine.ops.rules.rows import (
    along_last_axis_rows,
    broadcasting_rows,
    reduction_rows,
    unary_rows,
)
from engine.ops.rules.shapes import broadcast_shape, reduction_shape, same_shape

# Each output element depends on the same element of the first input alone.
UNARY = Rules(same_shape, [step_by_step_rows, unary_rows])
# The same, of all inputs, which are broadcast against each other.
BROADCASTING = Rules(broadcast_shape, [step_by_step_rows, broadcasting_rows])
# The output has the first input's shape, and its last axis is computed as a whole.
LAST_AXIS = Rules(same_shape, [step_by_step_rows, along_last_axis_rows])
# The second input names the axes that go.
REDUCTION = Rules(reduction_shape, [step_by_step_rows, reduced_away_rows, reduction_rows])
