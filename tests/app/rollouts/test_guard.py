"""A guarded model's new version must first answer recent requests."""

import pytest

from tests.support.clients import answer, predict_request, prediction
from tests.support.traffic import fails, statuses

GUARDED = "rollout = 'guarded'"


def test_versions_that_fail_recent_requests_are_held_back(operator):
    operator.start(1, GUARDED)
    prediction(operator.server).Predict(predict_request(operator.name, x=[-1234.5]))
    for version, kind, cause in [
        (2, "picky", "error INVALID_ARGUMENT"),
        (3, "root", "new NaN in output 'y'"),
        (4, "text", "takes 'x' .string"),
    ]:
        operator.publish(version, kind)
        fails(operator.server, version, f"Held back.*{cause}", operator.name)
        assert operator.factor() == 1
    assert "1234" not in str(statuses(operator.server, operator.name))  # it is another's request
    operator.publish(5, 3)
    operator.await_versions(5)
    assert operator.factor() == 3


def test_a_held_version_goes_live_once_the_guard_is_lifted(operator):
    operator.start(1, GUARDED)
    answer(operator.ask(-1.0))
    operator.publish(2, "picky")
    fails(operator.server, 2, "Held back", operator.name)
    operator.set("rollout = 'immediate'")
    operator.await_versions(2)


@pytest.mark.parametrize("kind", ["picky", "root"])
def test_a_fault_that_the_serving_version_has_too_is_not_new(operator, kind):
    operator.start(kind, GUARDED)
    operator.ask(-1.0)
    answer(operator.ask(4.0))
    operator.publish(2, kind)
    operator.await_versions(2)


def test_the_check_leaves_a_new_version_s_state_alone(operator):
    operator.start("counter", GUARDED)
    assert [operator.factor(), operator.factor()] == [1, 2]
    operator.publish(2, "counter")
    operator.await_versions(2)
    assert operator.factor() == 1


def test_a_version_that_has_stood_by_is_checked_when_it_is_given_traffic(operator):
    operator.start(1, GUARDED, "shadow = 2")
    operator.publish(2, "picky")
    operator.await_versions(1, 2)
    assert f"Version 2 of {operator.name!r} goes unchecked" in operator.server.log()
    answer(operator.ask(-1.0))
    operator.set(GUARDED, "traffic = { 2 = 1 }")
    fails(operator.server, 2, "Held back", operator.name)
    assert (operator.factor(), operator.factor("/versions/2")) == (1, 2)
    operator.set("traffic = { 2 = 1 }")
    operator.await_versions(2)
    assert statuses(operator.server, operator.name)[2] == ("AVAILABLE", "")
