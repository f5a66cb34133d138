"""What a server with no further settings refuses, bounds and puts up with."""

import gzip
import socket
import stat
import threading
from contextlib import ExitStack
from http.client import HTTPConnection

import grpc
import numpy as np
import pytest
import tensorflow as tf
from google.protobuf import text_format
from tensorflow_serving.apis.model_management_pb2 import ReloadConfigRequest

from app.transports.grpc.peers import is_local
from tests.support import served_models as exports
from tests.support.clients import (
    ONE,
    answer,
    channel,
    connect,
    entry,
    fails,
    get,
    head,
    in_flight,
    management,
    metric,
    model_config,
    post,
    predict_request,
    prediction,
    raw_post,
    raw_reply,
    refusal,
    write,
)
from tests.support.serving import eventually, serve

MIB = 1 << 20
TIMES = "/v1/models/times:predict"


def logging_to(prefix):
    collector = f'log_collector_config {{ filename_prefix: "{prefix}" }}'
    return f"logging_config {{ {collector} sampling_config {{ sampling_rate: 1 }} }}"


def reload(server, *entries, metadata=()):
    request = ReloadConfigRequest()
    text_format.Parse(model_config(*entries), request.config)
    management(server).HandleReloadConfigRequest(request, metadata=metadata, timeout=60)


@pytest.mark.parametrize(
    ("peer", "names", "local"),
    [
        ("ipv4:127.0.0.9:1", ["user-agent"], True),
        ("ipv6:[::1]:1", [], True),
        ("ipv6:[::ffff:127.0.0.1]:1", [], True),
        ("unix:", [], True),
        ("ipv4:203.0.113.7:1", [], False),
        ("ipv6:[2001:db8::1]:1", [], False),
        ("ipv6:[fe80::1%eth0]:1", [], False),
        ("unknown", [], False),
        ("unix:", ["forwarded"], False),
        ("ipv4:127.0.0.1:1", ["x-real-ip"], False),
    ],
)
def test_who_is_local(peer, names, local):
    assert is_local(peer, names) == local


@pytest.mark.parametrize("is_open", [False, True])
def test_a_reload_without_a_key(times, models, tmp_path, is_open):
    echo, forwarded = entry("echo", models / "echo"), [("x-forwarded-for", "203.0.113.7")]
    with serve(*times, f"--allow_remote_reload={is_open}") as server:
        with fails("PERMISSION_DENIED", "logging_config"):
            reload(server, entry("times", models / "times", logging_to(tmp_path / "log")))
        with ExitStack() if is_open else fails("PERMISSION_DENIED", "allow_remote_reload"):
            reload(server, echo, metadata=forwarded)
        assert get(server, "/v1/models/echo").ok == is_open
        reload(server, echo)
        assert answer(post(server, "echo:predict")) == {"predictions": [1]}


def test_request_logs_are_private_and_bounded(models, tmp_path):
    folder = tmp_path / "logs"
    config = model_config(entry("times", models / "times", logging_to(folder / "log")))
    flags = f"--model_config_file={write(tmp_path / 'c', config)}", "--max_request_log_bytes=1000"
    with serve(*flags) as server:
        eventually(lambda: post(server, TIMES).ok and "max_request_log_bytes" in server.log())
        (file,) = folder.iterdir()
        assert 0 < file.stat().st_size <= 1000
        assert [stat.S_IMODE(path.stat().st_mode) for path in (folder, file)] == [0o700, 0o600]
        file.rename(tmp_path / "kept")
        eventually(lambda: post(server, TIMES).ok and file.exists())


@pytest.mark.parametrize("requests", [1, 3])
def test_a_client_that_closes_its_sending_side_is_answered(server, requests):
    body = {"signature_name": "string", "inputs": ["a"]}
    with connect(server) as connection:
        connection.sendall(raw_post("/v1/models/echo:predict", body) * requests)
        connection.shutdown(socket.SHUT_WR)
        replies = connection.makefile("rb").read()
    assert replies.count(b"HTTP/1.1 200 OK\r\n") == replies.count(b'{"outputs":["a"]}') == requests
    assert replies.count(b"HTTP/1.1") == requests


def test_a_loop_stops_when_its_client_leaves(models):
    flags = "--model_name=m", f"--model_base_path={models / 'count'}", "--rest_api_timeout_in_ms=0"
    with serve(*flags) as server:
        for _ in range(3):
            with connect(server) as connection:
                connection.sendall(raw_post("/v1/models/m:predict", {"inputs": 2**62}))
                call = prediction(server).Predict.future(predict_request("m", end=np.int64(2**62)))
                eventually(lambda: in_flight(server) == 2)
                call.cancel()
            eventually(lambda: in_flight(server) == 0)
        assert answer(post(server, "m:predict", {"inputs": 3})) == {"outputs": 3}


def test_http_1_0_keeps_alive_when_asked(server):
    request = raw_post(TIMES, ONE, "Connection: Keep-Alive").replace(b"HTTP/1.1", b"HTTP/1.0")
    with connect(server) as connection:
        for _ in range(2):
            connection.sendall(request)
            status, headers, _ = raw_reply(connection)
            assert (status, headers["connection"]) == (200, "keep-alive")


@pytest.mark.parametrize("path", ["/v1/models/times", "/v1/models/times/metadata", "/v2", "/"])
def test_head_is_get_without_the_body(server, path):
    connection, whole = HTTPConnection("127.0.0.1", server.rest_port), get(server, path)
    for _ in range(2):
        connection.request("HEAD", path)
        reply = connection.getresponse()
        assert (reply.status, reply.read()) == (200, b"")
        assert int(reply.headers["content-length"]) == len(whole.content)


def test_early_errors_reach_a_client_that_is_still_sending(times, tmp_path):
    keys = f"--api_keys_file={write(tmp_path / 'keys', 'key')}"
    with serve(*times, keys, f"--max_request_bytes={MIB}") as server:
        for status, more in [(401, "X: y"), (413, "X-API-Key: key"), (431, "X: " + "y" * 99_999)]:
            with connect(server) as connection:
                connection.sendall(
                    head(TIMES, 32 * MIB, "Connection: close", more) + bytes(32 * MIB)
                )
                assert raw_reply(connection)[0] == status


def test_idle_connections_make_way_and_end(times):
    flags = "--max_connections=4", "--rest_keep_alive_seconds=2"
    with serve(*times, *flags) as server, ExitStack() as stack:
        idle = [stack.enter_context(connect(server)) for _ in range(9)]
        assert answer(post(server, TIMES)) == {"predictions": [3]}
        assert [connection.recv(1) for connection in idle[-2:]] == [b"", b""]


def test_busy_connections_fill_the_port(waiting):
    with serve(*waiting(), "--max_connections=1") as server, connect(server) as busy:
        busy.sendall(raw_post(TIMES))
        with connect(server) as another:
            status, _, body = raw_reply(another)
        assert status == 503 and "max_connections" in body["error"]


def test_short_spellings_of_infinity_and_nan(server):
    body = '{"signature_name": "mixed", "inputs": {"n": [Inf, -Inf, -NaN], "s": ["Inf \\" -NaN"]}}'
    outputs = answer(post(server, "echo:predict", body))["outputs"]
    np.testing.assert_array_equal(outputs["half"], [np.inf, -np.inf, np.nan])
    assert outputs["s_bytes"] == [{"b64": "SW5mICIgLU5hTg=="}]


@pytest.mark.parametrize("count", [1, 5000, 100_000])
@pytest.mark.parametrize(
    "body",
    [
        '{"inputs": LIST, "inputs": [2]}',
        '{"inputs": {"x": LIST, "x": [2]}}',
        '{"inputs": {"x": LIST, "\\u0078": [2]}}',
        '{"instances": [{"x": LIST}, {"x": LIST, "x": LIST}]}',
        '{"note": "\\u003a", "inputs": LIST, "inputs": [2]}',
    ],
)
def test_a_repeated_key_is_refused(server, body, count):
    body = body.replace("LIST", str([1] * count))
    assert "more than once" in refusal(post(server, "echo:predict", body))


@pytest.mark.parametrize("between", ["\n", "\r\n", "", ","])
def test_json_lines_are_refused(server, between):
    body = between.join(['{"instances": [1]}'] * 2)
    assert "JSON Lines" in refusal(post(server, TIMES, body))


@pytest.mark.parametrize("item", [b"[]", b"{}", b'""', b"[0]", b'{"a":1}', b"true"])
@pytest.mark.parametrize("verb", ["predict", "classify"])
def test_a_small_body_cannot_inflate_to_millions_of_objects(server, item, verb):
    body = gzip.compress(b'{"instances": [' + (item + b",") * 4_000_000 + b"1]}")
    reply = post(server, f"prices:{verb}", body, headers={"Content-Encoding": "gzip"})
    assert "max_json_bytes" in refusal(reply)


def test_open_inference_sends_no_nan_as_json(server):
    body = '{"inputs": [{"name": "x", "datatype": "FP32", "shape": [1], "data": [NaN]}]}'
    assert "binary_data_output" in refusal(post(server, "/v2/models/times/infer", body))


def test_the_status_of_an_unknown_label_lists_every_version(server):
    assert get(server, "/v1/models/times/labels/absent").text.count("AVAILABLE") == 3


def test_unfinished_grpc_messages_count_against_the_buffers(times):
    message = predict_request("times", x=np.zeros(4 * MIB, np.float32)).SerializeToString()
    go = threading.Event()

    def once_all_are_open():
        go.wait(60)
        yield message

    with serve(*times, f"--max_buffered_bytes={32 * MIB}") as server:
        call = channel(server).stream_unary("/tensorflow.serving.PredictionService/Predict")
        calls = [call.future(once_all_are_open(), timeout=60) for _ in range(48)]
        assert answer(post(server, TIMES)) == {"predictions": [3]}
        before = metric(server, "process_resident_memory_bytes")
        go.set()
        assert {each.code() for each in calls} == {grpc.StatusCode.OK, grpc.StatusCode.UNAVAILABLE}
        status = open(f"/proc/{server.process.pid}/status").read()  # noqa: SIM115
    peak = int(status.partition("VmHWM:")[2].split()[0]) << 10
    assert peak - before < len(calls) * len(message) / 2


def test_a_quantised_output_keeps_its_dtype_and_fallbacks_are_counted(tmp_path):
    def build():
        x = tf.compat.v1.placeholder("float32", [None])
        y = tf.quantization.quantize(x * 2, 0, 255, tf.quint8)[0]
        return {"serving_default": exports.signature({"x": x}, {"y": y})}

    exports.export(tmp_path / "1", build)
    with serve("--model_name=m", f"--model_base_path={tmp_path}") as server:
        for x in ([1.0, 100.0], np.float32([]), [[1.0]]):
            y = prediction(server).Predict(predict_request("m", x=x)).outputs["y"]
            assert (y.dtype, y.int_val) == (tf.quint8.as_datatype_enum, list(np.ravel(x) * 2))
        assert metric(server, "savedserve_cpu_fallbacks_total", reason="undeclared_shape") == 1
