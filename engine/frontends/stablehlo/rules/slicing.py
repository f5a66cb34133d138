"""Ops that cut a box out of a value, or replace one."""

from collections.abc import Sequence

import numpy as np

from engine.frontends.stablehlo.loops import step_direction, step_of
from engine.frontends.stablehlo.lowering import Lowering, lowers
from engine.frontends.stablehlo.module import Operation
from engine.frontends.stablehlo.rules.elementwise import clamp
from engine.frontends.stablehlo.scope import INT32, INT64
from engine.frontends.stablehlo.values import Value
from engine.ir import dims, facts
from engine.ir.dims import Dim
from engine.ir.graph import Tensor


def clamped_index(g: Lowering, index: Value, last: Dim) -> Value:
    """As int32, moved to lie between 0 and `last`."""

    def build(x: Tensor) -> Tensor:
        if x.dtype == np.uint64:
            x = g.call("Minimum", x, np.iinfo(np.int64).max)
        x = g.cast(x, INT32 if np.can_cast(x.dtype, INT32) else INT64)
        return g.cast(clamp(g, g.constant(0, x.dtype), x, g.cast(g.size(last), x.dtype)), INT32)

    return g.pointwise(build, index)


def _starts(g: Lowering, value: Value, given: Sequence[Value], sizes: Sequence[Dim]) -> list[Dim]:
    """A box that would reach outside is moved back in."""
    rooms = [dims.subtract(whole, size) for whole, size in zip(value.shape, sizes, strict=True)]
    pairs = zip(given, rooms, strict=True)
    return [0 if room == 0 else g.sizes(clamped_index(g, start, room))[0] for start, room in pairs]


def _box(g: Lowering, value: Value, starts: Sequence[Dim], sizes: Sequence[Dim]) -> Value:
    is_reversed = step_direction(g, value, starts, sizes)
    if is_reversed is not None and (step := step_of(g, value, is_reversed)):
        return step
    return g.sliced(value, starts, sizes)


@lowers("slice", "real_dynamic_slice")
def slice_box(g: Lowering, op: Operation, value: Value, *given: Value) -> Value:
    names = "start_indices", "limit_indices", "strides"
    lists: list[Sequence[Dim]] = [*map(g.sizes, given)] or [*map(op.ints, names)]
    starts, limits, steps = lists
    sizes = [dims.subtract(limit, start) for start, limit in zip(starts, limits, strict=True)]
    if set(steps) <= {1}:
        return _box(g, value, starts, sizes)
    if all(isinstance(step, int) for step in steps):
        return g.sliced(value, starts, sizes, list(map(facts.known, steps)))
    value = g.sliced(value, starts, sizes)
    for axis, step in enumerate(steps):
        value = _thinned(g, value, axis, step) if step != 1 else value
    return value


def _thinned(g: Lowering, value: Value, axis: int, step: Dim) -> Value:
    count = dims.floor_divide(dims.total([value.shape[axis], step, -1]), step)
    picks = g.call("Mul", g.dense(g.iota((count,), 0)), g.size(step))
    made = g.call("Gather", g.dense(value), picks, g.constant(axis))
    return g.value(made, range(value.rank), facts.replaced(value.shape, axis, count))


@lowers("dynamic_slice")
def dynamic_slice(g: Lowering, op: Operation, value: Value, *given: Value) -> Value:
    sizes = op.ints("slice_sizes")
    return _box(g, value, _starts(g, value, given, sizes), sizes)


@lowers("dynamic_update_slice")
def update_slice(g: Lowering, _: Operation, value: Value, update: Value, *given: Value) -> Value:
    if update.shape == value.shape:
        return update
    starts, whole = _starts(g, value, given, update.shape), g.dense(value)
    made = g.call("XlaDynamicUpdateSlice", whole, g.dense(update), g.vector(starts))
    if (is_reversed := step_direction(g, value, starts, update.shape)) is not None:
        g.step_writes[made] = whole, update.without([0]), is_reversed
    return g.value(made, range(value.rank), value.shape)
