"""Full queues, deadlines and disconnects."""

import json
import os
import sys
from collections import Counter
from contextlib import ExitStack

import psutil
import pytest

from engine.system.cgroups import available_cpus
from tests.support.clients import (
    answer,
    connect,
    fails,
    get,
    head,
    in_flight,
    metric,
    output,
    post,
    predict_request,
    prediction,
    raw_post,
    refusal,
)
from tests.support.serving import eventually, serve

FOREVER = 2**62
ROWS = {"signature_name": "rows", "instances": [1.0]}


def test_a_full_queue_refuses_at_once_and_probes_answer(models):
    flags = f"--model_repository={models}", "--max_queued_requests=1", "--rest_api_timeout_in_ms=0"
    with serve(*flags) as server, ExitStack() as connections:

        def add_endless_request():
            connection = connections.enter_context(connect(server))
            connection.sendall(raw_post("/v1/models/count:predict", {"inputs": FOREVER}))
            return metric(server, "savedserve_errors_total", code="UNAVAILABLE")

        eventually(add_endless_request)
        eventually(lambda: add_endless_request() > 2)  # every worker has taken one by now
        response = post(server, "count:predict", {"inputs": 1})
        assert "max_queued_requests" in refusal(response, 503)
        assert response.headers["Retry-After"] == "1"
        with fails("UNAVAILABLE", "max_queued_requests"):
            prediction(server).Predict(predict_request("count", end={"dtype": "DT_INT64"}))
        for probe in ("/health/live", "/health/ready", "/v1/models/count"):
            answer(get(server, probe))


@pytest.mark.skipif(sys.platform != "linux" or available_cpus() < 2, reason="needs Linux and cores")
def test_workers_give_way_to_the_threads_that_take_requests(models):
    with serve(f"--model_repository={models}") as server:
        pid = server.process.pid
        own = os.getpriority(os.PRIO_PROCESS, 0)
        levels = Counter(
            os.getpriority(os.PRIO_PROCESS, thread.id) for thread in psutil.Process(pid).threads()
        )
        assert os.getpriority(os.PRIO_PROCESS, pid) == own
        assert levels.keys() == {own, min(own + 5, 19)}
        assert levels[min(own + 5, 19)] >= available_cpus()


def test_a_deadline_stops_a_running_model(models):
    with serve(f"--model_repository={models}", "--rest_api_timeout_in_ms=200") as server:
        assert "deadline" in refusal(post(server, "count:predict", {"inputs": FOREVER}), 504)
        endless = predict_request("count", end={"dtype": "DT_INT64", "int64_val": [FOREVER]})
        for _ in range(4):
            with fails("DEADLINE_EXCEEDED"):
                prediction(server).Predict(endless, timeout=0.1)
        endless.inputs["end"].int64_val[0] = 3
        assert output(prediction(server).Predict(endless, timeout=60), "reached") == 3


def rest_disconnect(server, padding=0):
    body = json.dumps(ROWS).encode().ljust(padding)
    with connect(server) as connection:
        connection.sendall(head("/v1/models/times:predict", len(body)) + body)
        eventually(lambda: in_flight(server))


def rest_disconnect_after_a_large_body(server):
    rest_disconnect(server, 66_000)


def grpc_cancel(server):
    call = prediction(server).Predict.future(predict_request("times", "rows", x=[1.0]))
    eventually(lambda: in_flight(server))
    call.cancel()


def grpc_deadline(server):
    with fails("DEADLINE_EXCEEDED"):
        prediction(server).Predict(predict_request("times", "rows", x=[1.0]), timeout=2)


def open_inference_timeout(server):
    body = {
        "parameters": {"signature_name": "rows", "timeout": 100_000},
        "inputs": [{"name": "x", "datatype": "FP32", "shape": [1], "data": [1]}],
    }
    refusal(post(server, "/v2/models/times/infer", body), 504)


def test_abandoned_requests_never_run(waiting):
    with serve(*waiting()) as server:
        for abandon in (
            rest_disconnect,
            rest_disconnect_after_a_large_body,
            grpc_cancel,
            grpc_deadline,
            open_inference_timeout,
        ):
            abandon(server)
            eventually(lambda: not in_flight(server))
            # This row fills the batch, and finds itself alone in it.
            assert answer(post(server, "times:predict", ROWS)) == {"predictions": [1]}, abandon


def test_a_burst_of_grpc_calls_is_answered_or_told_to_retry(server):
    stub, request = prediction(server), predict_request("times", x=[1.0])
    futures = [stub.Predict.future(request, timeout=120) for _ in range(4000)]
    assert {"OK"} <= {future.code().name for future in futures} <= {"OK", "UNAVAILABLE"}
