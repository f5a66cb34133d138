"""Reductions along axes."""

from collections.abc import Sequence

import numpy as np

from engine.dtypes import DType
from engine.frontends.stablehlo.loops import repeat
from engine.frontends.stablehlo.lowering import Lowering, lowers
from engine.frontends.stablehlo.module import Operation, Region
from engine.frontends.stablehlo.rules.elementwise import narrowed
from engine.frontends.stablehlo.scope import BOOL
from engine.frontends.stablehlo.values import Value
from engine.ir import dims
from engine.ir.dims import Dim
from engine.ops.operands import extremes
from engine.rewrite.pattern import Any, Is, find

_ON_NUMBERS = {"add": "Sum", "multiply": "Prod", "maximum": "Max", "minimum": "Min"}
_ON_BOOLEANS = dict.fromkeys(("add", "maximum", "or"), "Any") | dict.fromkeys(
    ("and", "minimum", "multiply"), "All"
)


def combination(region: Region) -> str | None:
    """The op, if the region only applies one to its two parameters."""
    op = region.returned[0].op
    is_plain = len(region.ops) == 2 and op and list(op.operands) == list(region.parameters)
    return op.name if op and is_plain and len(op.operands) == 2 else None


def reduction_kind(region: Region, dtype: DType) -> str | None:
    return (_ON_BOOLEANS if dtype == BOOL else _ON_NUMBERS).get(combination(region) or "")


def is_neutral(start: Value, kind: str) -> bool:
    tensor = start.tensor
    if not tensor.is_constant:
        return False
    if kind in ("Max", "Min"):
        return bool(tensor.value == extremes(tensor.dtype)[kind == "Min"])
    return bool(tensor.value == (kind in ("All", "Prod")))


def without_nan(g: Lowering, value: Value, kind: str) -> Value:
    """As TensorFlow sets XLA up, NaN is never the largest or the smallest."""
    if kind not in ("Max", "Min") or value.tensor.dtype.kind != "f":
        return value
    loser = -np.inf if kind == "Max" else np.inf
    return g.pointwise(lambda x: g.call("Select", g.call("IsNan", x), loser, x), value)


def _reduced(g: Lowering, value: Value, axes: Sequence[int], kind: str) -> Value:
    """The axes stay, with one element each."""
    if any(axis not in value.layout and value.shape[axis] != 1 for axis in axes):
        value = g.value(g.dense(value, value.order), value.order, value.shape)
    shape = [1 if axis in axes else size for axis, size in enumerate(value.shape)]
    places = [place for place, axis in enumerate(value.layout) if axis in axes]
    made = value.tensor
    if places:
        made = g.call("Reduce", made, g.constant(places), kind=kind, keep_dims=True)
    return g.value(made, value.layout, shape)


@lowers("reduce")
def reduce(g: Lowering, op: Operation, *operands: Value) -> list[Value]:
    (region,), axes, count = op.regions, op.ints("dimensions"), len(op.results)
    values, starts = operands[:count], operands[count:]
    shape = values[0].shape
    kept = [size for axis, size in enumerate(shape) if axis not in axes]
    initial = [start.moved((), kept) for start in starts]
    if 0 in shape:
        return initial
    if values[0].tensor.dtype == starts[0].tensor.dtype:
        if count == 1 and (kind := reduction_kind(region, values[0].tensor.dtype)):
            whole = _reduced(g, without_nan(g, values[0], kind), axes, kind)
            result = narrowed(g, op, whole.without(axes))
            return [result] if is_neutral(starts[0], kind) else g.apply(region, [*initial, result])
        if count == 2 and (kind := _arg_extreme_kind(g, region, starts)):
            found = _arg_extreme(g, values[0], values[1], axes, kind)
            return g.apply(region, [*initial, *found])

    order = [*axes, *(axis for axis in range(len(shape)) if axis not in axes)]
    length = dims.product(shape[axis] for axis in axes)
    moved = [v.moved(np.argsort(order).tolist(), [shape[axis] for axis in order]) for v in values]
    rows = [g.reshaped(value, [length, *kept]) for value in moved]
    rows = [
        g.value(g.cast(g.dense(row), start.tensor.dtype), range(row.rank), row.shape)
        for row, start in zip(rows, starts, strict=True)
    ]

    def step(body: Lowering, number: Dim, state: list[Value]) -> list[Value]:
        return body.apply(region, [*state, *(body.cut(r, 0, number, 1).without([0]) for r in rows)])

    return repeat(g, length, initial, step)


_OLD, _NEW, _OLD_AT, _NEW_AT = Any("old"), Any("new"), Any("old_at"), Any("new_at")
_BEATS = Is(("Greater", "Less"), _OLD, _NEW).named("beats")
_STAYS = (Is("LogicalOr", _BEATS, Is("NotEqual", _OLD, _OLD)) | _BEATS).named("stays")
_IS_EARLIER_TIE = Is("LogicalAnd", Is("Equal", _OLD, _NEW), Is("Less", _OLD_AT, _NEW_AT))
_PLACE = Is("Select", Is("LogicalOr", _STAYS, _IS_EARLIER_TIE), _OLD_AT, _NEW_AT)


def _arg_extreme_kind(g: Lowering, region: Region, starts: Sequence[Value]) -> str | None:
    """Recognises JAX's argmax and argmin: the first of equals wins, and NaN beats all."""
    trial = g.inner()
    given = [trial.parameter(start.tensor.dtype, ()) for start in (*starts, *starts)]
    best, place = (value.tensor for value in trial.run(region, list(map(Value.of, given))))
    names = dict(zip(("old", "old_at", "new", "new_at"), given, strict=True))
    for m in find(_PLACE, place, **names):
        keeps_nan = m.stays is not m.beats or m.old.dtype.kind != "f"
        if keeps_nan and best.node.op == "Select" and best.node.inputs == (m.stays, m.old, m.new):
            return "Max" if m.beats.node.op == "Greater" else "Min"
    return None


def _arg_extreme(
    g: Lowering, values: Value, places: Value, axes: Sequence[int], kind: str
) -> list[Value]:
    best = _reduced(g, values, axes, kind)
    is_best = g.pointwise("Equal", values, best.moved(range(best.rank), values.shape))
    if values.tensor.dtype.kind == "f":
        is_best = g.pointwise("LogicalOr", is_best, g.pointwise("IsNan", values))
    dtype = places.tensor.dtype
    candidates = g.pointwise("Select", is_best, places, g.filled(extremes(dtype)[1], dtype))
    return [best.without(axes), _reduced(g, candidates, axes, "Min").without(axes)]
