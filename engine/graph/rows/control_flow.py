"""Rows through branches, and through loops that take the same course for every batch."""

from collections.abc import Sequence
from functools import reduce

from engine.graph import families
from engine.graph.ir import Graph, Node
from engine.graph.loops import Loop
from engine.graph.rows.flow import (
    SEES_MIXED,
    SHARED,
    SIZES,
    Flow,
    Mixed,
    Rows,
    State,
    Whole,
    row_rule,
)
from engine.graph.rows.lengths import require_idle_steps
from engine.graph.rows.lists import BLANK, Items, opened
from engine.graph.rows.mapping import follow_map
from engine.graph.shapes.recurrent import batch_axes, batch_sizes
from engine.graph.shapes.registry import require

SEES_MIXED.update(families.IFS, families.CASES, families.LOOPS)


def _joined(left: State, right: State, node: Node) -> State:
    """The state of a tensor that is one or the other, by a choice that all rows share."""
    for one, other in ((left, right), (right, left)):
        if isinstance(one, Mixed):
            return one
        if other == BLANK and (one is SHARED or isinstance(one, Items)):
            return one
    if left == right and left is not SIZES:  # sizes mean nothing without the tensor's content
        return left
    return Mixed(f"{node.op} at {node.name!r} has an output that may or may not have rows")


@row_rule(*families.IFS, *families.CASES)
def conditional(node: Node, states: list[State], flow: Flow) -> State:
    branches = node.subgraphs()
    if states[0] is Whole.ALL and node.op in families.IFS:
        require(_fails_at_once(node.attrs["else_branch"], node))
        branches = [node.attrs["then_branch"]]  # a batch that fails is rerun in parts
    else:
        require(states[0] is SHARED)
    results = [list(map(opened, b.outputs, flow.follow(b, states[1:]))) for b in branches]
    return [reduce(lambda a, b: _joined(a, b, node), c, c[0]) for c in zip(*results, strict=True)]


def _fails_at_once(branch: Graph, node: Node) -> bool:
    """Whether the branch for a false predicate asserts that predicate, as `tf.Assert` has it."""
    predicate, *arguments = node.inputs
    false = [
        inner for inner, outer in zip(branch.inputs, arguments, strict=True) if outer is predicate
    ]
    conditions = (check.inputs[0] for check in branch.nodes if check.op == "Assert")
    return any(c in false or (c.is_constant and not c.value.any()) for c in conditions)


@row_rule(*families.LOOPS)
def loop(node: Node, states: list[State], flow: Flow) -> State:
    view = Loop(node)
    bounds, given = states[: len(view.bounds)], states[len(view.bounds) :]
    if bounds == [SHARED, SIZES, SHARED]:
        return follow_map(view, given, flow)
    if any(state is not SHARED for state in bounds):
        require_idle_steps(view, given, flow)
    settled = _settled(node, view, given, flow)
    if node.op in families.WHILES:
        (goes_on,) = flow.follow(node.attrs["cond"], settled)
        if goes_on is not SHARED:
            return Mixed(f"how often {node.op} at {node.name!r} runs depends on the batch")
    return settled


def _settled(node: Node, view: Loop, given: Sequence[State], flow: Flow) -> list[State]:
    """The states that hold before and after every iteration."""
    assumed = [opened(v.initial, state) for v, state in zip(view.variables, given, strict=True)]
    index = [SHARED] if view.index else []
    while True:
        trial = flow.fork()  # what is learnt under a false assumption must not be kept
        found = trial.follow(view.body, index + assumed)
        held = [
            before if variable.is_invariant else _joined(before, after, node)
            for variable, before, after in zip(view.variables, assumed, found, strict=True)
        ]
        if held == assumed:
            flow.adopt(trial)
            return held
        assumed = held


@row_rule("_Recurrent")
def recurrent(node: Node, states: list[State], _flow: Flow) -> State:
    require(isinstance(states[0], Rows) and len(batch_sizes(node)) == 1)
    outer = states[0].outer
    require(all(states[i] == Rows(axis, outer) for i, axis in batch_axes(node).items()))
    return [Rows(1, outer)] + [Rows(0, outer)] * (len(node.outputs) - 1)
