"""What the rules do with values: lay them out, combine them, cut and pad them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from engine.dtypes import DType
from engine.frontends.stablehlo.scope import INT32
from engine.frontends.stablehlo.sizes import SizedScope
from engine.frontends.stablehlo.values import Layout, Value, common_layout, common_shape
from engine.ir import dims, facts
from engine.ir.dims import Dim, Shape
from engine.ir.graph import Tensor

_ALL: tuple[Dim, Dim | None] = (0, None)


class ArrayScope(SizedScope):
    def filled(self, item: Any, dtype: DType, shape: Sequence[Dim] = ()) -> Value:
        return Value(self.constant(item, dtype), (), tuple(shape))

    def iota(self, shape: Shape, axis: int) -> Value:
        steps = self.call("Range", self.constant(0), self.size(shape[axis]), 1)
        return self.value(steps, [axis], shape)

    def value(self, tensor: Tensor, layout: Sequence[int | None], shape: Sequence[Dim]) -> Value:
        """An op's result, whose shape the rule knows even where the op's own rule cannot tell."""
        sizes = tuple(1 if axis is None else shape[axis] for axis in layout)
        if tensor.shape is None:
            tensor.shape = sizes
        return Value.of(tensor, layout, tuple(shape))

    def arranged(self, value: Value, layout: Sequence[int | None]) -> Tensor:
        """With its axes in those places, and one element along those where it repeats."""
        tensor, stored = self.local(value.tensor), value.stored_axes
        wanted = [axis if axis in stored else None for axis in layout]
        order = [axis for axis in wanted if axis is not None]
        if wanted == list(value.layout):
            return tensor
        ones = [place for place, axis in enumerate(value.layout) if axis is None]
        if order != stored and len(wanted) == len(value.layout):
            moves = [ones.pop(0) if axis is None else value.layout.index(axis) for axis in wanted]
            return self.call("Transpose", tensor, self.constant(moves))
        if ones:
            tensor = self.call("Squeeze", tensor, squeeze_dims=tuple(ones))
        if order != stored:
            tensor = self.call("Transpose", tensor, self.constant(list(map(stored.index, order))))
        for place, axis in enumerate(wanted):
            if axis is None:
                tensor = self.call("ExpandDims", tensor, self.constant(place))
        return tensor

    def dense(self, value: Value, layout: Sequence[int | None] | None = None) -> Tensor:
        """The same, with every element. By default the axes are in the value's own order."""
        layout = range(value.rank) if layout is None else layout
        stored = value.stored_axes
        sizes = [1 if axis is None else value.shape[axis] for axis in layout]
        if all(axis in stored or size == 1 for axis, size in zip(layout, sizes, strict=True)):
            return self.arranged(value, layout)
        tensor = self.arranged(value, layout if stored else ())
        count = dims.product(sizes)
        if (
            tensor.symbolic_value is not None
            and isinstance(count, int)
            and count <= facts.MAX_CONTENT
        ):
            items = np.broadcast_to(tensor.symbolic_value, tuple(map(facts.known, sizes)))
            return self.of_sizes(items, tensor.dtype)
        if not stored:
            return self.call("Fill", self.extents(sizes), tensor, dtype=tensor.dtype)
        return self.call("BroadcastTo", tensor, self.extents(sizes))

    def sizes(self, value: Value) -> list[Dim]:
        """The elements of a small integer value."""
        tensor = self.dense(value)
        if tensor.dtype.kind not in "iu":
            raise ValueError("a size is not an integer")
        if tensor.dtype.name not in ("int32", "int64"):
            tensor = self.cast(tensor, INT32)
        found = list(facts.sizes(tensor))
        self.learn(tensor)
        return found

    def pointwise(self, build: Callable[..., Tensor] | str, *values: Value, **attrs: Any) -> Value:
        """`build` gets tensors that broadcast against each other. It may be an op's name."""
        layout = common_layout(values)
        tensors = [self.arranged(value, self._fitting(value, layout)) for value in values]
        made = (partial(self.call, build, **attrs) if isinstance(build, str) else build)(*tensors)
        return self.value(made, layout if made.rank != 0 else (), common_shape(values))

    @staticmethod
    def _fitting(value: Value, layout: Layout) -> Layout:
        """Fusions expect a lone number to have no axes, but a mean to keep its own."""
        keeps_axes = len(value.layout) == len(layout) and not value.tensor.is_constant
        return layout if value.stored_axes or keeps_axes else ()

    def reshaped(self, value: Value, shape: Sequence[Dim]) -> Value:
        old, new = ([a for a, n in enumerate(s) if n != 1] for s in (value.shape, shape))
        if not value.stored_axes:
            return Value(value.tensor, value.layout, tuple(shape))
        if [value.shape[axis] for axis in old] == [shape[axis] for axis in new]:
            return value.moved(dict(zip(old, new, strict=True)), shape)
        made = self.call("Reshape", self.dense(value), self.extents(shape))
        return self.value(made, range(len(shape)), shape)

    def sliced(
        self, value: Value, starts: Sequence[Dim], sizes: Sequence[Dim], steps: Sequence[int] = ()
    ) -> Value:
        """`sizes` count the elements from each start, before `steps` thin them out."""
        steps = steps or [1] * value.rank
        cuts = list(zip(starts, sizes, steps, value.shape, strict=True))
        shape = [dims.floor_divide(dims.add(size, step - 1), step) for _, size, step, _ in cuts]
        stored = [(0, 1, 1, 1) if axis is None else cuts[axis] for axis in value.layout]
        tensor = value.tensor
        spans = [_ALL if (a, n) == (0, whole) else (a, n) for a, n, _, whole in stored]
        cut_sizes = (
            n for cut, span in zip(stored, spans, strict=True) if span != _ALL for n in cut
        )
        # StridedSlice clamps its bounds, so its result's size is certain only if all are fixed.
        if any(isinstance(size, dims.Size) for size in cut_sizes):
            lengths = [-1 if size is None else size for _, size in spans]
            firsts = self.vector([start for start, _ in spans])
            tensor = self.call("Slice", tensor, firsts, self.extents(lengths))
            spans = [_ALL] * len(spans)
        strides = [step for _, _, step, _ in stored]
        if any(size is not None for _, size in spans) or set(strides) - {1}:
            whole = sum(1 << place for place, (_, size) in enumerate(spans) if size is None)
            bounds: list[Any] = [
                [a for a, _ in spans],
                [dims.add(a, n or 0) for a, n in spans],
                strides,
            ]
            tensor = self.call(
                "StridedSlice", tensor, *map(self.vector, bounds), begin_mask=whole, end_mask=whole
            )
        return self.value(tensor, value.layout, shape)

    def cut(self, value: Value, axis: int, start: Dim, size: Dim) -> Value:
        starts = facts.replaced((0,) * value.rank, axis, start)
        return self.sliced(value, starts, facts.replaced(value.shape, axis, size))

    def reversed(self, value: Value, axes: Sequence[int]) -> Value:
        places = [place for place, axis in enumerate(value.layout) if axis in axes]
        made = self.call("Reverse", value.tensor, self.constant(places)) if places else value.tensor
        return self.value(made, value.layout, value.shape)

    def joined(self, values: Sequence[Value], axis: int) -> Value:
        if len(values := [v for v in values if v.shape[axis] != 0] or values[:1]) == 1:
            return values[0]
        order, shape = values[0].order, list(values[0].shape)
        shape[axis] = dims.total(value.shape[axis] for value in values)
        parts = [self.dense(value, order) for value in values]
        made = self.call("Concat", *parts, self.constant(order.index(axis)), N=len(parts))
        return self.value(made, order, shape)

    def padded(
        self,
        value: Value,
        fill: Value,
        margins: Sequence[Sequence[Dim]],
        gaps: Sequence[Dim] = (),
    ) -> Value:
        """A negative margin cuts. `gaps` go between the elements."""
        for axis, gap in enumerate(gaps):
            value = self._spread(value, fill, axis, gap) if gap != 0 else value
        added = [[self.larger(side, 0) for side in pair] for pair in margins]
        shape = [dims.total([n, *pair]) for n, pair in zip(value.shape, margins, strict=True)]
        if any(side != 0 for pair in added for side in pair):
            order = value.order
            table = self.of_sizes(np.array([added[axis] for axis in order], object))
            made = self.call("Pad", self.dense(value, order), table, self.dense(fill))
            grown = [dims.total([n, *pair]) for n, pair in zip(value.shape, added, strict=True)]
            value = self.value(made, order, grown)
        starts = [
            dims.subtract(kept[0], pair[0]) for kept, pair in zip(added, margins, strict=True)
        ]
        return self.sliced(value, starts, shape)

    def _spread(self, value: Value, fill: Value, axis: int, gap: Dim) -> Value:
        shape, size = value.shape, value.shape[axis]
        apart = value.moved(
            [a + (a > axis) for a in range(value.rank)], facts.replaced(shape, axis, size, 1)
        )
        margins = [(0, gap if a == axis + 1 else 0) for a in range(apart.rank)]
        length = dims.product([size, dims.add(gap, 1)])
        flat = self.reshaped(self.padded(apart, fill, margins), facts.replaced(shape, axis, length))
        return self.cut(flat, axis, 0, self.larger(dims.subtract(length, gap), 0))
