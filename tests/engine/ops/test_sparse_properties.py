"""Sparse and ragged kernels against TensorFlow, over drawn shapes, dtypes and attributes."""

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from tests.engine.ops.sparse_samples import named, ragged, sparse, values_of
from tests.support.oracle import EACH_BACKEND, check, ints, program

raw = tf.raw_ops
seeds = st.integers(0, 99)
densities = st.sampled_from([0, 0.3, 0.7, 1])
any_dtype = st.sampled_from(["float32", "float16", "int64", "uint8", "bool", "complex64", "string"])
numbers = st.sampled_from(["float32", "float64", "int16", "int32", "int64"])


def shapes(least_rank=1, least_size=0):
    return st.lists(st.integers(least_size, 4), min_size=least_rank, max_size=3)


def agree(function, *inputs):
    check(program(function, *inputs), EACH_BACKEND)


def tensor_of(components):
    return tf.SparseTensor(*components)


@given(shapes(), any_dtype, densities, st.booleans(), seeds)
def test_layout(shape, dtype, density, shuffled, seed):
    def run(indices, values, dense_shape, default):
        return (
            raw.SparseToDense(
                sparse_indices=indices,
                output_shape=dense_shape,
                sparse_values=values,
                default_value=default,
                validate_indices=not shuffled,
            ),
            raw.SparseFillEmptyRows(
                indices=indices, values=values, dense_shape=dense_shape, default_value=default
            ),
            raw.SparseReorder(**named("input_", (indices, values, dense_shape))),
            raw.SparseReshape(
                input_indices=indices, input_shape=dense_shape, new_shape=[1, *shape[::-1]]
            ),
        )

    tensor = sparse(*shape, dtype=dtype, density=density, shuffled=shuffled, seed=seed)
    agree(run, *tensor, values_of(1, dtype=dtype).reshape(()))


@given(shapes(least_size=1), any_dtype, densities, seeds, st.data())
def test_joining_and_cutting(shape, dtype, density, seed, data):
    axis = data.draw(st.integers(-len(shape), len(shape) - 1))
    parts = data.draw(st.integers(1, shape[axis]))
    start, size = (ints(len(shape), dtype="int64", low=0, high=n, seed=seed) for n in (3, 6))

    def run(*components):
        pieces = tf.sparse.split(tensor_of(components), parts, axis)
        joined = tf.sparse.concat(axis, [*pieces[::-1], pieces[0]])
        return pieces, joined, tf.sparse.slice(joined, start, size)

    agree(run, *sparse(*shape, dtype=dtype, density=density, seed=seed))


@given(shapes(least_size=1), numbers, densities, st.booleans(), seeds, st.data())
def test_arithmetic(shape, dtype, density, keep, seed, data):
    axes = data.draw(st.lists(st.integers(-len(shape), len(shape) - 1), unique=True, max_size=3))
    dense_shape = [size if data.draw(st.booleans()) else 1 for size in shape]

    def run(a, b, dense):
        reduction = named("input_", a) | {"reduction_axes": np.int32(axes), "keep_dims": keep}
        a, b = tensor_of(a), tensor_of(b)
        return (
            [reduce(**reduction) for reduce in (raw.SparseReduceSum, raw.SparseReduceMaxSparse)],
            [tf.sparse.add(a, b, 1), tf.sparse.maximum(a, b), tf.sparse.minimum(a, b), a * dense],
        )

    a, b = sparse(*shape, dtype=dtype, density=density), sparse(*shape, dtype=dtype, seed=seed)
    agree(run, list(a), list(b), values_of(*dense_shape, dtype=dtype))


@given(shapes(2, 1), st.sampled_from(["int8", "uint16", "int64", "string"]), densities, seeds)
def test_sets_and_sequences(shape, dtype, density, seed):
    def run(a, b):
        a, b = tensor_of(a), tensor_of(b)
        return (
            [
                combine(a, b)
                for combine in (tf.sets.union, tf.sets.intersection, tf.sets.difference)
            ],
            [tf.sets.size(b), tf.edit_distance(a, b, normalize=bool(seed % 2))],
        )

    a = sparse(*shape, dtype=dtype, density=density, seed=seed)
    agree(run, list(a), list(sparse(*shape[:-1], 9, dtype=dtype, seed=seed)))


@given(st.integers(1, 4), st.integers(1, 6), numbers, st.booleans(), seeds)
def test_counts(rows, size, dtype, binary, seed):
    (splits,), values = ragged(rows, dtype="int64", seed=seed)
    weights = values_of(0 if binary else len(values), dtype=dtype.replace("16", "32"))

    def run(splits, values, weights):
        shared = {"splits": splits, "values": values, "weights": weights, "binary_output": binary}
        return (
            raw.RaggedBincount(size=np.int64(size), **shared),
            raw.RaggedCountSparseOutput(maxlength=size if seed % 2 else -1, **shared),
        )

    agree(run, splits, abs(values), weights)


@given(
    st.integers(0, 4),
    st.integers(1, 3),
    st.lists(st.integers(1, 2), max_size=2),
    any_dtype,
    st.sampled_from(["int32", "int64"]),
    seeds,
)
def test_ragged(rows, ragged_rank, inner, dtype, splits_dtype, seed):
    sizes = [None if n < 0 else n for n in ints(ragged_rank + 1, low=-3, high=5, seed=seed)]
    chosen = ints(2, min(rows, 2), low=0, high=max(rows, 1), seed=seed)

    def run(splits, values):
        tensor = tf.RaggedTensor.from_nested_row_splits(values, splits, validate=False)
        encoded = raw.RaggedTensorToVariant(
            rt_nested_splits=splits, rt_dense_values=values, batched_input=True
        )
        return (
            raw.RaggedTensorToTensor(
                shape=np.int64([-1 if n is None else n for n in sizes + inner]),
                values=values,
                default_value=values_of(1, dtype=dtype).reshape(()),
                row_partition_tensors=splits,
                row_partition_types=["ROW_SPLITS"] * ragged_rank,
            ),
            tensor.to_sparse(),
            tf.gather(tensor, chosen),
            raw.RaggedTensorFromVariant(
                encoded_ragged=encoded,
                input_ragged_rank=ragged_rank - 1,
                output_ragged_rank=ragged_rank,
                Tvalues=values.dtype,
                Tsplits=splits_dtype,
            ),
        )

    agree(run, *ragged(rows, ragged_rank, inner, dtype, splits_dtype, seed))


@pytest.mark.parametrize("dtype", ["int32", "int64", "float32", "float64"])
def test_ragged_range(dtype):
    starts, limits, deltas = (values_of(50, dtype=dtype, seed=seed) for seed in range(3))
    agree(tf.ragged.range, starts, limits, np.where(abs(deltas) < 0.2, 1, deltas))
