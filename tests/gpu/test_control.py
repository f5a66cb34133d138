"""Regions between the host's loops and state, against TensorFlow itself."""

import numpy as np
import tensorflow as tf

from tests.gpu.stand_in import stand_in
from tests.support import oracle

X, WEIGHTS = oracle.floats(3, 4), oracle.floats(4, 4, low=-1, high=1)
TF32_TOLERANCE = 1e-2


def load(function, *inputs):
    traced = oracle.trace(oracle.program(function, *inputs))
    return traced, oracle.engine_signature(traced, "cuda", lambda shape: [None] * len(shape))


def test_a_stateful_signature_has_one_home_and_each_write_happens_once():
    def accumulate(x):
        total = tf.Variable(np.zeros(4, np.float32))
        return tf.tanh(total.assign_add(tf.reduce_sum(x @ WEIGHTS, 0)) / 16)

    with stand_in(gpus=2) as machine:
        traced, signature = load(accumulate, X)
        with tf.compat.v1.Session(graph=traced.graph) as session:
            session.run(traced.init)
            for rows in (3, 2, 3, 1, 3):
                (wanted,) = session.run(traced.outputs, dict.fromkeys(traced.feeds, X[:rows]))
                oracle.assert_same(signature({"in000": X[:rows]})["out000"], wanted, TF32_TOLERANCE)
        assert signature.placement.gpus() == ["cuda:0"]
    assert signature.placement.gpu_calls and signature.placement.fallbacks == {"op": 1}
    assert not machine.devices[1].allocations


def test_the_body_of_a_loop_runs_on_the_device():
    def repeat(x, count):
        def step(i, state):
            return i + 1, tf.tanh(state @ WEIGHTS + tf.cast(i, tf.float32) / 8)

        return tf.while_loop(lambda i, _: i < count, step, [0, x])[1]

    with stand_in() as machine:
        traced, signature = load(repeat, X, np.int32(6))
        machine.calls.clear()
        results = signature({"in000": X, "in001": np.int32(6)})
    oracle.assert_same(results["out000"], oracle.tensorflow_answer(traced)[0], TF32_TOLERANCE)
    assert signature.placement.fallbacks == {"op": 1}
    assert machine.calls["gemm 77 of float32"] and signature.placement.gpu_calls >= 6
