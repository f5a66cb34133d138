"""Turns a While that only counts up to some bounds into a For, which tests no condition."""

from collections.abc import Sequence
from functools import reduce

import numpy as np

from engine.graph import families
from engine.graph.build import Builder, replay
from engine.graph.ir import Graph, Node, Tensor, make_input
from engine.graph.loops import Loop, Variable
from engine.graph.shapes.registry import Unknown

INT32 = np.dtype(np.int32)


def as_for_loop(node: Node, builder: Builder) -> Sequence[Tensor]:
    """Raises Unknown for any other loop."""
    loop = Loop(node)
    counters = [variable for variable in loop.variables if _counts(variable)]
    others = [variable for variable in loop.variables if variable not in counters]
    bounds = _bounds(node.attrs["cond"], loop.variables)
    zero, one = builder.constant(0, INT32), builder.constant(1, INT32)
    least = reduce(lambda a, b: builder.call("Minimum", a, b), bounds)
    limit = builder.call("Maximum", least, zero)

    index, inner = make_input("index", INT32, ()), Builder(builder.environment)
    given = [index if v in counters else v.before for v in loop.variables]
    kept = Graph(loop.body.inputs, loop.body.nodes, [v.after for v in others]).pruned()
    outputs = replay(kept, given, inner, lambda *_: None, refresh=False)
    dtypes = tuple(v.initial.dtype for v in others)
    attrs = {"body": Graph([index, *(v.before for v in others)], inner.nodes, outputs), "T": dtypes}
    results = iter(
        builder.add("For", [zero, limit, one, *(v.initial for v in others)], attrs, dtypes)
    )
    return [limit if variable in counters else next(results) for variable in loop.variables]


def _is_number(tensor: Tensor, number: int) -> bool:
    return tensor.dtype == INT32 and tensor.shape == () and bool(tensor.value == number)


def _counts(variable: Variable) -> bool:
    step = variable.after.node
    return (
        _is_number(variable.initial, 0)
        and step.op in families.ADDS
        and any(
            a is variable.before and _is_number(b, 1) for a, b in (step.inputs, step.inputs[::-1])
        )
    )


def _bounds(cond: Graph, variables: Sequence[Variable]) -> list[Tensor]:
    """The outer tensors b, c... of a condition `counter < b and counter < c...`."""
    if any(node.must_run for node in cond.nodes):
        raise Unknown
    outer = dict(zip(cond.inputs, variables, strict=True))
    bounds, tests = [], list(cond.outputs)
    while tests:
        test = tests.pop().node
        if test.op == "LogicalAnd":
            tests += test.inputs
            continue
        if test.op not in ("Less", "Greater"):
            raise Unknown
        counter, bound = test.inputs if test.op == "Less" else test.inputs[::-1]
        if counter not in outer or not _counts(outer[counter]) or bound.shape != ():
            raise Unknown
        if not bound.is_constant and not (bound in outer and outer[bound].is_invariant):
            raise Unknown
        bounds.append(bound if bound.is_constant else outer[bound].initial)
    return bounds
