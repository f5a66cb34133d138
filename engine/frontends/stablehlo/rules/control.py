"""Calls, branches and loops."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from engine.frontends.stablehlo.loops import finished, parameters_for, repeat
from engine.frontends.stablehlo.lowering import Lowering, lowers
from engine.frontends.stablehlo.module import Operation, Region, Result
from engine.frontends.stablehlo.scope import INT32
from engine.frontends.stablehlo.values import Value
from engine.ir import dims
from engine.ir.dims import Dim

_MOST_STEPS = 2**31 - 1


@lowers("call")
def call(g: Lowering, op: Operation, *arguments: Any) -> list[Any]:
    return g.run(g.function(op.attrs["callee"]), arguments)


@lowers("sdy.manual_computation", "sdy.named_computation")
def on_one_device(g: Lowering, op: Operation, *arguments: Any) -> list[Any]:
    return g.run(op.regions[0], arguments)


@lowers("case", "if")
def branch(g: Lowering, op: Operation, selector: Value) -> list[Value]:
    """An index out of range picks the last branch, as in TensorFlow."""
    chosen, last = g.dense(selector), len(op.regions) - 1
    if op.name == "if":
        chosen = g.cast(g.call("LogicalNot", chosen), INT32)
    if chosen.is_constant or not last:
        index = chosen.value.item() if last else 0
        return g.run(op.regions[index if 0 <= index < last else last], [])
    scopes = [g.inner() for _ in op.regions]
    results = [scope.run(region, []) for scope, region in zip(scopes, op.regions, strict=True)]
    outputs = [list(map(scope.dense, made)) for scope, made in zip(scopes, results, strict=True)]
    passed = list(dict.fromkeys(tensor for scope in scopes for tensor in scope.captured))
    dtypes = tuple(tensor.dtype for tensor in outputs[0])
    attrs = {
        "branches": tuple(
            s.graph(s.taking(passed), o) for s, o in zip(scopes, outputs, strict=True)
        ),
        "Tin": tuple(tensor.dtype for tensor in passed),
        "Tout": dtypes,
    }
    return finished(g, g.add("Case", [chosen, *passed], attrs, dtypes), results[0])


@lowers("while")
def while_loop(g: Lowering, op: Operation, *state: Value) -> list[Value]:
    cond, body = op.regions
    pairs = enumerate(zip(body.parameters, body.returned, strict=True))
    carried = [i for i, (before, after) in pairs if before is not after]

    def merged(values: Sequence[Value]) -> list[Value]:
        changed = dict(zip(carried, values, strict=True))
        return [changed.get(i, value) for i, value in enumerate(state)]

    if not (counted := _counter(g, op, state)):
        test, step = g.inner(), g.inner()
        initial = [state[i] for i in carried]
        tested, given = parameters_for(test, initial), parameters_for(step, initial)
        goes_on = test.dense(*test.run(cond, merged(tested)))
        results = step.run(body, merged(given))
        after = [step.dense(results[i]) for i in carried]
        passed = list(dict.fromkeys([*test.captured, *step.captured]))
        inputs, constant = [*map(g.dense, initial), *passed], step.taking(passed)
        attrs = {
            "cond": test.graph([*(v.tensor for v in tested), *test.taking(passed)], [goes_on]),
            "body": step.graph([*(v.tensor for v in given), *constant], [*after, *constant]),
            "T": (dtypes := tuple(tensor.dtype for tensor in inputs)),
        }
        return merged(finished(g, g.add("While", inputs, attrs, dtypes), initial))

    position, count = counted
    carried.remove(position)
    dtype = state[position].tensor.dtype

    def with_counter(scope: Lowering, number: Dim, values: Sequence[Value]) -> list[Value]:
        whole = merged(values)
        whole[position] = Value.of(scope.of_sizes(np.array(number, object), dtype))
        return whole

    def advance(scope: Lowering, number: Dim, values: list[Value]) -> list[Value]:
        results = scope.run(body, with_counter(scope, number, values))
        return [results[i] for i in carried]

    return with_counter(g, count, repeat(g, count, [state[i] for i in carried], advance))


def _counter(g: Lowering, op: Operation, state: Sequence[Value]) -> tuple[int, Dim] | None:
    """For a loop `for i in range(n)`, the place of i in its state, and n."""
    cond, body = op.regions
    test = cond.returned[0].op
    if not (test and test.name == "compare" and test.attrs["comparison_direction"] == "LT"):
        return None
    if any(each is not test and each.name != "constant" for each in cond.ops[:-1]):
        return None
    counter, bound = test.operands
    if counter not in cond.parameters or counter.type.dtype.name not in ("int32", "int64"):
        return None
    position = list(cond.parameters).index(counter)
    step, start = body.returned[position].op, state[position].tensor
    if not (step and step.name == "add" and step.operands[0] is body.parameters[position]):
        return None
    stride = _outer_value(g, step.operands[1], body, op, state)
    limit = _outer_value(g, bound, cond, op, state)
    if not (stride and limit and stride.tensor.value == 1 and start.value == 0):
        return None
    count = g.larger(g.sizes(limit)[0], 0)
    fits = start.dtype == INT32 or dims.stems_from_shapes(g.sizes(limit)[0])
    return (
        (position, count) if fits and (not isinstance(count, int) or count <= _MOST_STEPS) else None
    )


def _outer_value(
    g: Lowering, result: Result, region: Region, loop: Operation, state: Sequence[Value]
) -> Value | None:
    """What `result` is, if that is the same at every step."""
    if result in region.parameters:
        position, body = list(region.parameters).index(result), loop.regions[1]
        return state[position] if body.returned[position] is body.parameters[position] else None
    if result.op and result.op.name == "constant":
        return Value.of(g.constant(result.op.attrs["value"], result.type.dtype))
    return None if result.op in region.ops else g.operand(result)
