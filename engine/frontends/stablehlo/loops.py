"""Builds loops. A scan's steps go through tensor lists, as in TensorFlow's own loops.

Writing each step into one tensor would copy all the others, and no recurrent cell would be seen.
"""

from collections.abc import Callable, Sequence

import numpy as np

from engine.dtypes import VARIANT
from engine.frontends.stablehlo.lowering import Lowering
from engine.frontends.stablehlo.scope import INT32
from engine.frontends.stablehlo.values import Value
from engine.ir import dims
from engine.ir.dims import Dim
from engine.ir.graph import Tensor

# Gets the body's scope, the number of the step and the state. Returns the next state.
Step = Callable[[Lowering, Dim, list[Value]], Sequence[Value]]


def parameters_for(body: Lowering, state: Sequence[Value]) -> list[Value]:
    return [Value.of(body.parameter(value.tensor.dtype, value.shape)) for value in state]


def finished(g: Lowering, results: Sequence[Tensor], state: Sequence[Value]) -> list[Value]:
    return [g.value(t, range(v.rank), v.shape) for t, v in zip(results, state, strict=False)]


def repeat(g: Lowering, count: Dim, state: Sequence[Value], step: Step) -> list[Value]:
    """The state after `count` steps, which is not negative."""
    body, number = g.inner(), dims.unknown()
    index = body.parameter(INT32, ())
    index.symbolic_value = np.array(number, object)
    body.learn(index)
    body.margins.append(dims.subtract(count, dims.add(number, 1)))
    body.steps = number, count
    given = parameters_for(body, state)
    before = [value.tensor for value in given]
    after = [body.dense(value) for value in step(body, number, given)]
    stacked = _stacked_variables(body, before, after)

    initial = [_blank(g, v, count) if i in stacked else g.dense(v) for i, v in enumerate(state)]
    for i, (item, _) in stacked.items():
        before[i] = body.parameter(VARIANT, initial[i].shape)
        after[i] = body.call("TensorListSetItem", before[i], index, item, element_dtype=item.dtype)
    inputs, constant = [*initial, *body.captured], list(body.captured.values())
    graph = body.graph([index, *before, *constant], [*after, *constant])
    dtypes = tuple(tensor.dtype for tensor in inputs)
    bounds = [g.constant(0), g.size(count), g.constant(1)]
    results = list(g.add("For", [*bounds, *inputs], {"body": graph, "T": dtypes}, dtypes))
    for i, (item, is_reversed) in stacked.items():
        steps = g.call(
            "TensorListStack",
            results[i],
            g.constant(-1),
            dtype=item.dtype,
            element_dtype=item.dtype,
        )
        results[i] = g.call("Reverse", steps, g.constant([0])) if is_reversed else steps
    return finished(g, results, state)


def _blank(g: Lowering, value: Value, count: Dim) -> Tensor:
    dtype = value.tensor.dtype
    return g.call(
        "TensorListReserve", g.constant(-1), g.size(count), dtype=VARIANT, element_dtype=dtype
    )


def _stacked_variables(
    body: Lowering, before: Sequence[Tensor], after: Sequence[Tensor]
) -> dict[int, tuple[Tensor, bool]]:
    """Those that each step writes its own part of, and that none reads: the part and the order."""
    found = {}
    for i, (old, new) in enumerate(zip(before, after, strict=True)):
        if (write := body.step_writes.get(new)) and write[0] is old:
            found[i] = body.dense(write[1]), write[2]
    while found:
        kept = [found[i][0] if i in found else tensor for i, tensor in enumerate(after)]
        uses = body.graph(before, kept).uses()
        if not (read := [i for i in found if before[i] in uses]):
            break
        del found[read[0]]
    return found


def step_direction(
    g: Lowering, value: Value, starts: Sequence[Dim], sizes: Sequence[Dim]
) -> bool | None:
    """If the box is this step's part of a value with one for each, whether they go backwards."""
    if not (g.steps and g.parent and value.rank):
        return None
    number, count = g.steps
    is_part = value.shape[0] == count and tuple(sizes) == (1, *value.shape[1:])
    if not (is_part and set(starts[1:]) <= {0} and g.parent.at_least(count, 1)):
        return None
    return {number: False, dims.subtract(count, dims.add(number, 1)): True}.get(starts[0])


def step_of(body: Lowering, value: Value, is_reversed: bool) -> Value | None:
    """None if the value is not one from outside the loop."""
    outer = body.parent
    if outer is None or body.steps is None or body.owns(value.tensor) or 0 not in value.layout:
        return None
    dtype, unknown = value.tensor.dtype, outer.constant(-1)
    steps = outer.dense(outer.reversed(value, [0] if is_reversed else []))
    listed = outer.call("TensorListFromTensor", steps, unknown, dtype=VARIANT, element_dtype=dtype)
    index = body.size(body.steps[0])
    item = body.call("TensorListGetItem", listed, index, unknown, dtype=dtype, element_dtype=dtype)
    return body.value(item, range(1, value.rank), (1, *value.shape[1:]))
