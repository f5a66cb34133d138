"""Strategies and comparisons that the tests of array ops share."""

import numpy as np
import tensorflow as tf
from hypothesis import strategies as st

from engine.dtypes import BFLOAT16
from tests.support import oracle

NUMBERS = ["float32", "float64", "float16", BFLOAT16, "int32", "int64", "uint8", "int16"]
EVERY_DTYPE = ["float32", "string", "int64", "bool", "complex64", *NUMBERS]


def tensor(shape, dtype="float32", seed=0):
    """Whole numbers, so that sums are exact in every dtype."""
    values = oracle.ints(*shape, low=0, high=20, seed=seed)
    if dtype == "string":
        return oracle.strings(values.astype(str))
    return np.asarray(values % 2 if dtype == "bool" else values).astype(dtype)


def shapes(least_rank=0, most_rank=4):
    sizes = st.sampled_from([3, 2, 1, 4, 2, 3, 0])
    return st.lists(sizes, min_size=least_rank, max_size=most_rank).map(tuple)


def tensors(least_rank=0, most_rank=4, dtypes=EVERY_DTYPE):
    return st.builds(tensor, shapes(least_rank, most_rank), st.sampled_from(dtypes))


def integers(count, low, high):
    return st.lists(st.integers(low, high), min_size=count, max_size=count).map(np.int32)


def axes(rank):
    return st.integers(-rank, rank - 1)


def agree(op, /, **arguments):
    """We give TensorFlow's answer, or we refuse the inputs if it does."""
    failing = oracle.case(op, fails=True, **arguments)
    try:
        oracle.tensorflow_answer(oracle.trace(failing))
    except tf.errors.OpError:
        oracle.check(failing)
    else:
        oracle.check(oracle.case(op, **arguments))


def compiled(op, /, *, id="", **arguments):
    """A case that XLA answers, for what TensorFlow's own CPU kernels lack."""
    fed = {name: value for name, value in arguments.items() if isinstance(value, np.ndarray)}
    fixed = {name: getattr(v, "value", v) for name, v in arguments.items() if name not in fed}

    @tf.function(jit_compile=True, autograph=False)
    def run(*values):
        return getattr(tf.raw_ops, op)(**dict(zip(fed, values, strict=True)), **fixed)

    def build(*values):
        return run(*map(tf.ensure_shape, values, (value.shape for value in fed.values())))

    return oracle.program(build, *fed.values(), ops=[op], id=id)


def check_equivalent(ours, theirs):
    """For a case that TensorFlow cannot run on a CPU, and one of the same meaning that it can."""
    wanted, traced = oracle.tensorflow_answer(oracle.trace(theirs)), oracle.trace(ours)
    inputs = {f"in{i:03}": array for i, array in enumerate(traced.feeds.values())}
    for name, device, declare in oracle.VARIANTS:
        results = oracle.engine_signature(traced, device, declare)(inputs)
        for got, want in zip(results.values(), wanted, strict=True):
            oracle.assert_same(got, want, where=name)
