"""CSR matrices and seeded samplers against TensorFlow, over drawn sizes and attributes."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tests.engine.ops.cases import csr_matrices, random_crops, sequences
from tests.engine.ops.sparse_samples import sparse, values_of
from tests.support.oracle import HOST_VARIANTS, check, floats

REFERENCE = HOST_VARIANTS
seeds = st.integers(0, 999)
sizes = st.integers(1, 6)
batches = st.lists(st.integers(1, 3), max_size=1)
dtypes = st.sampled_from(csr_matrices.DTYPES)
densities = st.sampled_from([0, 0.2, 0.6, 1])
turns = st.sampled_from(["", "transpose", "adjoint"])


@given(batches, sizes, sizes, sizes, dtypes, densities, turns, turns, st.booleans(), st.booleans())
def test_products(batch, rows, inner, columns, dtype, density, turn_a, turn_b, flipped, conjugated):
    flags = {f"{turn}_{side}": True for side, turn in (("a", turn_a), ("b", turn_b)) if turn}
    left = *batch, *((inner, rows) if turn_a else (rows, inner))
    right = *batch, *((columns, inner) if turn_b else (inner, columns))
    a, b = sparse(*left, dtype=dtype, density=density), sparse(*right, dtype=dtype, seed=1)
    check(csr_matrices.times_sparse(a, b, **flags), REFERENCE)
    flags |= {"transpose_output": flipped, "conjugate_output": conjugated}
    check(csr_matrices.times_dense(a, values_of(*right, dtype=dtype), **flags), REFERENCE)


@given(batches, st.integers(1, 14), dtypes, densities, seeds)
def test_cholesky(batch, size, dtype, density, seed):
    matrix = csr_matrices.definite(*batch, size, dtype=dtype, density=density / 2, seed=seed)
    order = np.int32(floats(*batch, size, seed=seed).argsort())
    check(csr_matrices.cholesky(matrix, order), REFERENCE)


def ranges(low, high):
    return st.lists(st.floats(low, high), min_size=2, max_size=2).map(sorted)


@given(st.integers(0, 500), st.integers(0, 500), ranges(0.2, 4), ranges(0.01, 1), seeds)
def test_crops(height, width, ratios, areas, seed):
    drawn = random_crops.seeded(
        image_size=np.int32([height, width, 3]),
        aspect_ratio_range=ratios,
        area_range=areas,
        min_object_covered=seed / 1000,
        seed=[seed, 1],
    )
    check(drawn, REFERENCE)


@given(st.integers(1, 300), st.integers(1, 40), st.integers(0, 2**29))
def test_sobol_points(dim, count, skip):
    check(sequences.sobol(dim, count, skip, tolerance=0), REFERENCE)


@given(st.integers(0, 62), seeds, st.integers(2, 20))
def test_shuffled_indices(bits, seed, half_rounds):
    largest = 2**bits + seed % 3
    drawn = sequences.shuffle(
        [0, 1, largest - 1], largest, (seed, -seed, 5), rounds=2 * half_rounds
    )
    check(drawn, REFERENCE)
