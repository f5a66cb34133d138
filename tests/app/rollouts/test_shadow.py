"""A shadow gets copies of requests, and its answers are only compared."""

import math

import pytest

from engine.system.cgroups import available_cpus
from tests.support.clients import metric, output, predict_request, prediction
from tests.support.serving import eventually


def copies(operator, **labels):
    name = "savedserve_shadow_requests_total"
    return metric(operator.server, name, model=operator.name, **labels)


def start(operator, serving_kind, shadow_kind):
    operator.start(serving_kind, "shadow = 2")
    operator.publish(2, shadow_kind)
    operator.await_versions(1, 2)


def ask_until(operator, outcome, x):
    """A busy machine may skip any one copy."""

    def is_counted():
        reply = operator.ask(x)
        assert (reply.json()["predictions"], reply.headers["X-Model-Version"]) == ([x], "1")
        return copies(operator, outcome=outcome, version="2")

    eventually(is_counted)


def test_each_copy_has_an_outcome(operator):
    start(operator, 1, "picky")
    ask_until(operator, "same", 0.0)
    assert not copies(operator, outcome="different") + copies(operator, outcome="error")
    ask_until(operator, "error", -1.0)
    stub, request = prediction(operator.server), predict_request(operator.name, x=[5.0])

    def differs():
        assert output(stub.Predict(request)) == [5.0]
        return copies(operator, outcome="different")

    eventually(differs)

    def read(name, **labels):
        return metric(operator.server, f"savedserve_{name}", model=operator.name, **labels)

    eventually(lambda: copies(operator) == read("requests_total"))
    different = copies(operator, outcome="different")
    assert read("shadow_difference_sum") == pytest.approx(5 * different)
    for side in ("serving", "shadow"):
        compared = different + copies(operator, outcome="same")
        assert read("shadow_seconds_count", side=side) == compared
    assert not read("errors_total")


def test_a_shadow_that_hangs_holds_up_no_request(operator):
    start(operator, 1, "endless")
    assert {operator.factor() for _ in range(20)} == {1}
    operator.set("traffic = { 1 = 1 }", "shadow = 3")
    operator.publish(3, 1)
    eventually(lambda: operator.factor() == 1 and copies(operator, outcome="same", version="3"))


def test_copies_are_shed_while_the_workers_are_busy(operator):
    operator.start(1, "traffic = { 1 = 1, 3 = 0 }", "shadow = 2")
    operator.publish(2, 1)
    operator.publish(3, "endless")
    operator.await_versions(1, 2, 3)
    stub = prediction(operator.server)  # one connection, and so one process
    request, endless = (predict_request(operator.name, x=[1.0]) for _ in range(2))
    endless.model_spec.version.value = 3
    calls = [stub.Predict.future(endless) for _ in range(math.ceil(available_cpus() / 2))]

    def after_a_burst(outcome):
        assert [output(stub.Predict(request)) for _ in range(100)] == [[1.0]] * 100
        return copies(operator, outcome=outcome)

    try:
        eventually(lambda: after_a_burst("skipped"))
        compared = copies(operator, outcome="same")
        assert after_a_burst("same") == compared
    finally:
        for call in calls:
            call.cancel()
    eventually(lambda: stub.Predict(request) and copies(operator, outcome="same") > compared)


def test_stateful_signatures_are_refused(operator):
    start(operator, 1, "counter")
    ask_until(operator, "skipped", 1.0)
    refusal = f"The shadow of {operator.name!r} is refused for the stateful signatures"
    eventually(lambda: refusal in operator.server.log())
    assert operator.factor("/versions/2") == 1  # its first call


def test_a_promoted_shadow_answers(operator):
    start(operator, 1, 2)
    operator.set("traffic = { 2 = 1 }")
    assert operator.factor() == 2
    operator.await_versions(2)
