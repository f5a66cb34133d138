"""Ops that put values into bins."""

import numpy as np

from engine.dtypes import Array
from engine.errors import InvalidInput
from engine.limits import check_allocation
from engine.ops.operands import check_same_shapes, int_scalar, widen
from engine.ops.registry import op


@op("DenseBincount")
def dense_bincount(values: Array, size: Array, weights: Array, *, binary_output: bool) -> Array:
    if values.ndim > 2:
        raise InvalidInput(f"The input must have rank 2 or less, but has shape {values.shape}.")
    if weights.size:
        check_same_shapes(values, weights)
    if values.size and values.min() < 0:
        raise InvalidInput(f"Values must not be negative, but one is {values.min()}.")
    weights = widen(weights)
    shape = check_allocation((*values.shape[:-1], int_scalar(size, "size")), weights.dtype)
    bins = np.zeros(shape, weights.dtype)
    kept = values < size
    where: Array = values[kept] + (np.nonzero(kept)[0] * shape[-1] if values.ndim == 2 else 0)
    if binary_output:
        bins.ravel()[where] = 1
    else:
        np.add.at(bins.ravel(), where, weights[kept] if weights.size else bins.dtype.type(1))
    return bins


@op("Bincount")
def bincount(values: Array, size: Array, weights: Array) -> Array:
    if weights.size:
        check_same_shapes(values, weights)
    return dense_bincount(values.ravel(), size, weights.ravel(), binary_output=False)


@op("HistogramFixedWidth")
def histogram_fixed_width(values: Array, value_range: Array, nbins: Array) -> Array:
    if value_range.shape != (2,) or not value_range[0] < value_range[1]:
        raise InvalidInput(f"The range must be two rising values, but is {value_range}.")
    if (count := int_scalar(nbins, "nbins")) <= 0:
        raise InvalidInput(f"nbins must be positive, but is {count}.")
    if np.isnan(values).any():
        raise InvalidInput("The values of a histogram must not be NaN.")
    check_allocation([count], np.intp)
    low, high = value_range
    step = float(high) / count - float(low) / count
    offsets = np.maximum(values.ravel(), low).astype(np.float64) - float(low)
    return np.bincount(np.minimum(offsets / step, count - 1).astype(np.intp), minlength=count)


@op("Bucketize")
def bucketize(x: Array, *, boundaries: tuple[float, ...]) -> Array:
    edges = np.array(boundaries, np.float32)
    if (edges[1:] < edges[:-1]).any():
        raise InvalidInput(f"The boundaries must be sorted, but are {edges}.")
    return edges.searchsorted(x.astype(np.float32) if x.dtype.kind == "i" else x, "right")
