"""Pooling by a ratio that is no integer, over cells whose borders are drawn at random."""

from collections.abc import Callable
from copy import copy
from functools import partial

import numpy as np

from engine.dtypes import Array
from engine.errors import InvalidInput
from engine.ir.op import Effect
from engine.ops.arguments import of_rank
from engine.ops.context import Context
from engine.ops.operands import finite_extremes
from engine.ops.random.distributions import shuffled
from engine.ops.random.draws import NodeGenerator
from engine.ops.random.philox import Philox, to_uniform
from engine.ops.registry import op

_FLOAT64 = np.dtype(np.float64)


def _borders(size: int, count: int, regular: bool, reserve: Callable[[int], Philox]) -> Array:
    """`count + 1` positions from 0 to `size`, by Graham's two rules (arXiv:1412.6071)."""
    least, longer = divmod(size, count)
    if not longer:
        return np.arange(count + 1) * least
    if regular:
        ratio = size / count
        room = min((least + 2) / ratio - 1, (size + 1 - least) / ratio - (count - 1))
        shift = reserve(1).draw(to_uniform, 1, _FLOAT64)[0] * room
        inner = np.ceil(ratio * (np.arange(1, count) + shift)) - 1
        return np.array([0, *inner, size], np.int64)
    widths = shuffled(reserve(-(-count // 4)), least + (np.arange(count) < longer))
    return np.cumsum([0, *widths])


def fractional_pool(
    combine: np.ufunc,
    images: Array,
    *,
    pooling_ratio: tuple[float, ...],
    pseudo_random: bool,
    overlapping: bool,
    deterministic: bool,
    seed: int,
    seed2: int,
    context: Context,
    node_name: str,
) -> list[Array]:
    sizes = np.array(of_rank(images, 4, "value").shape, np.float32)
    if len(pooling_ratio) != 4 or min(pooling_ratio) < 1 or pooling_ratio[::3] != (1, 1):
        raise InvalidInput(f"pooling_ratio must be [1, y, x, 1], none below 1: {pooling_ratio}.")
    counts = (sizes / np.array(pooling_ratio, np.float32)).astype(int).tolist()
    if not all(counts):
        raise InvalidInput(f"Shape {images.shape} is too small for the ratio {pooling_ratio}.")
    if not deterministic and (seed or seed2):
        raise InvalidInput("Seeds may be set only if deterministic is.")
    first = context.resource(("fractional", node_name), lambda: NodeGenerator(seed, seed2))
    reserve = copy(first).reserve if deterministic else NodeGenerator(0, 0).reserve

    borders, cells = [], np.ones((1, 1, 1, 1), images.dtype)
    for axis in (1, 2):
        size = images.shape[axis]
        borders.append(edges := _borders(size, counts[axis], pseudo_random, reserve))
        pooled, widths = combine.reduceat(images, edges[:-1], axis, images.dtype), np.diff(edges)
        if overlapping:  # each cell but the last also takes the first line of the next
            shared = pooled[(*[slice(None)] * axis, slice(-1))]
            combine(shared, images.take(edges[1:-1], axis), out=shared)
            widths[:-1] += 1
        images, cells = pooled, cells * widths.reshape(-1, *[1] * (3 - axis))
    if combine is np.add:
        is_real = images.dtype.kind == "f"
        images = images / cells if is_real else np.sign(images) * (np.abs(images) // cells)
    else:
        images = np.fmax(images, finite_extremes(images.dtype)[0])
    return [images, *borders]


op("FractionalMaxPool", effect=Effect.RANDOM)(partial(fractional_pool, np.fmax))
op("FractionalAvgPool", effect=Effect.RANDOM)(partial(fractional_pool, np.add))
