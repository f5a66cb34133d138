"""Turns a While that only counts up to some bounds into a For, which tests no condition."""

from collections.abc import Sequence
from functools import reduce

import numpy as np

from engine.ir.decline import Decline
from engine.ir.facts import integer
from engine.ir.graph import Graph, Node, Tensor, make_input
from engine.ir.loops import Loop, Variable
from engine.rewrite.builder import Builder, replay

INT32 = np.dtype(np.int32)


def as_for_loop(node: Node, builder: Builder) -> Sequence[Tensor]:
    """Declines for any other loop."""
    loop = Loop(node)
    counters = [variable for variable in loop.variables if _counts(variable)]
    others = [variable for variable in loop.variables if variable not in counters]
    counts = [
        _plus(builder, builder.call("Maximum", bound, start), -integer(start))
        for start, bound in _bounds(node.attrs["cond"], loop.variables)
    ]
    limit = reduce(lambda a, b: builder.call("Minimum", a, b), counts)

    index, inner = make_input("index", INT32, ()), Builder(builder.environment)
    inner.origin = node
    given = [
        _plus(inner, index, integer(v.initial)) if v in counters else v.before
        for v in loop.variables
    ]
    kept = Graph(loop.body.inputs, loop.body.nodes, [v.after for v in others]).pruned()
    outputs = replay(kept, given, inner, lambda *_: None, refresh=False)
    body = Graph([index, *(v.before for v in others)], inner.nodes, outputs).pruned()
    inputs = [builder.constant(0, INT32), limit, builder.constant(1, INT32)]
    inputs += [variable.initial for variable in others]
    dtypes = tuple(variable.initial.dtype for variable in others)
    results = iter(builder.add("For", inputs, {"body": body, "T": dtypes}, dtypes))
    return [
        _plus(builder, limit, integer(v.initial)) if v in counters else next(results)
        for v in loop.variables
    ]


def _plus(builder: Builder, tensor: Tensor, number: int) -> Tensor:
    return builder.call("Add", tensor, builder.constant(number, INT32)) if number else tensor


def _number(tensor: Tensor) -> int:
    """A constant int32 scalar's value, and -1 for any other tensor."""
    is_number = tensor.is_constant and tensor.dtype == INT32 and tensor.shape == ()
    return integer(tensor) if is_number else -1


def _counts(variable: Variable) -> bool:
    step = variable.after.node
    orders = (step.inputs, step.inputs[::-1]) if step.op == "Add" else ()
    adds_one = any(a is variable.before and _number(b) == 1 for a, b in orders)
    return adds_one and _number(variable.initial) >= 0


def _bounds(cond: Graph, variables: Sequence[Variable]) -> list[tuple[Tensor, Tensor]]:
    """For a condition `i < a and j < b...`, each counter's start and outer bound."""
    if any(node.must_run for node in cond.nodes):
        raise Decline
    outer = dict(zip(cond.inputs, variables, strict=True))
    bounds, tests = [], list(cond.outputs)
    while tests:
        test = tests.pop().node
        if test.op == "LogicalAnd":
            tests += test.inputs
            continue
        if test.op not in ("Less", "Greater"):
            raise Decline
        counter, bound = test.inputs if test.op == "Less" else test.inputs[::-1]
        if counter not in outer or not _counts(outer[counter]) or bound.shape != ():
            raise Decline
        if not bound.is_constant and not (bound in outer and outer[bound].is_invariant):
            raise Decline
        bounds.append(
            (outer[counter].initial, bound if bound.is_constant else outer[bound].initial)
        )
    return bounds
