"""Values of StableHLO, whose broadcasts and transposes are put off until some op needs them.

JAX spells out every broadcast, and lays convolutions out as their author chose. Core ops broadcast
by themselves, and their fusions expect channels last, so most of those moves need never happen.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from engine.ir.dims import Shape
from engine.ir.facts import shape
from engine.ir.graph import Tensor

# For each axis of a tensor, the value's axis that runs along it, or None if it has one element.
Layout = tuple[int | None, ...]


@dataclass(frozen=True)
class Value:
    """It repeats along the axes that `layout` lacks."""

    tensor: Tensor
    layout: Layout
    shape: Shape

    @classmethod
    def of(
        cls, tensor: Tensor, layout: Sequence[int | None] | None = None, sizes: Shape | None = None
    ) -> Value:
        """By default, the tensor as it is."""
        stored = shape(tensor)
        given = range(len(stored)) if layout is None else layout
        sizes = stored if sizes is None else sizes
        pairs = zip(given, stored, strict=True)
        axes = tuple(None if a is None or 1 in (size, sizes[a]) else a for a, size in pairs)
        return cls(tensor, axes, tuple(sizes))

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def stored_axes(self) -> list[int]:
        return [axis for axis in self.layout if axis is not None]

    @property
    def order(self) -> list[int]:
        """All of its axes, in an order that needs no transpose."""
        stored = self.stored_axes
        if stored == sorted(stored):
            return list(range(self.rank))
        others = [axis for axis in range(self.rank) if axis not in stored]
        if len(self.layout) != self.rank:
            return others + stored
        return [others.pop(0) if axis is None else axis for axis in self.layout]

    def moved(self, places: Sequence[int] | Mapping[int, int], sizes: Sequence) -> Value:
        """As a value of that shape, in which each of its axes has the place that is given."""
        layout = tuple(None if axis is None else places[axis] for axis in self.layout)
        moved = Value(self.tensor, layout, tuple(sizes))
        stored = moved.stored_axes
        if len(set(stored)) < len(stored) or not set(stored) <= set(range(moved.rank)):
            raise ValueError(f"axes {stored} do not fit a rank of {moved.rank}")
        return moved

    def without(self, axes: Sequence[int]) -> Value:
        """Those have one element each."""
        kept = [axis for axis in range(self.rank) if axis not in axes]
        return self.moved({a: i for i, a in enumerate(kept)}, [self.shape[a] for a in kept])


def common_layout(values: Sequence[Value]) -> Layout:
    """That of an operand, if the others can join it."""
    needed = {axis for value in values for axis in value.stored_axes}
    if not needed:
        return ()
    fitting = [value.layout for value in values if len(value.stored_axes) == len(needed)]
    rank = max(value.rank for value in values)
    # A 1-D convolution leaves a spare axis. A norm's statistics keep it as they meet its scale.
    spare = (v.layout for v in values if len(v.layout) > rank and v.layout[-1] is None)
    widened = [(*layout[:-1], rank - 1) for layout in spare if needed - {*layout} == {rank - 1}]
    return max(fitting or widened, key=len, default=tuple(range(rank)))


def common_shape(values: Sequence[Value]) -> Shape:
    """A size may go by several formulas. That of a tensor is the one that later ops will see."""
    sizes = list(max(values, key=lambda value: value.rank).shape)
    for value in values:
        for axis in value.stored_axes:
            sizes[axis] = sizes[axis] if isinstance(sizes[axis], int) else value.shape[axis]
    return tuple(sizes)
