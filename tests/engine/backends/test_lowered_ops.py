"""Ops that the CPU back end builds from others, at the values where that could go wrong."""

import numpy as np
import pytest
import tensorflow as tf

from engine.runtime.plan import REFERENCE
from tests.support.oracle import check, engine_signature, floats, ints, program, trace

ODD = np.float32([np.nan, np.inf, -np.inf, -0.0, 1e-30, -1e-8, 0.99, -1, 1, 88, 89, -200])
BYTES = np.int8([[127] * 64, [-128] * 64, [127, -128] * 32])


def patches(size, stride, rate, padding):
    settings = [[1, n, n + 1, 1] for n in (size, stride, rate)]
    return program(lambda x: tf.image.extract_patches(x, *settings, padding), floats(2, 9, 11, 2))


def byte_product(left, right):
    return tf.raw_ops.BatchMatMulV3(x=left, y=right, Tout=tf.int32, adj_y=True)


def positions(x):
    return tf.range(tf.cast(tf.shape(x)[0], tf.float32)) + x


def relative_error(got, want):
    np.testing.assert_allclose(got[0], want[0], 1e-6)


CASES = {
    "expm1": program(tf.math.expm1, ODD, compare=relative_error),
    "asinh": program(tf.asinh, ODD, compare=relative_error),
    "acosh": program(tf.acosh, ODD),
    "atanh": program(tf.atanh, ODD, compare=relative_error),
    "buckets": program(lambda x: tf.raw_ops.Bucketize(input=x, boundaries=[-1, 0, 0, 1]), ODD),
    "buckets of integers": program(
        lambda x: tf.raw_ops.Bucketize(input=x, boundaries=[0.5, 2.0**24]),
        np.int64([0, 1, 2**24 - 1, 2**24 + 1]),
    ),
    "roll past the size": program(lambda x: tf.roll(x, [-7, 4, 1], [0, -1, 0]), ints(3, 5)),
    "patches that overlap": patches(3, 1, 1, "SAME"),
    "patches with gaps": patches(2, 3, 2, "VALID"),
    "patches past the edge": patches(3, 2, 2, "SAME"),
    "largest bytes": program(byte_product, BYTES, BYTES),
    "largest constant bytes": program(lambda x: byte_product(x, BYTES), BYTES),
    "band": program(lambda x: tf.linalg.band_part(x, 1, 2), floats(2, 4, 5)),
    "diagonal": program(lambda x: tf.linalg.diag(x, padding_value=3), ODD.reshape(3, 4)),
    "positions": program(positions, floats(5)),
}


@pytest.mark.parametrize("name", CASES)
def test_lowered_as_tensorflow_computes_it(name):
    check(CASES[name])
    signature = engine_signature(trace(CASES[name]), "cpu", lambda shape: (None, *shape[1:]))
    assert all(step.backend != REFERENCE for step in signature.plan.steps)


def test_band_wider_than_the_matrix_is_rejected():
    check(program(lambda x: tf.linalg.band_part(x, 5, 0), floats(4, 5), fails=True))
