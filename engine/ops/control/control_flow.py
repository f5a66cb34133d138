"""Structured control flow. Each function attribute arrives compiled, as a Runner."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from engine.analysis.rows import RowAnalysis
from engine.analysis.states import SHARED, SIZES, Mixed, State, Whole
from engine.dtypes import STRING, Array, DType, is_opaque
from engine.errors import InvalidInput
from engine.ir import dims
from engine.ir.decline import in_step, only, require
from engine.ir.dims import Shape
from engine.ir.graph import Graph, Node, Tensor
from engine.ir.loops import Loop
from engine.ir.op import Runner
from engine.limits import check_deadline
from engine.ops.arguments import scalar
from engine.ops.control.idle_steps import require_idle_steps
from engine.ops.control.map_rows import follow_map
from engine.ops.lists.row_rules import BLANK, Items, opened
from engine.ops.lists.shape_rules import Facts, facts_of, list_shape
from engine.ops.lists.values import Partial, blank
from engine.ops.registry import op
from engine.ops.rules.shapes import scalar_shape


def is_true(predicate: Array) -> bool:
    """A scalar is true unless it is zero or empty; anything else, unless it has no elements."""
    if predicate.ndim:
        return predicate.size > 0
    return predicate.item() != b"" if predicate.dtype == STRING else bool(predicate)


def chosen_case(index: Array, count: int) -> int:
    """An index out of range picks the last branch."""
    if index.ndim:
        raise InvalidInput(f"The branch index must be a scalar, but has shape {index.shape}.")
    return int(index) if 0 <= index < count else count - 1


def _common(tensors: Sequence[Tensor]) -> Shape | None:
    lists = [facts for tensor in tensors if (facts := facts_of(tensor))]
    if len(lists) == len(tensors):
        return list_shape(reduce(Facts.joined, lists))
    known = [tensor.shape for tensor in tensors if tensor.shape is not None]
    if len(known) < len(tensors) or len(set(map(len, known))) > 1:
        return None
    return tuple(c[0] if len(set(c)) == 1 else dims.unknown() for c in in_step(*known))


def _conditional_shape(node: Node) -> None:
    choices = zip(*(branch.outputs for branch in node.subgraphs()), strict=True)
    for output, tensors in zip(node.outputs, choices, strict=True):
        output.shape = _common(tensors)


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


def _fails_at_once(branch: Graph, node: Node) -> bool:
    """Whether the branch for a false predicate asserts that predicate, as `tf.Assert` has it."""
    predicate, *arguments = node.inputs
    false = [
        inner for inner, outer in zip(branch.inputs, arguments, strict=True) if outer is predicate
    ]
    conditions = (check.inputs[0] for check in branch.nodes if check.op == "Assert")
    return any(c in false or (c.is_constant and not c.value.any()) for c in conditions)


def _conditional_rows(node: Node, states: list[State], analysis: RowAnalysis) -> State:
    branches = node.subgraphs()
    if states[0] is Whole.ALL and node.op == "If":
        require(_fails_at_once(node.attrs["else_branch"], node))
        branches = [node.attrs["then_branch"]]  # a batch that fails is rerun in parts
        analysis.assume(node.inputs[0])
    else:
        require(states[0] is SHARED)
    results = [list(map(opened, b.outputs, analysis.follow(b, states[1:]))) for b in branches]
    return [reduce(lambda a, b: _joined(a, b, node), c, c[0]) for c in zip(*results, strict=True)]


@op("If", shape=_conditional_shape, rows=[_conditional_rows], sees_mixed=True)
def if_else(
    predicate: Array, inputs: list[Any], *, then_branch: Runner, else_branch: Runner
) -> Sequence[Any]:
    return (then_branch if is_true(predicate) else else_branch)(*inputs)


@op("Case", shape=_conditional_shape, rows=[_conditional_rows], sees_mixed=True)
def case(index: Array, inputs: list[Any], *, branches: tuple[Runner, ...]) -> Sequence[Any]:
    return branches[chosen_case(index, len(branches))](*inputs)


def _loop_shape(node: Node) -> None:
    """A size that the body was told is one that holds in every iteration."""
    for variable in Loop(node).variables:
        variable.final.shape = _common([variable.initial, variable.before])


def _settled(node: Node, view: Loop, given: Sequence[State], analysis: RowAnalysis) -> list[State]:
    """The states that hold before and after every iteration."""
    assumed = [opened(v.initial, state) for v, state in zip(view.variables, given, strict=True)]
    index = [SHARED] if view.index else []
    while True:
        trial = analysis.fork()  # what is learnt under a false assumption must not be kept
        found = trial.follow(view.body, index + assumed)
        held = [
            before if variable.is_invariant else _joined(before, after, node)
            for variable, before, after in zip(view.variables, assumed, found, strict=True)
        ]
        if held == assumed:
            analysis.adopt(trial)
            return held
        assumed = held


def _loop_rows(node: Node, states: list[State], analysis: RowAnalysis) -> State:
    view = Loop(node)
    bounds, given = states[: len(view.bounds)], states[len(view.bounds) :]
    if bounds == [SHARED, SIZES, SHARED]:
        return follow_map(view, given, analysis)
    if any(state is not SHARED for state in bounds):
        require_idle_steps(view, given, analysis)
    settled = _settled(node, view, given, analysis)
    if node.op == "While":
        goes_on = only(analysis.follow(node.attrs["cond"], settled))
        if goes_on is not SHARED:
            return Mixed(f"how often {node.op} at {node.name!r} runs depends on the batch")
    return settled


@op("While", shape=_loop_shape, rows=[_loop_rows], sees_mixed=True)
def while_loop(state: Sequence[Any], *, cond: Runner, body: Runner) -> Sequence[Any]:
    while is_true(cond(*state)[0]):
        check_deadline()
        state = body(*state)
    return state


@op("For", shape=_loop_shape, rows=[_loop_rows], sees_mixed=True)
def for_loop(
    start: Array, limit: Array, delta: Array, state: Sequence[Any], *, body: Runner
) -> Sequence[Any]:
    first, last, step = scalar(start, "start"), scalar(limit, "limit"), scalar(delta, "delta")
    if first != last and (last - first) * step <= 0:
        raise InvalidInput(f"Steps of {step} do not lead from {first} to {last}.")
    for index in range(first, last, step or 1):
        check_deadline()
        state = body(np.array(index, np.int32), *state)
    return state


@op("ToBool", shape=scalar_shape)
def to_bool(predicate: Array) -> bool:
    return is_true(predicate)


@op("DeviceIndex")
def device_index(*, device_names: tuple[str, ...]) -> int:
    """Picks the branch that was written for a CPU, or else the default one, which is last."""
    return (*device_names, "CPU").index("CPU")


@op("FakeParam")
def unused_value(*, dtype: DType, shape: Partial) -> Array:
    """What a branch returns where only another branch has a value."""
    sizes = (0,) if shape is None else [size or 0 for size in shape]
    return blank(sizes, STRING if is_opaque(dtype) else dtype)
