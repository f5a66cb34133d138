"""Recognises `dynamic_rnn`'s loop, which runs as long as the batch's longest row.

The steps past a row's own length leave its states alone, and write the zeros that it would get
for items that were never written. So its answer does not depend on the other rows' lengths.
"""

from collections.abc import Sequence

from engine.analysis.rows import RowAnalysis
from engine.analysis.states import Rows, State
from engine.ir.decline import require
from engine.ir.facts import integer, rank, sizes
from engine.ir.graph import Tensor
from engine.ir.loops import Loop, Variable
from engine.ops.lists.row_rules import WRITES
from engine.ops.lists.shape_rules import facts_of
from engine.ops.rules.views import holds_only, is_reduction


def _lengths(limit: Tensor, analysis: RowAnalysis) -> Tensor:
    """The vector whose largest value, kept between shared bounds and above zero, is `limit`."""

    def is_shared(tensor: Tensor) -> bool:
        return tensor.shape == () and analysis.is_shared(*sizes(tensor))

    runs_once = False
    while limit.node.op in ("Maximum", "Minimum"):
        op, (limit, bound) = limit.node.op, sorted(limit.node.inputs, key=is_shared)
        require(is_shared(bound))
        runs_once |= op == "Maximum" and bound.is_constant and integer(bound) > 0
    require(runs_once and is_reduction(limit.node, "Max") and not rank(limit))
    require(rank(limit.node.inputs[0]) == 1)
    return limit.node.inputs[0]


def _pads_with_zeros(variable: Variable) -> bool:
    """Whether the list keeps its length, and an unset item takes the shape of a set one."""
    first, last = facts_of(variable.initial), facts_of(variable.final)
    infers_shape = variable.initial.node.attrs.get("identical_element_shapes", True)
    return bool(first and first.is_blank and last and last.length is not None and infers_shape)


def require_idle_steps(loop: Loop, given: Sequence[State], analysis: RowAnalysis) -> None:
    """Declines unless the steps that other rows add to the loop change nothing."""
    start, limit, delta = loop.bounds
    require(integer(start) == 0 and integer(delta) == 1)
    lengths = _lengths(limit, analysis)
    fixed = {v.before: v.initial for v in loop.variables if v.is_invariant}
    require((lengths, Rows(0)) in zip((v.initial for v in loop.variables), given, strict=True))

    def when_done(tensor: Tensor) -> Tensor:
        require(tensor.node.op == "SelectRows")
        done, idle, _ = tensor.node.inputs
        require(done.node.op == "GreaterEqual" and done.node.inputs[0] is loop.index)
        require(fixed.get(done.node.inputs[1]) is lengths)
        return idle

    for variable in loop.variables:
        step = variable.after.node
        if step.op in WRITES and not variable.is_invariant:
            held, index, item = (step.inputs[position] for position in WRITES[step.op])
            require(held is variable.before and index is loop.index and _pads_with_zeros(variable))
            idle = when_done(item)
            require(holds_only(fixed.get(idle, idle), 0))
        elif not variable.is_invariant:
            require(when_done(variable.after) is variable.before)
