"""Seeded sparse and ragged inputs."""

import numpy as np

from tests.support.oracle import floats, ints, rng_for, strings


def values_of(*shape, dtype="float32", seed=0):
    if dtype == "string":
        return strings(ints(*shape, seed=seed).astype(str).astype(object))
    if "complex" in dtype:
        return (floats(*shape, seed=seed) + 1j * floats(*shape, seed=seed + 1)).astype(dtype)
    if "float" in dtype:
        return floats(*shape, dtype=dtype, seed=seed)
    return ints(*shape, dtype=dtype, seed=seed)


def sparse(*shape, dtype="float32", density=0.5, shuffled=False, seed=0):
    rng = rng_for(shape, seed)
    indices = np.argwhere(rng.random(shape) < density)
    if shuffled:
        indices = rng.permutation(indices)
    return indices, values_of(len(indices), dtype=dtype, seed=seed), np.int64(shape)


def named(prefix, components, shape="shape"):
    names = (f"{prefix}indices", f"{prefix}values", f"{prefix}{shape}")
    return dict(zip(names, components, strict=True))


def ragged(rows, ragged_rank=1, inner=(), dtype="float32", splits_dtype="int64", seed=0):
    nested = []
    for level in range(ragged_rank):
        lengths = ints(rows, low=0, high=4, seed=(seed, level))
        nested.append(np.append(0, lengths.cumsum()).astype(splits_dtype))
        rows = int(lengths.sum())
    return nested, values_of(rows, *inner, dtype=dtype, seed=seed)
