"""The spellings of transformers' TensorFlow classes, and the work that a classifier can skip."""

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.compiler.tf2xla.python import xla

from engine.backends.cpu.native.writer import Writer
from engine.ir.graph import Graph
from engine.rewrite.fuse.composites import Attention
from engine.rewrite.fuse.search import find_composites
from native.binding import best_library
from tests.support import oracle
from tests.support.oracle import floats, program

X, MASK = floats(2, 5, 8), np.float32([[1, 1, 1, 0, 0], [0, 0, 0, 0, 0]])
W = floats(6, 8, 8) / 2
FREE = [("free sizes", "cpu", lambda shape: (None, None, *shape[2:]))]


def checked(function, *inputs, **expectations):
    """The nodes that run when the batch and the number of steps are free."""
    case = program(function, *inputs, **expectations)
    oracle.check(case, oracle.EACH_BACKEND)
    traced = oracle.trace(case)
    signature = oracle.engine_signature(traced, *FREE[0][1:])
    results = signature(dict(zip(signature.inputs, traced.feeds.values(), strict=True)))
    for got, wanted in zip(results.values(), oracle.tensorflow_answer(traced), strict=True):
        oracle.assert_same(got, wanted, case.tolerance, "with free sizes")
    return [node for step in signature.plan.steps for node in step.nodes]


def dense(x, matrix):
    rows = tf.reshape(x, [-1, 8]) @ matrix
    return tf.reshape(rows, tf.concat([tf.shape(x)[:-1], [8]], 0)) + matrix[0]


def block(x, mask):
    batch, steps = tf.shape(x)[0], tf.shape(x)[1]
    q, k, v = (
        tf.transpose(tf.reshape(dense(x, matrix), [batch, -1, 2, 4]), [0, 2, 1, 3])
        for matrix in W[:3]
    )
    scores = tf.matmul(q * 0.5, k, transpose_b=True)
    scores -= 1e30 * (1 - tf.reshape(mask, [batch, 1, 1, steps]))
    mixed = tf.transpose(tf.nn.softmax(scores + 1e-9) @ v, [0, 2, 1, 3])
    x = dense(tf.reshape(mixed, [batch, -1, 8]), W[3]) + x
    x = tf.nn.batch_normalization(x, *tf.nn.moments(x, -1, keepdims=True), 0.0, 1.0, 1e-3)
    return dense(tf.nn.gelu(dense(x, W[4])), W[5]) + x


def whole_layers(nodes):
    """How many products with weights go through every step."""
    products = [node for node in nodes if node.op == "Dot" and node.inputs[1].is_constant]
    assert all(node.inputs[0].rank == 3 and node.inputs[1].rank == 2 for node in products)
    steps = [node.outputs[0].shape[1] for node in products]
    full = next(t.shape[1] for node in nodes for t in node.inputs if t.is_input and t.rank == 3)
    return steps.count(full)


@pytest.mark.parametrize(
    ("read", "whole"),
    [
        pytest.param(lambda y: y[:, 0], 2, id="first step"),
        pytest.param(lambda y: y[:, -1], 2, id="last step"),
        pytest.param(lambda y: y[:, 1:2, :], 2, id="slice of one step"),
        pytest.param(lambda y: tf.gather(y, 2, axis=1), 2, id="gathered"),
        pytest.param(lambda y: y[:, 0] + y[:, 1], 6, id="two steps"),
        pytest.param(lambda y: (y[:, 0], y), 6, id="also returned"),
        pytest.param(lambda y: y[:, :, 0], 6, id="one column"),
    ],
)
def test_only_keys_and_values_are_needed_of_other_steps(read, whole):
    nodes = checked(lambda x, mask: read(block(x, mask)), X, MASK)
    assert whole_layers(nodes) == whole
    found = find_composites(Graph([], nodes, [])).values()
    assert sum(isinstance(each, Attention) for group in found for each in group) == 1


@pytest.mark.parametrize(
    ("function", "other"),
    [
        pytest.param(lambda x, _: dense(x, W[0])[:, 5], X, id="step past the end"),
        pytest.param(lambda x, y: (dense(x, W[0]) + y)[:, 0], X[:, :3], id="lengths differ"),
    ],
)
def test_errors_in_skipped_steps_remain(function, other):
    traced = tf.function(function, input_signature=[tf.TensorSpec([None, None, 8])] * 2)
    oracle.check(program(traced, X, other, fails=True), FREE)


def test_a_sum_that_broadcasts_along_the_steps():
    checked(lambda x, y: dense(dense(x, W[0]) + y, W[1])[:, 3], X, X[:, :1])


def test_one_step_inside_a_loop():
    def repeated(x):
        def body(count, x):
            return count + 1, x + dense(x, W[0])[:, -1][:, None]

        return tf.while_loop(lambda count, _: count < 3, body, [0, x])[1]

    checked(repeated, X)


def test_tied_embeddings_are_a_matrix():
    nodes = checked(lambda x: tf.matmul(x, W[:1], transpose_b=True), X)
    assert whole_layers(nodes) == 1


@pytest.mark.parametrize(("cut", "joins"), [(-1, 0), (-2, 2)])
def test_a_cache_is_not_joined_only_to_be_cut(cut, joins):
    def step(cache, place):
        pair = [tf.concat([old, old[:, :, :1] * 2], -2) for old in tf.unstack(cache, 2)]
        both = tf.stack(pair)
        return xla.dynamic_update_slice(both[:, :, :, :cut], both[:, :, :, cut:], place[:, 0])

    case = program(step, floats(2, 3, 2, 5, 4), np.int32([[0], [0], [0], [2], [0]]))
    assert not oracle.check(case, oracle.EACH_BACKEND)
    steps = oracle.engine_signature(oracle.trace(case), "host", lambda shape: shape).plan.steps
    assert sum(node.op == "Concat" for step in steps for node in step.nodes) == joins
    assert "reference" not in {step.backend for step in steps}


@pytest.mark.parametrize("steps", [1, 5, 19])
def test_a_causal_mask_that_multiplies(monkeypatch, steps):
    """A query that sees only padding gives weight to the keys ahead of it, as in GPT-2."""

    def attend(x, mask):
        heads = tf.transpose(tf.reshape(x, [tf.shape(x)[0], -1, 2, 4]), [0, 2, 1, 3])
        scores = tf.matmul(heads, heads, transpose_b=True) / 2
        queries, keys = (tf.range(tf.shape(scores)[axis]) for axis in (2, 3))
        seen = tf.cast(queries[:, None] >= keys, tf.float32)
        scores = scores * seen - 100 * (1 - seen) - 100 * (1 - mask[:, None, None])
        return tf.nn.softmax(scores) @ heads

    written, write = [], Writer.op
    monkeypatch.setattr(Writer, "op", lambda *given: written.append(given[1]) or write(*given))
    checked(attend, floats(2, steps, 8), np.float32(np.arange(steps) >= [[0], [3]]))
    assert ("Attention" in written) == (best_library() is not None)
