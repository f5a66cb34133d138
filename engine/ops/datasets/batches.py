"""Datasets that join elements, or split them."""

import itertools
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial

import numpy as np

from engine.dtypes import Array
from engine.errors import InvalidInput
from engine.ops.arguments import filled, of_rank, scalar, vector
from engine.ops.datasets.dataset import (
    UNKNOWN,
    Dataset,
    Element,
    Holdings,
    as_variant,
    dataset_op,
    positive,
    rows_of,
    up_to,
)

_Join = Callable[[Sequence[Array]], Array]


def _batches(
    source: Dataset, sizes: Iterable[int], drops: bool, joins: Iterable[_Join]
) -> Iterator[Element]:
    elements = iter(source)
    for size in sizes:
        taken = up_to(size, elements)
        if len(taken) == size or (taken and not drops):
            yield [
                join(column) for column, join in zip(zip(*taken, strict=True), joins, strict=False)
            ]
        if len(taken) < size:
            return


def _batched(
    source: Dataset, size: Array, flags: Sequence[Array], joins: Iterable[_Join]
) -> Dataset:
    """`flags` end with `drop_remainder`, if the op has it."""
    length, count = positive(size, "batch_size"), source.cardinality
    drops = bool(flags) and scalar(flags[-1], "drop_remainder")
    count = count if count < 0 else count // length if drops else -(-count // length)
    return Dataset(lambda: _batches(source, itertools.repeat(length), drops, joins), count)


def _stacked(parts: Sequence[Array]) -> Array:
    if odd := [part.shape for part in parts if part.shape != parts[0].shape]:
        raise InvalidInput(f"Elements of shapes {parts[0].shape} and {odd[0]} cannot be batched.")
    return np.stack(parts)


def _padded(padded_shape: list[int], padding: Array, parts: Sequence[Array]) -> Array:
    for part in parts:
        pairs = zip(part.shape, padded_shape, strict=False)
        if part.ndim != len(padded_shape) or any(size > most != -1 for size, most in pairs):
            raise InvalidInput(
                f"An element of shape {part.shape} cannot be padded to {padded_shape}."
            )
    sizes = [
        max(part.shape[axis] for part in parts) if size == -1 else size
        for axis, size in enumerate(padded_shape)
    ]
    joined = filled([len(parts), *sizes], padding, padding.dtype)
    for row, part in enumerate(parts):
        joined[row : row + 1][:, *map(slice, part.shape)] = part
    return joined


@dataset_op("BatchDataset", "BatchDatasetV2", "ParallelBatchDataset")
def batch(source: Dataset, size: Array, *flags: Array) -> Dataset:
    return _batched(source, size, flags, itertools.repeat(_stacked))


@dataset_op("PaddedBatchDataset", "PaddedBatchDatasetV2")
def padded_batch(
    source: Dataset, size: Array, shapes: list[Array], paddings: list[Array], *flags: Array
) -> Dataset:
    joins = [
        partial(_padded, vector(shape, "A padded shape"), of_rank(padding, 0, "A padding value"))
        for shape, padding in zip(shapes, paddings, strict=True)
    ]
    return _batched(source, size, flags, joins)


@dataset_op("UnbatchDataset")
def unbatch(source: Dataset) -> Dataset:
    count = source.cardinality
    size = next((shape[0] for shape in source.shapes if shape and shape[0] is not None), None)
    count = count if count < 0 else count * size if size else UNKNOWN
    return Dataset(lambda: (row for element in source for row in rows_of(element)), count)


@dataset_op("RebatchDatasetV2")
def rebatch(source: Dataset, batch_sizes: Array, drop_remainder: Array) -> Dataset:
    sizes = [positive(np.array(size), "A batch size") for size in batch_sizes.flat]
    drops, joins = scalar(drop_remainder, "drop_remainder"), itertools.repeat(_stacked)
    return Dataset(lambda: _batches(unbatch(source), itertools.cycle(sizes), drops, joins))


@dataset_op("WindowDataset")
def window(
    source: Dataset, size: Array, shift: Array, stride: Array, drop_remainder: Array
) -> Dataset:
    step, gap = positive(shift, "shift"), positive(stride, "stride")
    span, drops = (positive(size, "size") - 1) * gap + 1, scalar(drop_remainder, "drop_remainder")

    def of_one(parts: Sequence[Array]) -> Array:
        return as_variant(Dataset(lambda: ([part] for part in parts), len(parts), (None,)))

    def windows() -> Iterator[Element]:
        elements, holdings, held = iter(source), Holdings(), deque[Element]()
        while True:
            held += map(holdings.add, up_to(span - len(held), elements))
            if len(held) < (span if drops else 1):
                return
            yield list(map(of_one, zip(*list(held)[::gap], strict=True)))
            for _ in range(step):
                if held:
                    holdings.remove(held.popleft())
                elif next(elements, None) is None:
                    return

    if (count := source.cardinality) >= 0:
        count = max((count - span) // step + 1, 0) if drops else -(-count // step)
    return Dataset(windows, count)
