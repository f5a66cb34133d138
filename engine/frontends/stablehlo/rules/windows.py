"""Reductions over sliding windows: pooling, and running totals."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from engine.frontends.stablehlo.loops import repeat
from engine.frontends.stablehlo.lowering import Lowering, lowers
from engine.frontends.stablehlo.module import Operation, Region, Unsupported
from engine.frontends.stablehlo.rules.reductions import is_neutral, reduction_kind, without_nan
from engine.frontends.stablehlo.scope import INT32
from engine.frontends.stablehlo.values import Value
from engine.ir import dims, facts
from engine.ir.dims import Dim
from engine.ops.core.windows import Sliding


@dataclass(frozen=True)
class Axis:
    """How a window moves along one axis."""

    size: Dim
    stride: Dim = 1
    spread: Dim = 1  # of the input's elements
    dilation: Dim = 1  # of the window's
    margins: tuple[Dim, Dim] = (0, 0)

    @property
    def reach(self) -> Dim:
        return dims.add(dims.product([dims.subtract(self.size, 1), self.dilation]), 1)

    def count(self, g: Lowering, padded: Dim) -> Dim:
        room = dims.add(dims.subtract(padded, self.reach), self.stride)
        return g.larger(dims.floor_divide(room, self.stride), 0)


def window_axes(*lists: Sequence[Dim]) -> list[Axis]:
    """From the sizes, strides, spreads, dilations and margins. All but the first may be empty."""
    sizes, *steps, margins = lists
    sides = list(margins) or [0, 0] * len(sizes)
    pairs = zip(sides[::2], sides[1::2], strict=True)
    columns = [sizes, *(given or [1] * len(sizes) for given in steps)]
    if any(isinstance(item, int) and item < 1 for column in columns[1:] for item in column):
        raise ValueError("a window's stride or dilation is not positive")
    return [Axis(*row) for row in zip(*columns, pairs, strict=True)]


def padded_for(g: Lowering, value: Value, fill: Value, axes: Sequence[Axis]) -> Value:
    gaps = [dims.subtract(axis.spread, 1) for axis in axes]
    return g.padded(value, fill, [axis.margins for axis in axes], gaps)


@lowers("reduce_window")
def reduce_window(g: Lowering, op: Operation, *operands: Value) -> list[Value]:
    names = "window_dimensions", "window_strides", "base_dilations", "window_dilations", "padding"
    return windowed(g, op.regions[0], operands, window_axes(*map(op.ints, names)))


def windowed(
    g: Lowering, region: Region, operands: Sequence[Value], axes: Sequence[Axis]
) -> list[Value]:
    values, starts = operands[: len(operands) // 2], operands[len(operands) // 2 :]
    kind = reduction_kind(region, values[0].tensor.dtype) if len(values) == 1 else None
    if kind and is_neutral(starts[0], kind):
        found = _running(g, values[0], axes, kind) or _pooled(g, values[0], starts[0], axes, kind)
        if found:
            return [found]
    padded = [
        padded_for(g, value, start, axes) for value, start in zip(values, starts, strict=True)
    ]
    shape = [axis.count(g, size) for axis, size in zip(axes, padded[0].shape, strict=True)]

    def step(body: Lowering, number: Dim, state: list[Value]) -> list[Value]:
        cells = [_tap(body, value, axes, number, shape) for value in padded]
        return body.apply(region, [*state, *cells])

    initial = [start.moved((), shape) for start in starts]
    return initial if 0 in shape else repeat(g, dims.product(a.size for a in axes), initial, step)


def _tap(g: Lowering, value: Value, axes: Sequence[Axis], number: Dim, shape: list[Dim]) -> Value:
    """The cells that pass through one place of the window."""
    for place in reversed(range(value.rank)):
        axis = axes[place]
        if axis.size != 1 or axis.stride != 1:
            rest = dims.floor_divide(number, axis.size)
            offset = g.call("FloorMod", g.size(number), g.size(axis.size))
            steps = g.call("Mul", g.dense(g.iota((shape[place],), 0)), g.size(axis.stride))
            picks = g.call("Add", steps, g.call("Mul", offset, g.size(axis.dilation)))
            made = g.call("Gather", g.dense(value), picks, g.constant(place))
            sizes = facts.replaced(value.shape, place, shape[place])
            value, number = g.value(made, range(value.rank), sizes), rest
    return value


def _running(g: Lowering, value: Value, axes: Sequence[Axis], kind: str) -> Value | None:
    """JAX writes a running total as a window as long as its axis."""
    moving = [place for place, axis in enumerate(axes) if axis != Axis(1)]
    if len(moving) != 1 or kind not in ("Sum", "Prod", "Max", "Min"):
        return None
    size, order = value.shape[moving[0]], value.order
    sides = (dims.subtract(size, 1), 0)
    if axes[moving[0]] not in (Axis(size, margins=sides), Axis(size, margins=sides[::-1])):
        return None
    op = {"Sum": "Cumsum", "Prod": "Cumprod", "Max": "CumulativeMax", "Min": "CumulativeMin"}[kind]
    along, reverse = g.constant(order.index(moving[0])), axes[moving[0]].margins != sides
    items = g.dense(without_nan(g, value, kind), order)
    return g.value(g.call(op, items, along, reverse=reverse), order, value.shape)


def _pooled(
    g: Lowering, value: Value, fill: Value, axes: Sequence[Axis], kind: str
) -> Value | None:
    numbers = [item for axis in axes for item in (axis.size, axis.stride)]
    moving = [place for place, axis in enumerate(axes) if (axis.size, axis.stride) != (1, 1)]
    still = [place for place in value.order if place not in moving]
    is_plain = all(isinstance(n, int) for n in numbers) and all(a.dilation == 1 for a in axes)
    if not (is_plain and kind in ("Sum", "Max") and value.tensor.dtype.kind == "f"):
        return None
    while len(still) > 2:
        moving.append(still.pop(1))
    if not 0 < len(moving) <= 3:
        return None
    moving = [place for place in value.order if place in moving]

    def is_inner(place: int) -> bool:
        """Whether the pool itself can see to this axis's margins."""
        axis = axes[place]
        fit = all(
            isinstance(side, int) and 0 <= side < facts.known(axis.size) for side in axis.margins
        )
        return kind == "Max" and place in moving and axis.spread == 1 and fit

    outer = [Axis(1) if is_inner(place) else axis for place, axis in enumerate(axes)]
    value = padded_for(g, value, fill, outer)
    axes = [a if is_inner(i) else replace(a, margins=(0, 0)) for i, a in enumerate(axes)]
    shape = [
        a.count(g, dims.total([n, *a.margins])) for a, n in zip(axes, value.shape, strict=True)
    ]
    if 0 in shape:
        return fill.moved((), shape)
    spatial: list[int | None] = [*[None] * (2 - len(moving)), *moving]
    used = [Axis(1) if place is None else axes[place] for place in spatial]
    layout = [still[0] if still else None, *spatial, still[1] if len(still) > 1 else None]
    window = tuple(facts.known(axis.size) for axis in used)
    made = g.call(
        "Pool",
        g.dense(value, layout),
        kind="Maximum" if kind == "Max" else "Mean",
        window=window,
        sliding=sliding_along(used),
    )
    return g.value(made if kind == "Max" else g.call("Mul", made, np.prod(window)), layout, shape)


def sliding_along(axes: Sequence[Axis]) -> Sliding:
    """Their numbers are all fixed."""
    strides = tuple(facts.known(axis.stride) for axis in axes)
    dilations = tuple(facts.known(axis.dilation) for axis in axes)
    pads = tuple((facts.known(axis.margins[0]), facts.known(axis.margins[1])) for axis in axes)
    return Sliding(True, strides, dilations, pads)


@lowers("select_and_scatter")
def select_and_scatter(
    g: Lowering, op: Operation, value: Value, source: Value, start: Value
) -> Value:
    """The gradient of a pool: each window gives its share to the cell that it selects."""
    select, combine = op.regions
    sizes, strides = op.ints("window_dimensions"), op.ints("window_strides")
    axes = window_axes(sizes, strides, (), (), op.ints("padding"))
    count = dims.product(value.shape)
    numbers = padded_for(g, g.reshaped(g.iota((count,), 0), value.shape), g.filled(-1, INT32), axes)
    cells, shape = padded_for(g, value, g.filled(0, value.tensor.dtype), axes), list(source.shape)
    if reduction_kind(combine, source.tensor.dtype) != "Sum":
        raise Unsupported("a select_and_scatter that does not add")

    def step(body: Lowering, number: Dim, state: list[Value]) -> list[Value]:
        (best, at), zero = state, body.filled(0, INT32)
        new, new_at = (_tap(body, each, axes, number, shape) for each in (cells, numbers))
        holds = body.pointwise("GreaterEqual", at, zero)
        stays = body.pointwise("LogicalAnd", holds, *body.apply(select, [best, new]))
        stays = body.pointwise("LogicalOr", stays, body.pointwise("Less", new_at, zero))
        return [body.pointwise("Select", stays, *pair) for pair in ((best, new), (at, new_at))]

    blank = [g.filled(0, value.tensor.dtype, shape), g.filled(-1, INT32, shape)]
    _, chosen = repeat(g, dims.product(sizes), blank, step)
    sums = g.call("UnsortedSegmentSum", g.dense(source), g.dense(chosen), g.size(count))
    return g.pointwise("Add", g.reshaped(g.value(sums, [0], [count]), value.shape), start)
