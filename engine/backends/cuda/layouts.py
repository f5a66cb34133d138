"""Arithmetic on shapes and strides. NumPy's own would pin each size that is on a tape."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import accumulate, zip_longest
from operator import mul
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from engine.backends.cuda.tape import current
from engine.dtypes import Array, DType
from engine.ir.decline import Decline, require
from engine.ir.op import Runner

Sizes = tuple[int, ...]


def are_same(one: Sizes, other: Sizes) -> bool:
    """For a short cut. Only a yes is guarded, so sizes that meet by chance need no new trace."""
    return one is other or ([*map(current, one)] == [*map(current, other)] and one == other)


def dense_strides(shape: Sizes) -> Sizes:
    beyond = [*accumulate(reversed(shape[1:]), mul, initial=1)][::-1]
    return tuple(step if size > 1 else 0 for size, step in zip(shape, beyond, strict=False))


def broadcast_shapes(*shapes: Sizes) -> Sizes:
    result = []
    for column in zip_longest(*map(reversed, shapes), fillvalue=1):
        size, *others = [each for each in column if current(each) != 1 or each != 1] or [1]
        if any(other is not size and other != size for other in others):
            raise Decline(f"shapes {shapes} do not broadcast")
        result.append(size)
    return tuple(result[::-1])


def reshaped_strides(old: Sizes, strides: Sizes, new: Sizes) -> Sizes | None:
    """None if the elements would have to move. The shapes hold equally many."""
    axes = [(size, stride) for size, stride in zip(old, strides, strict=True) if size > 1]
    result: list[int] = []
    run = taken = step = 1  # a run of evenly spaced old elements, and how many of them are used
    for size in reversed(new):
        if not size > 1:
            result.append(0)
            continue
        if current(taken) == current(run) and taken == run:
            (run, step), taken = axes.pop(), 1
        result.append(step * taken)
        taken *= size
        while current(run) < current(taken):
            count, stride = axes.pop()
            if stride != step * run:
                return None
            run *= count
    # Each choice above is borne out by an equality, so none needs a guard of its own.
    return tuple(result[::-1]) if taken == run else None


@lru_cache
def order_after(function: Callable[..., Array], rank: int, *arguments: Any) -> Sizes:
    """The order in which a function, such as `np.moveaxis`, leaves an array's axes."""
    return function(np.empty(range(rank)), *arguments).shape


def blank(shape: Sizes, dtype: DType) -> Array:
    """Zeros that take no memory."""
    return np.broadcast_to(np.zeros((), dtype), shape)


def probe_views(
    kernel: Runner, shape: Sizes, dtype: DType, before: Sequence[Array], after: Sequence[Array]
) -> tuple[list[Any], Array]:
    """Each result's shape and first coordinates, and the steps by old axis, result and new axis.

    The kernel is tried on one array for each axis, whose addresses tell the coordinate on it.
    """
    width, starts, steps = dtype.itemsize, [], []
    for axis in range(max(len(shape), 1)):
        line = np.empty(shape[axis : axis + 1], dtype)
        strides = [width * (other == axis) for other in range(len(shape))]
        results = kernel(*before, as_strided(line, shape, strides, writeable=False), *after)
        require(all(np.may_share_memory(x, line) for x in results), "a part of a tensor is empty")
        starts.append([(x.ctypes.data - line.ctypes.data) // width for x in results])
        steps.append([np.multiply(x.strides, np.greater(x.shape, 1)) // width for x in results])
    places = [(x.shape, [each[i] for each in starts[: len(shape)]]) for i, x in enumerate(results)]
    return places, np.array(steps, np.int64)[: len(shape)]
