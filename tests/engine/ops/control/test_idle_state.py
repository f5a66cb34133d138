"""A variable that no answer depends on does not make a signature stateful."""

import pytest
import tensorflow as tf

from tests.engine.ops.cases.variables import then
from tests.support import oracle
from tests.support.loop_checks import assert_agrees, call, planned
from tests.support.oracle import floats, program

X = floats(2, 3)


def counting(shown):
    """The second variable lags one call behind the first."""

    def build(x):
        first, second = tf.Variable(1.0), tf.Variable(0.0)
        copied = second.assign(first, read_value=False)
        advanced = then(copied, lambda: first.assign(first + 1, read_value=False))
        return then(advanced, lambda: x + shown(first, second))

    return oracle.trace(program(build, X))


def test_a_count_that_is_never_read_is_dropped():
    traced = counting(lambda *_: 1.0)
    signature = planned(traced)
    assert (signature.stateful, signature.unbatchable_reason) == (False, None)
    assert_agrees(signature, traced, [X])


@pytest.mark.parametrize(("position", "wanted"), [(0, [2, 3, 4]), (1, [1, 2, 3])])
def test_a_count_that_reaches_the_answer_is_kept(position, wanted):
    signature = planned(counting(lambda *variables: variables[position]))
    assert [call(signature, [0 * X])[0][0, 0] for _ in wanted] == wanted
