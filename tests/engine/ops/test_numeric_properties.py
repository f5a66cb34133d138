"""The numeric ops against TensorFlow, on drawn shapes, dtypes and attributes."""

import dataclasses

import numpy as np
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, mutually_broadcastable_shapes

from tests.engine.ops.numeric import values
from tests.support import oracle
from tests.support.oracle import case, floats, ints

sizes = st.integers(0, 4)
shapes = array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=3)
batches = array_shapes(min_dims=0, max_dims=2, min_side=0, max_side=2)
dtypes = st.sampled_from(["float32", "float64", "int32", "int64"])
seeds = st.integers(0, 1000)


def ops(names):
    return st.sampled_from(names.split())


def agree(op, **arguments):
    """The same answer, or a refusal from both."""
    checked = case(op, **arguments)
    refused = dataclasses.replace(checked, fails=True)
    try:
        oracle.tensorflow_answer(oracle.trace(refused))
    except tf.errors.OpError:
        checked = refused
    oracle.check(checked)


@given(
    ops("AddV2 Sub Mul Div FloorDiv FloorMod TruncateMod Pow Maximum Less Equal SquaredDifference"),
    mutually_broadcastable_shapes(num_shapes=2, max_dims=4, min_side=0).map(lambda s: s[0])
    | st.tuples(shapes, shapes),
    dtypes,
)
def test_binary(op, both, dtype):
    agree(op, x=values(*both[0], dtype=dtype), y=values(*both[1], dtype=dtype, low=0, seed=1))


@given(ops("Erf Erfc Sigmoid Lgamma Digamma Rsqrt BesselJ1 Dawsn FresnelSin Spence"), shapes)
def test_unary(op, shape):
    agree(op, x=values(*shape, dtype="float64"))


@given(ops("Softmax LogSoftmax"), shapes)
def test_softmax(op, shape):
    agree(op, logits=values(*shape, dtype="float32"))


@given(shapes, st.integers(0, 4), dtypes)
def test_select(shape, rank, dtype):
    x, y = (values(*shape, dtype=dtype, seed=seed) for seed in range(2))
    agree("Select", condition=values(*shape[:rank], dtype="bool"), x=x, y=y)


@given(
    ops("Sum Prod Mean Max Min"),
    shapes,
    st.lists(st.integers(-3, 2), max_size=2),
    dtypes,
    st.booleans(),
)
def test_reduction(op, shape, axes, dtype, keep_dims):
    agree(op, input=values(*shape, dtype=dtype), axis=np.int32(axes), keep_dims=keep_dims)


@given(ops("ArgMax ArgMin"), shapes, st.integers(-2, 1), dtypes)
def test_arg_reduction(op, shape, axis, dtype):
    agree(op, input=values(*shape, dtype=dtype), dimension=np.int32(axis))


@given(ops("Cumsum Cumprod"), shapes, st.integers(-2, 1), dtypes, st.booleans(), st.booleans())
def test_scan(op, shape, axis, dtype, exclusive, reverse):
    x = values(*shape, dtype=dtype)
    agree(op, x=x, axis=np.int32(axis), exclusive=exclusive, reverse=reverse)


@given(ops("Sum Prod Max Min"), st.lists(st.integers(-1, 4)), batches, dtypes, sizes)
def test_segments(kind, ids, row, dtype, count):
    data, ids = values(len(ids), *row, dtype=dtype), np.int32(ids)
    agree(f"UnsortedSegment{kind}", data=data, segment_ids=ids, num_segments=np.int32(count + 2))
    agree(f"Segment{kind}", data=data, segment_ids=np.sort(np.abs(ids)))


@given(ops("Sum Mean SqrtN"), st.lists(sizes), batches, st.integers(-1, 6))
def test_sparse_segments(kind, ids, row, count):
    agree(
        f"SparseSegment{kind}WithNumSegments",
        data=floats(5, *row),
        indices=ints(len(ids), low=0, high=5),
        segment_ids=np.sort(np.int32(ids)),
        num_segments=np.int32(count),
    )


@given(batches, sizes, st.booleans(), st.booleans())
def test_bincount(shape, size, weighted, binary):
    weights = values(*(shape if weighted else [0]), dtype="float32")
    counted = ints(*shape, low=0, high=4)
    agree(
        "DenseBincount", input=counted, size=np.int32(size), weights=weights, binary_output=binary
    )


@given(batches, batches, st.tuples(sizes, sizes, sizes), dtypes, st.booleans(), st.booleans())
def test_batch_mat_mul(left, right, sides, dtype, adj_x, adj_y):
    x, y = values(*left, *sides[:2], dtype=dtype), values(*right, *sides[1:], dtype=dtype)
    agree("BatchMatMulV2", x=x.mT if adj_x else x, y=y.mT if adj_y else y, adj_x=adj_x, adj_y=adj_y)


@given(st.lists(st.tuples(batches, st.text("abcd", max_size=3)), min_size=1, max_size=2), st.data())
def test_einsum(operands, data):
    size = dict(zip("abcd", data.draw(st.tuples(sizes, sizes, sizes, sizes)), strict=True))
    labels = data.draw(st.permutations(sorted({c for _, term in operands for c in term})))
    output = "".join(labels[: data.draw(sizes)])
    equation = ",".join(f"...{term}" for _, term in operands) + f"->{output}..."
    inputs = [values(*batch, *map(size.get, term), dtype="float32") for batch, term in operands]
    agree("Einsum", inputs=inputs, equation=equation)


@given(ops("Cholesky MatrixInverse MatrixDeterminant Lu Qr MatrixSquareRoot"), batches, sizes)
def test_matrix_function(op, batch, size):
    agree(op, input=floats(*batch, size, size, dtype="float64") + 9 * np.eye(size))


@given(ops("MatrixSolve MatrixTriangularSolve"), batches, sizes, sizes, st.booleans())
def test_solve(op, batch, size, columns, adjoint):
    matrix = floats(*batch, size, size, dtype="float64") + 9 * np.eye(size)
    agree(op, matrix=matrix, rhs=floats(*batch, size, columns, dtype="float64"), adjoint=adjoint)


@given(ops("RFFT IRFFT"), batches, st.integers(1, 9), st.integers(1, 9))
def test_real_fft(op, batch, size, length):
    x = values(*batch, size, dtype="float32" if op == "RFFT" else "complex64")
    agree(op, input=x, fft_length=np.int32([length]))


@given(st.integers(1, 20), st.integers(2, 6), st.integers(1, 8), st.booleans(), seeds)
def test_beam_search(steps, classes, width, merge, seed):
    agree(
        "CTCBeamSearchDecoder",
        inputs=floats(steps, 4, classes, dtype="float64", seed=seed),
        sequence_length=ints(4, low=1, high=steps + 1),
        beam_width=width,
        top_paths=min(width, 2),
        merge_repeated=merge,
        tolerance=1e-6,  # TensorFlow adds probabilities in float32
    )


@given(
    ops("StatelessRandomUniform StatelessRandomNormal StatelessTruncatedNormal"),
    shapes,
    st.sampled_from(["float16", "float32", "float64"]),
    st.tuples(*[st.integers(-(2**63), 2**63 - 1)] * 2),
)
def test_stateless_random(op, shape, dtype, seed):
    agree(op, shape=np.int32(shape), seed=np.int64(seed), dtype=dtype)


@given(
    ops("Args Vars"), st.integers(-50, 10), st.integers(1, 60), st.integers(2, 16), st.booleans()
)
def test_fake_quantisation(kind, low, span, bits, narrow):
    agree(
        f"FakeQuantWithMinMax{kind}",
        inputs=np.arange(-99, 99, dtype="float32") / 20,
        min=low / 10,
        max=(low + span) / 10,
        num_bits=bits,
        narrow_range=narrow,
    )
