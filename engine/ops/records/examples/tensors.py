"""Columns as the dense, sparse and ragged tensors that the parsing ops return."""

import math
from collections.abc import Sequence

import numpy as np

from engine.dtypes import STRING, Array
from engine.errors import InvalidInput
from engine.limits import check_allocation
from engine.ops.records.examples.columns import Column, ListColumn, feature_error
from engine.ops.row_lengths import row_indices, row_splits

Shape = tuple[int | None, ...]


def dense(column: Column, shape: Shape, default: Array) -> Array:
    """A first size of None pads every record to the longest."""
    if shape and shape[0] is None:
        return _padded(column, _known(shape[1:]), default)
    sizes = _known(shape)
    batch, size = len(column.counts), math.prod(sizes)
    if default.size and default.shape != sizes:
        raise InvalidInput(f"A default of shape {default.shape} does not fit shape {sizes}.")
    if size and column.uniform == size:
        return column.values.reshape(batch, *sizes)
    if (wrong := column.counts != column.present * size).any():
        row = int(wrong.argmax())
        problem = f"has {column.counts[row]} values, but the model reads {size}"
        raise feature_error(column.key, row, problem)
    if not default.size and not column.present.all():
        raise feature_error(column.key, int(column.present.argmin()), "is required but missing")
    result = np.empty(check_allocation((batch, *sizes), column.values.dtype), column.values.dtype)
    if result.size:
        result[...] = default
        result[column.present] = column.values.reshape(-1, *sizes)
    return result


def _known(shape: Shape) -> tuple[int, ...]:
    if None in shape:
        raise InvalidInput(f"Only a feature's first size may be unknown, but it has {shape}.")
    return shape  # type: ignore[return-value]


def _padded(column: Column, step: tuple[int, ...], padding: Array) -> Array:
    if padding.size != 1:
        raise InvalidInput(f"The padding must be one value, but has shape {padding.shape}.")
    size = math.prod(step)
    if (wrong := column.counts % size != 0).any():
        row = int(wrong.argmax())
        problem = f"has {column.counts[row]} values, which is no multiple of {size}"
        raise feature_error(column.key, row, problem)
    return _pad(column.values, column.counts // max(size, 1), step, padding.reshape(()))


def _pad(values: Array, lengths: Array, step: tuple[int, ...], padding: Array) -> Array:
    shape = check_allocation((len(lengths), lengths.max(initial=0), *step), values.dtype)
    result = np.full(shape, padding, values.dtype)
    result[np.arange(shape[1]) < lengths[:, None]] = values.reshape(lengths.sum(), *step)
    return result


def sparse(columns: Sequence[Column], batched: bool) -> list[Array]:
    """All the indices, then all the values, then all the shapes."""
    shared: dict[int, tuple[Array, Array]] = {}  # most features have one value in every record
    indices, shapes = [], []
    for column in columns:
        if column.uniform < 0 or column.uniform not in shared:
            where, shape = row_indices(column.counts)
            shared[column.uniform] = (where, shape) if batched else (where[:, 1:], shape[1:])
        where, shape = shared[column.uniform]
        indices.append(where)
        shapes.append(shape)
    return [*indices, *(column.values for column in columns), *shapes]


def ragged(columns: Sequence[Column]) -> list[Array]:
    """All the values, then all the row splits."""
    return [*(c.values for c in columns), *(row_splits(c.counts) for c in columns)]


def dense_list(column: ListColumn, shape: Shape, optional: bool) -> Array:
    step = _known(shape)
    if not optional and not column.present.all():
        raise feature_error(column.key, int(column.present.argmin()), "is required but missing")
    if (wrong := column.counts != math.prod(step)).any():
        first = wrong.argmax()
        row = int(column.steps.cumsum().searchsorted(first, "right"))
        problem = f"has {column.counts[first]} values in a step, but the model reads {step}"
        raise feature_error(column.key, row, problem)
    dtype = column.values.dtype
    return _pad(column.values, column.steps, step, np.array(b"" if dtype == STRING else 0, dtype))


def sparse_lists(columns: Sequence[ListColumn], batched: bool) -> list[Array]:
    indices, shapes, first = [], [], 0 if batched else 1
    for column in columns:
        (steps, outer), (within, inner) = row_indices(column.steps), row_indices(column.counts)
        indices.append(np.column_stack([steps[within[:, 0]], within[:, 1]])[:, first:])
        shapes.append(np.append(outer, inner[1])[first:])
    return [*indices, *(column.values for column in columns), *shapes]


def ragged_lists(columns: Sequence[ListColumn]) -> list[Array]:
    return [
        *(column.values for column in columns),
        *(row_splits(column.steps) for column in columns),
        *(row_splits(column.counts) for column in columns),
    ]
