"""TF1's control flow, which the importer turns into If and While."""

from contextlib import contextmanager

import numpy as np
import tensorflow as tf

from tests.engine.ops.cases import control_flow
from tests.engine.ops.cases.variables import then
from tests.support.oracle import floats, program

raw, tf1, I32 = tf.raw_ops, tf.compat.v1, np.int32
X, BOTH = floats(3, 2), (np.True_, np.False_)


@contextmanager
def as_frames():
    tf1.disable_control_flow_v2()
    try:
        yield
    finally:
        tf1.enable_control_flow_v2()


def v1(build, *inputs, ops="Switch Merge", fails=False):
    scalars = " ".join(str(value) for value in inputs if not value.ndim)
    name = f"{build.__name__} {scalars}"
    return program(as_frames()(build), *inputs, ops=ops.split(), id=name, fails=fails)


def two_results(p, x):
    def shared():
        y = tf.tanh(x)
        return y, y + 1, 3

    return tf.cond(p, shared, lambda: (x, x[:1], 4))


def one_predicate_twice(p, x):
    first = tf.cond(p, lambda: x + 1, lambda: x * 2)
    return tf.cond(p, lambda: tf.cond(p, lambda: -first, lambda: x[9]), lambda: first * first)


def nested(p, q, x):
    return tf.cond(p, lambda: tf.cond(q, lambda: (x, -x), lambda: (x * 3, x)), lambda: (x + 1, x))


def only_the_taken_branch_runs(p, x):
    return tf.cond(p, lambda: x, lambda: tf.gather(x, 7))


def assertion(p, x):
    return then(tf.Assert(p, [x]), lambda: x + 1)


def assertion_in_a_branch(p, x):
    return tf.cond(p, lambda: x, lambda: assertion(tf.reduce_all(x > 0), x))


def one_side(p, x):
    return raw.Switch(data=x, pred=p)[1] + 1


def merge_three(p, q, x):
    no, yes = raw.Switch(data=x, pred=p)
    only_p, both = raw.Switch(data=yes, pred=q)
    return raw.Merge(inputs=[-no, only_p + 1, both * 2])


def trigger(p, x):
    return then(then(one_side(p, x), raw.ControlTrigger), lambda: x + 1)


def assign_in_a_branch(p, x):
    variable = tf1.Variable(X, use_resource=False)
    done = tf.cond(p, lambda: tf1.assign_add(variable, x), lambda: x)
    return then(done, lambda: variable.read_value() + 0)


def merge_references(p, x):
    first, second = (tf1.Variable(value, use_resource=False)._ref() for value in (X, -X))
    sides = [raw.RefSwitch(data=first, pred=p)[0], raw.RefSwitch(data=second, pred=p)[1]]
    return raw.AssignAdd(ref=raw.RefMerge(inputs=sides)[0], value=x)


def assign_in_a_loop(steps, x):
    variable = tf1.Variable(X, use_resource=False)
    (done,) = tf.while_loop(
        lambda i: i < steps, lambda i: then(tf1.assign_add(variable, x), lambda: i + 1), [0]
    )
    return then(done, lambda: tf1.assign_add(variable, x))


def carry_a_reference(steps, x):
    reference = tf1.Variable(X, use_resource=False)._ref()
    _, last = tf.while_loop(
        lambda i, _: i < steps, lambda i, r: (i + 1, raw.AssignAdd(ref=r, value=x)), (0, reference)
    )
    return last


def triangle(steps, x):
    def row(i, total):
        def cell(j, total):
            return j + 1, tf.cond(tf.equal(j % 2, 0), lambda: total + x, lambda: total * 0.5)

        return i + 1, tf.while_loop(lambda j, _: j <= i, cell, (0, total))[1]

    return tf.while_loop(lambda i, _: i < steps, row, (0, x))


def loop_in_a_branch(p, x):
    return tf.cond(p, lambda: triangle(2, x)[1], lambda: -x)


def frame_without_a_loop(x):
    return raw.Exit(data=-raw.Enter(data=x, frame_name="once"))


def mapped(x):
    return tf.map_fn(lambda row: row * tf.reduce_sum(row), x)


def scanned(x):
    return tf.scan(lambda total, row: tf.tanh(total) + row, x)


def gradient_of_a_branch(p, x):
    return tf.gradients(tf.sin(tf.cond(p, lambda: tf.sin(tf.exp(x)), lambda: tf.cos(x))), x)


def gradient_of_a_loop(x):
    return tf.gradients(tf.scan(lambda total, row: tf.sin(tf.add_n([total, row])), x), x)


LOOP = "Enter Merge Switch LoopCond NextIteration Exit"
CASES = [
    *(
        v1(build, p, X)
        for p in BOTH
        for build in (two_results, one_predicate_twice, loop_in_a_branch)
    ),
    *(v1(build, p, q, X) for p in BOTH for q in BOTH for build in (nested, merge_three)),
    *(
        v1(b, p, X, fails=not p)
        for p in BOTH
        for b in (only_the_taken_branch_runs, assertion, assertion_in_a_branch)
    ),
    *(v1(one_side, p, X, ops="Switch", fails=not p) for p in BOTH),
    v1(one_side, np.array([True]), X, ops="Switch", fails=True),
    v1(trigger, np.False_, X, ops="ControlTrigger"),
    *(v1(assign_in_a_branch, p, X, ops="RefSwitch") for p in BOTH),
    *(v1(merge_references, p, X, ops="RefSwitch RefMerge") for p in BOTH),
    v1(assign_in_a_loop, I32(3), X, ops="RefEnter"),
    v1(carry_a_reference, I32(3), X, ops="RefEnter RefMerge RefSwitch RefNextIteration RefExit"),
    *(v1(build, I32(n), X, ops=LOOP) for n in (0, 3) for build in (triangle, control_flow.grow)),
    *(
        v1(build, X, ops=LOOP)
        for build in (control_flow.halve_until_small, control_flow.prefixes, mapped, scanned)
    ),
    v1(frame_without_a_loop, X, ops="Enter Exit"),
    *(v1(gradient_of_a_branch, p, X) for p in BOTH),
    v1(gradient_of_a_loop, X, ops="StackPushV2 TensorArrayGradV3"),
]
