"""Reductions, scans, and ops that normalise the last axis. Each takes in what feeds it."""

import math

import numpy as np

from engine.backends.cuda.kernels import THREADS
from engine.backends.cuda.rules.arrays import padded
from engine.backends.cuda.rules.elementwise import FORMULAS, MAXIMUM, MINIMUM
from engine.backends.cuda.tape import derived
from engine.backends.cuda.trace import Operand, Trace, rule
from engine.backends.cuda.values import (
    INT32,
    Scan,
    Value,
    coordinates,
    folded,
    formula,
    scalar,
    widened,
)
from engine.dtypes import Array
from engine.ir.decline import require
from engine.ir.graph import Node
from engine.ops.operands import extremes, int_scalar, positive_axis

_ENOUGH_THREADS = 1 << 16  # to fill a large device
_WARP = 32


def total(x: Value) -> Value:
    return folded(FORMULAS[x.dtype.kind]["Add"], x, 0)


def _mean(x: Value, count: int) -> Value:
    return formula("{0} / {1}", total(x), scalar(count, x.dtype))


def lanes_for(x: Value, inner: int, adjacent: bool) -> int:
    """How many threads share a row. A warp should read neighbours, whichever way they lie."""
    return derived(_lanes, math.prod(x.shape[:-inner]), x.shape[-1], adjacent)


def _lanes(rows: int, length: int, adjacent: bool) -> int:
    lanes = 1
    while lanes < THREADS and 2 * lanes < length:
        if rows * lanes >= _ENOUGH_THREADS and not (adjacent and lanes < _WARP):
            break
        lanes *= 2
    return lanes


def _with_last(x: Value, axes: list[int]) -> tuple[Value, int]:
    """The axes moved to the end, and their number: one, if they can be merged."""
    kept = [axis for axis in range(x.ndim) if axis not in axes]
    moved = x.transposed([*kept, *sorted(axes)])
    flat = moved.reshaped((*moved.shape[: len(kept)], math.prod(moved.shape[len(kept) :])))
    return (flat, 1) if flat else (moved, len(axes))


def _reduce(t: Trace, node: Node, result: Value, inner: int, adjacent: bool) -> Value:
    target = t.empty(result.shape[:-inner], node.dtypes[0])
    return t.store(target, result, inner, lanes_for(result, inner, adjacent))


def _suits_its_dtype(node: Node) -> bool:
    kinds = {"All": "b", "Any": "b", "EuclideanNorm": "f", "Mean": "f"}
    return node.dtypes[0].kind in kinds.get(node.attrs["kind"], "iuf")


@rule("Reduce", steering=[1], accepts=_suits_its_dtype)
def reduction(t: Trace, node: Node, x: Value, given: Array) -> Value:
    axes = [positive_axis(axis, x.ndim) for axis in given.ravel().tolist()]
    require(len(set(axes)) == len(axes))
    rows, inner = _with_last(widened(x), axes)
    formulas = FORMULAS[x.dtype.kind]
    result = {
        "Sum": lambda: total(rows),
        "Prod": lambda: folded(formulas["Mul"], rows, 1),
        "Max": lambda: folded(MAXIMUM, rows, extremes(x.dtype)[0]),
        "Min": lambda: folded(MINIMUM, rows, extremes(x.dtype)[1]),
        "Mean": lambda: _mean(rows, math.prod(rows.shape[-inner:])),
        "EuclideanNorm": lambda: formula(formulas["Sqrt"], total(formula("{0} * {0}", rows))),
        "All": lambda: folded(formulas["LogicalAnd"], rows, True),
        "Any": lambda: folded(formulas["LogicalOr"], rows, False),
    }[node.attrs["kind"]]()
    reduced = _reduce(t, node, result, inner, adjacent=x.ndim - 1 in axes)
    if not node.attrs["keep_dims"]:
        return reduced
    return t.reshape(reduced, [1 if axis in axes else n for axis, n in enumerate(x.shape)])


@rule("ArgMax", "ArgMin", steering=[1], kinds="iuf")
def arg_extreme(t: Trace, node: Node, x: Value, given: Array) -> Value:
    axis = positive_axis(int_scalar(given, "The axis"), x.ndim)
    require(x.shape[axis] <= np.iinfo(node.dtypes[0]).max + 1)
    rows, largest = widened(x).axes_moved(axis, -1), node.op == "ArgMax"
    info = np.finfo(rows.dtype) if rows.dtype.kind == "f" else np.iinfo(rows.dtype)
    worst = info.min if largest else info.max
    better = "{0} > {1} ? {0} : {1}" if largest else "{0} < {1} ? {0} : {1}"
    rows = formula(better, rows, scalar(worst, rows.dtype))  # NaN never wins
    places, last = coordinates(rows.shape, x.ndim - 1), np.iinfo(INT32).max
    best = folded(better, rows, worst)
    winners = formula("{1} == {2} ? {0} : {3}", places, rows, best, scalar(last, INT32))
    return _reduce(t, node, folded(MINIMUM, winners, last), 1, adjacent=axis == x.ndim - 1)


@rule("Cumsum", "Cumprod", steering=[1], kinds="iuf")
def scan(t: Trace, node: Node, x: Value, given: Array) -> Value:
    axis = positive_axis(int_scalar(given, "The axis"), x.ndim)
    result = t.empty(x.shape, x.dtype)
    target, rows = (
        (value.reversed(axis) if node.attrs["reverse"] else value).axes_moved(axis, -1)
        for value in (result, widened(x))
    )
    combine, start = ("Add", 0) if node.op == "Cumsum" else ("Mul", 1)
    operands = (rows.term, scalar(start, rows.dtype).term)
    running = Scan(rows.dtype, operands, FORMULAS[x.dtype.kind][combine], node.attrs["exclusive"])
    t.store(target, Value(rows.shape, running), inner=1)
    return result


def _store_rows(t: Trace, node: Node, rows: Value) -> Value:
    require(rows.ndim)
    return t.store(t.result(node, rows.shape), rows, 1, lanes_for(rows, 1, adjacent=True))


def softmax_of(x: Value) -> Value:
    weights = formula("exp{f}({0} - {1})", x, folded(MAXIMUM, x, -np.inf))
    return formula("{0} / {1}", weights, total(weights))


@rule("Softmax", "LogSoftmax", kinds="f")
def softmax(t: Trace, node: Node, x: Value) -> Value:
    x = widened(x)
    if node.op == "Softmax":
        return _store_rows(t, node, softmax_of(x))
    shifted = formula("{0} - {1}", x, folded(MAXIMUM, x, -np.inf))
    weights = formula("exp{f}({0})", shifted)
    return _store_rows(t, node, formula("{0} - log{f}({1})", shifted, total(weights)))


@rule("LayerNorm", kinds="f")
def layer_norm(t: Trace, node: Node, x: Operand, gamma: Operand, beta: Operand) -> Value:
    rows, length = widened(t.value(x)), x.shape[-1]
    centred = formula("{0} - {1}", rows, _mean(rows, length))
    variance = _mean(formula("{0} * {0}", centred), length)
    scale = formula("1 / sqrt{f}({0} + {1})", variance, scalar(node.attrs["epsilon"], rows.dtype))
    gain, shift = (t.value(operand).broadcast(rows.shape) for operand in (gamma, beta))
    return _store_rows(t, node, formula("{0} * {1} * {2} + {3}", centred, scale, gain, shift))


@rule("LRN", kinds="f")
def local_response_norm(t: Trace, node: Node, x: Value) -> Value:
    require(x.ndim == 4 and node.attrs["depth_radius"] >= 0)
    x, radius = t.stored(x), min(node.attrs["depth_radius"], x.shape[-1])
    wide = widened(padded(t, x, [(0, 0)] * 3 + [(radius, radius)]))
    shape = (*x.shape, 2 * radius + 1)
    near = wide.moved(shape, lambda old: (old.offset, (*old.strides, old.strides[3])))
    sums = t.store(t.empty(x.shape, near.dtype), total(formula("{0} * {0}", near)), inner=1)
    numbers = [scalar(node.attrs[name], near.dtype) for name in ("bias", "alpha", "beta")]
    return formula("{0} * pow{f}({2} + {3} * {1}, -{4})", x, sums, *numbers)
