"""Which loops and branches may be batched. Each refusal is shown to be needed."""

import numpy as np
import pytest
import tensorflow as tf

from tests.engine.ops.cases.frames import as_frames
from tests.engine.ops.cases.variables import then
from tests.support import oracle
from tests.support.loop_checks import assert_agrees, call, planned
from tests.support.oracle import floats, program

tf1 = tf.compat.v1
X = floats(3, 4) * np.float32([[0.1], [1], [9]])
LENGTHS = np.int32([0, 2, 3])


def over_rows(x, item, index=lambda i: i):
    count = tf.shape(x)[0]

    def body(i, items):
        return i + 1, items.write(index(i), item(i))

    return tf.while_loop(lambda i, _: i < count, body, (0, tf.TensorArray(x.dtype, count)))[
        1
    ].stack()


def repeat(x, step, goes_on=lambda i, x: i < 3):
    return tf.while_loop(goes_on, lambda i, x: (i + 1, step(x)), (0, x))[1]


def shrink(x):
    return repeat(x, lambda x: x / 2, lambda _, x: tf.reduce_any(tf.abs(x) > 1))


def over_time(x):
    return tf.transpose(tf.scan(lambda total, step: tf.tanh(total) + step, tf.transpose(x)))


def swap_later(x):
    """The rows mix only in the second iteration."""
    return tf.while_loop(
        lambda i, *_: i < 2, lambda i, a, b: (i + 1, b, a - tf.reduce_mean(a, 0)), (0, x, x)
    )[1]


def to_longest(x, lengths, idle=lambda state: state, padding=0.0):
    """As `dynamic_rnn` builds its loop."""
    width, filler = tf.shape(x)[1], tf.fill(tf.shape(x), padding)
    bound = tf.minimum(width, tf.maximum(1, tf.reduce_max(lengths, 0)))

    def body(t, state, outputs):
        new = tf.tanh(state + x)
        done = t >= lengths
        return (
            t + 1,
            tf1.where(done, idle(state), new),
            outputs.write(t, tf1.where(done, filler, new)),
        )

    start = (0, x, tf.TensorArray(x.dtype, width))
    _, state, outputs = tf.while_loop(lambda t, *_: t < bound, body, start)
    return state, tf.transpose(outputs.stack(), [1, 0, 2])


def checked(x):
    return then(tf.Assert(tf.reduce_all(x < 99), [tf.reduce_mean(x)]), lambda: x + 1)


BATCHABLE = {
    "map_fn": lambda x: tf.map_fn(lambda row: tf.sort(row) - tf.reduce_mean(row), x),
    "map_fn of a loop that follows its row": lambda x: tf.map_fn(shrink, x),
    "map_fn of two tensors": lambda x: tf.map_fn(
        lambda p: p[0] * p[1], (x, -x), fn_output_signature=x.dtype
    ),
    "a loop that indexes the batch": lambda x: over_rows(x, lambda i: x[i] * tf.gather(x, i)),
    "a fixed number of steps": lambda x: repeat(x, tf.tanh),
    "a condition that is not a count": lambda x: repeat(x, tf.tanh, lambda i, _: i * i < 9),
    "a scan over time": over_time,
    "an assertion": checked,
    "up to the longest row": to_longest,
}
MIXING = {
    "until every row is small": shrink,
    "as often as there are rows": lambda x: repeat(x, tf.tanh, lambda i, x: i < tf.shape(x)[0]),
    "a body that mixes": lambda x: repeat(x, lambda x: x - tf.reduce_mean(x, 0)),
    "a body that mixes later": swap_later,
    "a scan over the batch": lambda x: tf.scan(tf.add, x),
    "map_fn that sees the batch": lambda x: tf.map_fn(lambda row: row + tf.reduce_sum(x), x),
    "map_fn that sees its size": lambda x: tf.map_fn(
        lambda r: r * tf.cast(tf.shape(x)[0], x.dtype), x
    ),
    "a row's position": lambda x: over_rows(x, lambda i: x[i] + tf.cast(i, x.dtype)),
    "another row": lambda x: over_rows(x, lambda i: x[i // 2]),
    "another place": lambda x: over_rows(x, lambda i: x[i], lambda i: tf.shape(x)[0] - 1 - i),
    "a branch that the batch chooses": lambda x: tf.cond(
        tf.reduce_all(x < 1), lambda: x, lambda: -x
    ),
    "extra steps change the state": lambda x, n: to_longest(x, n, idle=lambda state: state / 2),
    "extra steps write no zeros": lambda x, n: to_longest(x, n, padding=1.0),
}
TAKE_LENGTHS = {
    "up to the longest row",
    "extra steps change the state",
    "extra steps write no zeros",
}


@pytest.mark.parametrize(
    "spelling", [lambda build: build, lambda build: as_frames()(build)], ids=["TF2", "TF1"]
)
@pytest.mark.parametrize("name", BATCHABLE | MIXING)
def test_a_graph_is_batched_if_its_rows_stay_apart(name, spelling):
    inputs = [X, LENGTHS][: 1 + (name in TAKE_LENGTHS)]
    traced = oracle.trace(program(spelling((BATCHABLE | MIXING)[name]), *inputs))
    signature = planned(traced)
    assert_agrees(signature, traced, inputs)
    alone = [call(signature, [array[row : row + 1] for array in inputs]) for row in range(len(X))]
    pairs = zip(call(signature, inputs), zip(*alone, strict=True), strict=True)
    stay_apart = all(np.allclose(whole, np.concatenate(rows), atol=1e-5) for whole, rows in pairs)
    assert stay_apart == (name in BATCHABLE)
    assert (signature.unbatchable_reason is None) == stay_apart, signature.unbatchable_reason
