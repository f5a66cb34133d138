"""Past a limit the refusal names its setting; at the limit all is well."""

import gzip
import json
import socket
import threading
import time
from contextlib import suppress

import pytest
from tensorflow_serving.apis import regression_pb2

from tests.support.clients import (
    ONE,
    answer,
    channel,
    connect,
    fails,
    get,
    head,
    metric,
    output,
    post,
    predict_request,
    prediction,
    proto,
    raw_post,
    raw_reply,
    refusal,
)
from tests.support.serving import eventually, serve

ECHO = "/v1/models/echo:predict"
MEGABYTE = 1 << 20


@pytest.fixture(scope="module")
def strict(models):
    with serve(
        f"--model_repository={models}",
        f"--max_request_bytes={MEGABYTE}",
        f"--max_inflated_bytes={MEGABYTE}",
        f"--max_tensor_bytes={2 * MEGABYTE}",
        f"--max_buffered_bytes={MEGABYTE}",
        "--max_header_bytes=2000",
        "--max_json_depth=3",
        "--max_unknown_model_labels=2",
    ) as server:
        yield server


@pytest.fixture(scope="module")
def impatient(models):
    with serve(f"--model_repository={models}", "--max_transfer_seconds=1") as server:
        yield server


def padded(size):
    return json.dumps(ONE).encode().ljust(size)


def test_body_size(strict):
    answer(post(strict, ECHO, padded(MEGABYTE)))
    assert "max_request_bytes" in refusal(post(strict, ECHO, padded(MEGABYTE + 1)), 413)
    assert "max_request_bytes" in refusal(post(strict, ECHO, iter([padded(MEGABYTE)] * 3)), 413)
    for size, cause in ((1, "max_request_bytes"), (20, "larger than max (")):
        with fails("RESOURCE_EXHAUSTED", cause):
            prediction(strict).Predict(predict_request("echo", "string", x=b"a" * size * MEGABYTE))


def test_a_channel_argument_replaces_the_limit_on_messages(models):
    override = f"--grpc_channel_arguments=grpc.max_receive_message_length={MEGABYTE}"
    with serve(f"--model_repository={models}", "--max_request_bytes=100", override) as server:
        assert prediction(server).Predict(predict_request("echo", "string", x=b"a" * 999)).outputs


def test_a_declared_length_is_refused_before_the_body_comes(strict):
    with connect(strict) as connection:
        connection.sendall(head(ECHO, 10**15))
        assert raw_reply(connection)[0] == 413


def test_inflated_size(strict):
    def send(size):
        return post(strict, ECHO, gzip.compress(padded(size)), headers={"Content-Encoding": "gzip"})

    answer(send(MEGABYTE))
    assert "max_inflated_bytes" in refusal(send(MEGABYTE + 1))


def test_header_size(strict):
    def request(size):
        bare = len(head(ECHO, 5000, "Padding: "))
        return head(ECHO, 5000, "Padding: " + "a" * (size - bare)) + padded(5000)

    with connect(strict) as connection:
        for _ in range(2):
            connection.sendall(request(2000))
            assert raw_reply(connection)[0] == 200
        connection.sendall(request(2001))
        status, _, body = raw_reply(connection)
    assert status == 431 and "max_header_bytes" in body["error"]


def test_trailers_count_as_headers(strict):
    start = f"POST {ECHO} HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n1\r\n{{\r\n0\r\n"
    with connect(strict) as connection:
        connection.sendall(start.encode() + b"a: b\r\n" * 1000)
        assert raw_reply(connection)[0] == 431


@pytest.mark.parametrize("depth", [4, 1500, 200_000])
def test_json_depth(strict, depth):
    answer(post(strict, ECHO, {"inputs": [[[1]]]}))
    body = '{"inputs": ' + "[" * depth + "1" + "]" * depth + "}"
    assert "max_json_depth" in refusal(post(strict, ECHO, body))


def test_declared_sizes_are_summed(strict):
    stub, half = prediction(strict), MEGABYTE // 4

    def add(count):
        a, b = proto("float32", [half], float_val=[1]), proto("float32", [count], float_val=[2])
        return stub.Predict(predict_request("echo", "add", a=a, b=b))

    assert output(add(half), "sum") == [3] * half
    with fails("INVALID_ARGUMENT", "max_tensor_bytes"):
        add(half + 1)


def test_what_the_server_would_repeat_counts_each_time(strict):
    text = b"a" * 10_000
    with fails("INVALID_ARGUMENT", "max_tensor_bytes"):
        repeated = proto("string", [1000], string_val=[text])
        prediction(strict).Predict(predict_request("echo", "string", x=repeated))
    context = {"features": {"feature": {"note": {"bytes_list": {"value": [text]}}}}}
    request = regression_pb2.RegressionRequest(
        model_spec={"name": "prices", "signature_name": "gross"},
        input={"example_list_with_context": {"context": context, "examples": [{}] * 1000}},
    )
    with fails("INVALID_ARGUMENT", "max_tensor_bytes"):
        prediction(strict).Regress(request)


def test_large_requests_share_a_budget_and_small_ones_pass(strict):
    large, stub = padded(MEGABYTE // 2), prediction(strict)

    def fill_the_budget():
        """A probe that comes too early may push the holder out, which then tries again."""
        holder = connect(strict)
        holder.sendall(head(ECHO, MEGABYTE) + padded(MEGABYTE - 1))
        for _ in range(5):
            time.sleep(0.05)
            if post(strict, ECHO, padded(70_000)).status_code == 503:
                return holder
        return holder.close()

    with eventually(fill_the_budget):
        response = post(strict, ECHO, large)
        assert "max_buffered_bytes" in refusal(response, 503)
        assert response.headers["Retry-After"] == "1"
        for x in ([0.0] * 100_000, proto("float32", [100_000])):
            with fails("UNAVAILABLE", "max_buffered_bytes"):
                stub.Predict(predict_request("echo", x=x))
        answer(post(strict, ECHO))
        answer(get(strict, "/health/ready"))
    eventually(lambda: post(strict, ECHO, padded(MEGABYTE)).ok)  # a disconnect gives all back


def test_absent_models_get_few_labels(strict):
    for number in range(5):
        refusal(post(strict, f"absent{number}:predict"), 404)
    assert metric(strict, "savedserve_errors_total", model="(other)", code="NOT_FOUND") == 3


@pytest.mark.parametrize(
    "start", [b"POST /v1/models/echo:predict HTTP/1.1\r\nA: ", head(ECHO, 999)]
)
def test_a_sender_that_drips_is_cut_off(impatient, start):
    with connect(impatient) as connection:
        connection.sendall(start)
        connection.settimeout(0.2)
        for _ in range(300):
            with suppress(TimeoutError):
                connection.recv(1, socket.MSG_PEEK)
                break
            connection.sendall(b"a")
        status, _, body = raw_reply(connection)
    assert status == 408 and "max_transfer_seconds" in body["error"]


def test_a_silent_connection_is_closed_and_an_idle_one_kept(impatient):
    with connect(impatient) as idle:
        idle.sendall(raw_post(ECHO))
        assert raw_reply(idle)[0] == 200
        with connect(impatient) as silent:
            assert silent.recv(1) == b""
        idle.sendall(raw_post(ECHO))
        assert raw_reply(idle)[0] == 200


def test_a_grpc_call_without_its_message_is_cut_off(impatient):
    done = threading.Event()
    predict = channel(impatient).stream_unary("/tensorflow.serving.PredictionService/Predict")
    with fails("DEADLINE_EXCEEDED", "max_transfer_seconds"):
        try:
            predict(iter(done.wait, True), timeout=60)
        finally:
            done.set()


def test_a_reader_that_stalls_is_cut_off(impatient):
    body = {"signature_name": "string", "inputs": "a" * 24 * MEGABYTE}
    with connect(impatient) as stalled:
        stalled.sendall(raw_post(ECHO, body))
        stalled.recv(1)
        with connect(impatient) as clock:  # closed once the limit has passed
            clock.recv(1)
        received = 0
        with suppress(ConnectionResetError):
            while piece := stalled.recv(MEGABYTE):
                received += len(piece)
    assert received < 24 * MEGABYTE
