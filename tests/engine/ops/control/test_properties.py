"""Random list programs and random nests of loops and branches, against TensorFlow."""

import numpy as np
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

from engine.ops.lists.values import TensorList
from tests.engine.ops.cases import lists
from tests.engine.ops.cases.frames import as_frames
from tests.support import oracle
from tests.support.loop_checks import assert_agrees, planned
from tests.support.oracle import floats, program

SMALL = st.integers(0, 5)
# A change, the earlier version that it applies to (counted from the latest), and a number.
CHANGES = st.tuples(
    st.sampled_from(["set", "push", "resize"]), st.sampled_from([0, 0, 0, 1, 4]), SMALL
)


def versions_after(changes, first, **apply):
    versions = [first]
    for step, (kind, age, number) in enumerate(changes):
        versions.append(apply[kind](versions[max(-1 - age, -len(versions))], number, step))
    return versions


@settings(max_examples=200)
@given(st.lists(CHANGES, max_size=40))
def test_no_write_changes_an_earlier_version(changes):
    def padded(items, length):
        return items + [None] * (length - len(items))

    wanted = versions_after(
        changes,
        [],
        set=lambda items, at, step: [*padded(items, at)[:at], step, *items[at + 1 :]],
        push=lambda items, _, step: [*items, step],
        resize=lambda items, length, _: padded(items, length)[:length],
    )
    got = versions_after(
        changes,
        TensorList(np.dtype(int), ()),
        set=lambda held, at, step: held.with_item(at, np.array(step)),
        push=lambda held, _, step: held.with_item(held.length, np.array(step)),
        resize=lambda held, length, _: held.resized(length),
    )
    assert [held.items() for held in got] == wanted


@given(st.lists(CHANGES, max_size=8), st.lists(st.integers(0, 3), min_size=1, max_size=3))
def test_list_programs(changes, shape):
    def build(x, item):
        versions = versions_after(
            changes,
            lists.listed(x),
            set=lambda held, at, step: lists.put(
                held, at, item + step, resize_if_index_out_of_bounds=True
            ),
            push=lambda held, _, step: lists.push(held, item + step),
            resize=lambda held, length, _: lists.resize(held, length),
        )
        return [lists.stack(held, tf.constant(shape[1:], tf.int32)) for held in versions]

    inputs = floats(*shape), floats(*shape[1:], seed=1)
    oracle.check(program(build, *inputs, falls_back=True), oracle.EACH_BACKEND)


NESTS = st.recursive(
    st.sampled_from(["sin", "swap", "add"]),
    lambda inner: st.tuples(
        st.sampled_from(["then", "if p", "if q", "if data", "while"]), inner, inner
    ),
    max_leaves=6,
)


def run_nest(nest, a, b, inputs):
    if isinstance(nest, str):
        return {
            "sin": lambda: (tf.sin(a), b),
            "swap": lambda: (b, a),
            "add": lambda: (a + b, b - 1),
        }[nest]()
    kind, first, second = nest
    if kind == "then":
        return run_nest(second, *run_nest(first, a, b, inputs), inputs)
    if kind == "while":
        _, a, b = tf.while_loop(
            lambda i, *_: i < inputs["n"],
            lambda i, *ab: (i + 1, *run_nest(first, *ab, inputs)),
            (0, a, b),
        )
        return run_nest(second, a, b, inputs)
    predicate = tf.reduce_sum(a) > 0.123 if kind == "if data" else inputs[kind[-1]]
    return tf.cond(
        predicate, lambda: run_nest(first, a, b, inputs), lambda: run_nest(second, a, b, inputs)
    )


@settings(max_examples=40)
@given(NESTS)
def test_nests_of_tf1_control_flow(nest):
    @as_frames()
    def build(a, b, p, q, n):
        return run_nest(nest, a, b, {"p": p, "q": q, "n": n})

    pair = floats(2), floats(2, seed=1)
    traced = oracle.trace(program(build, *pair, np.True_, np.True_, np.int32(0)))
    signature = planned(traced)
    for p, q, n in [(True, False, 2), (False, True, 1), (True, True, 0)]:
        assert_agrees(signature, traced, [*pair, np.array(p), np.array(q), np.array(n, np.int32)])
