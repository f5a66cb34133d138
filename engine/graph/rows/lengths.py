"""Recognises `dynamic_rnn`'s loop, which runs as long as the batch's longest row.

The steps past a row's own length leave its states alone, and write the zeros that it would get
for items that were never written. So its answer does not depend on the other rows' lengths.
"""

from collections.abc import Sequence

from engine.graph.ir import Tensor
from engine.graph.loops import Loop, Variable
from engine.graph.passes.operands import holds_only
from engine.graph.rows.flow import Flow, Rows, State
from engine.graph.rows.lists import WRITES
from engine.graph.shapes.lists import facts_of
from engine.graph.shapes.registry import integer, rank, require, sizes


def require_idle_steps(loop: Loop, given: Sequence[State], flow: Flow) -> None:
    """Raises Unknown unless the steps that other rows add to the loop change nothing."""
    start, limit, delta = loop.bounds
    require(integer(start) == 0 and integer(delta) == 1)
    lengths = _lengths(limit, flow)
    fixed = {v.before: v.initial for v in loop.variables if v.is_invariant}
    require((lengths, Rows(0)) in zip((v.initial for v in loop.variables), given, strict=True))

    def when_done(tensor: Tensor) -> Tensor:
        require(tensor.node.op == "Select")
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


def _lengths(limit: Tensor, flow: Flow) -> Tensor:
    """The vector whose largest value, kept between shared bounds and above zero, is `limit`."""

    def is_shared(tensor: Tensor) -> bool:
        return tensor.shape == () and flow.is_shared(*sizes(tensor))

    runs_once = False
    while limit.node.op in ("Maximum", "Minimum"):
        op, (limit, bound) = limit.node.op, sorted(limit.node.inputs, key=is_shared)
        require(is_shared(bound))
        runs_once |= op == "Maximum" and bound.is_constant and integer(bound) > 0
    require(runs_once and limit.node.op == "Max" and not rank(limit))
    require(rank(limit.node.inputs[0]) == 1)
    return limit.node.inputs[0]


def _pads_with_zeros(variable: Variable) -> bool:
    """Whether the list keeps its length, and an unset item takes the shape of a set one."""
    first, last = facts_of(variable.initial), facts_of(variable.final)
    infers_shape = variable.initial.node.attrs.get("identical_element_shapes", True)
    return bool(first and first.is_blank and last and last.length is not None and infers_shape)
