"""The lengths of a ragged tensor's rows, in the other forms that ops return."""

import numpy as np

from engine.dtypes import Array


def row_splits(lengths: Array) -> Array:
    splits = np.zeros(len(lengths) + 1, np.int64)
    lengths.cumsum(out=splits[1:])
    return splits


def row_indices(lengths: Array) -> tuple[Array, Array]:
    """The indices and the dense shape of a sparse matrix with these rows."""
    splits = row_splits(lengths)
    indices = np.empty((splits[-1], 2), np.int64)
    indices[:, 0] = np.arange(len(lengths)).repeat(lengths)
    indices[:, 1] = np.arange(splits[-1]) - splits[:-1].repeat(lengths)
    return indices, np.array([len(lengths), lengths.max(initial=0)], np.int64)
