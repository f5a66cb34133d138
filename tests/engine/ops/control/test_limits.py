"""What loops may cost, and what is known about the shapes in and after them."""

import time

import numpy as np
import pytest
import tensorflow as tf

from engine import errors, limits
from engine.ops.lists.values import TensorList
from tests.engine.ops.cases import lists
from tests.engine.ops.cases.frames import as_frames, scanned
from tests.support import oracle
from tests.support.loop_checks import call, planned
from tests.support.oracle import floats, program

X, MANY = floats(2, 300), np.array(2**31 - 1, np.int32)
SPELLINGS = pytest.mark.parametrize(
    "spelling", [lambda f: f, lambda f: as_frames()(f)], ids=["TF2", "TF1"]
)


def counted(steps, x):
    return tf.while_loop(lambda i, _: i < steps, lambda i, x: (i + 1, -x), (0, x))[1]


def endless(steps, x):
    return tf.while_loop(lambda _: steps > 0, lambda x: [-x], [x])


def hoard(steps, x):
    start = (0, tf.TensorArray(x.dtype, 0, dynamic_size=True))
    return tf.while_loop(lambda i, _: i < steps, lambda i, a: (i + 1, a.write(i, x)), start)[
        1
    ].size()


def reserve(length, x):
    return tf.TensorArray(x.dtype, length).write(0, x).read(0)


def huge_zeros(size, _):
    return lists.stack(lists.reserved(2, [size, size]))


@SPELLINGS
@pytest.mark.parametrize("build", [counted, endless])
def test_a_loop_stops_at_the_deadline(build, spelling):
    signature = planned(oracle.trace(program(spelling(build), MANY, X)))
    token = limits.deadline.set(time.monotonic() + 0.05)
    with pytest.raises(errors.DeadlineExceeded):
        call(signature, [MANY, X])
    limits.deadline.reset(token)


@SPELLINGS
@pytest.mark.parametrize("build", [hoard, reserve, huge_zeros])
def test_a_list_cannot_outgrow_the_limit(build, spelling, monkeypatch):
    signature = planned(oracle.trace(program(spelling(build), MANY, X)))
    monkeypatch.setattr(limits, "max_tensor_bytes", 1 << 20)
    with pytest.raises(errors.InvalidInput, match="max_tensor_bytes"):
        call(signature, [MANY, X])


def test_writes_copy_a_bounded_number_of_items_each(monkeypatch):
    copied, holding = [], TensorList.holding
    monkeypatch.setattr(
        TensorList, "holding", lambda self, items: copied.append(len(items)) or holding(self, items)
    )
    held, count = TensorList(X.dtype, None), 2000
    for index in [*range(count), *range(count), *[0] * 3 * count]:
        held = held.with_item(index, X)
    assert sum(copied) <= 5 * count


@SPELLINGS
def test_a_body_and_what_follows_it_reach_the_cpu_back_end(spelling):
    def build(x):
        return tf.nn.softmax(tf.transpose(scanned(x)))

    *_, last = steps = planned(oracle.trace(program(spelling(build), X))).plan.steps
    (body,) = (plan for step in steps for plan in step.subplans)
    assert [step.backend for step in body.steps if step.nodes[0].op == "Tanh"] == ["cpu"]
    assert (last.backend, last.outputs[0].shape[0]) == ("cpu", 300)
