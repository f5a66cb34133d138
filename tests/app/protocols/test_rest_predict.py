"""REST predict: routes, bodies, and every dtype."""

import gzip
import json
import math
import socket
import time
import zlib

import numpy as np
import pytest
import requests

from tests.support.clients import (
    ONE,
    answer,
    as_windows_saves,
    connect,
    get,
    head,
    post,
    raw_post,
    raw_reply,
    refusal,
)
from tests.support.served_models import FLOATS, INTEGERS

case = pytest.param
LONG = 5000  # values: such a body takes the parser for large ones


def echo(server, signature, **body):
    return post(server, "echo:predict", {"signature_name": signature, **body})


@pytest.mark.parametrize(
    ("path", "factor"),
    [
        ("times:predict", 3),
        ("times/versions/0001:predict", 1),
        ("times/labels/stable:predict", 2),
        ("/V1/MODELS/times/LABELS/stable:PREDICT", 2),
        ("times:predict?trace=1", 3),
        ("a%2Fb+c%20%C3%A9:predict", 3),
    ],
)
def test_route_picks_the_version(server, path, factor):
    assert answer(post(server, path)) == {"predictions": [factor]}


@pytest.mark.parametrize(
    ("method", "path", "status"),
    [
        ("POST", "/v1/models/Times:predict", 404),
        ("POST", "/v1/models/times/versions/0:predict", 404),
        ("POST", "/v1/models/a%252Fb+c%20%C3%A9:predict", 404),
        ("POST", "/v1/models/times/labels/Stable:predict", 400),
        ("POST", f"/v1/models/times/versions/{2**63}:predict", 400),
        ("POST", "/v1/models/times/versions/-1:predict", 400),
        ("POST", "/v1/models/times/versions/1/labels/stable:predict", 400),
        ("POST", "/v1/models/times", 400),
        ("PUT", "/v1/models/times:predict", 400),
        ("GET", "/v1/models/times/", 400),
        ("POST", "/v1/models", 400),
    ],
)
def test_bad_route(server, method, path, status):
    assert refusal(requests.request(method, server.url + path, json=ONE), status)


def test_outside_the_api_is_404_and_not_json(server):
    response = get(server, "/v3/models")
    assert (response.status_code, response.headers["content-type"][:10]) == (404, "text/plain")


@pytest.mark.parametrize("verb", ["predict", "classify", "regress"])
def test_syntax_is_checked_before_the_model_and_that_before_the_content(server, verb):
    assert "JSON" in refusal(post(server, f"absent:{verb}", "{"))
    assert "absent" in refusal(post(server, f"absent:{verb}", {"signature_name": 1}), 404)


@pytest.mark.parametrize("count", [1, LONG])
@pytest.mark.parametrize(
    "rewrite",
    [
        case(as_windows_saves, id="CRLF and byte-order mark"),
        case(lambda text: f"\n\t {text}\n\n", id="blank lines"),
        case(lambda text: text + " , and more", id="bytes after it"),
        case(lambda text: text.replace("inputs", "\\u0069nputs"), id="escaped key"),
    ],
)
def test_other_spellings_of_a_body(server, rewrite, count):
    text = rewrite(json.dumps({"inputs": [2.0] * count, "note": {"any": [None]}}, indent=1))
    assert answer(post(server, "times:predict", text.encode())) == {"outputs": [6.0] * count}


@pytest.mark.parametrize("rows", [2, LONG])
@pytest.mark.parametrize("dtype", INTEGERS)
def test_integers_are_exact_and_must_fit(server, dtype, rows):
    low, high = int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)
    values = [[low, high]] * rows
    assert answer(echo(server, dtype, instances=values)) == {"predictions": values}
    for odd in (low - 1, high + 1, 1.0, True, "1", None):
        assert "'x'" in refusal(echo(server, dtype, inputs=[*values, [0, odd]]))


@pytest.mark.parametrize("rows", [1, LONG])
@pytest.mark.parametrize("dtype", FLOATS)
def test_floats_take_any_number(server, dtype, rows):
    sent = [[1, -0.5, 10**400, -math.inf, math.nan]] * rows
    got = answer(echo(server, dtype, inputs=sent))["outputs"]
    np.testing.assert_array_equal(got, [[1, -0.5, math.inf, -math.inf, math.nan]] * rows)


@pytest.mark.parametrize(
    ("dtype", "sent", "text"),
    [
        ("float32", [0.1, 3, 555557.5, 1e39], "[0.1,3.0,555557.5,Infinity]"),
        ("float64", [0.1, 0.30000000000000004], "[0.1,0.30000000000000004]"),
        ("complex64", [[1, 2.5]], "[[1.0,2.5]]"),
        ("bool", [True, False], "[true,false]"),
        ("string", "é", '"é"'),
        ("string", {"b64": "aGk"}, '"hi"'),
        ("string", {"b64": "aGVs\r\nbG8=\n"}, '"hello"'),
        ("string", ["a\0", {"b64": "/w=="}], '["a\\u0000",{"b64":"/w=="}]'),
        ("int32", [[], []], "[[],[]]"),
    ],
)
def test_text_of_a_reply(server, dtype, sent, text):
    assert echo(server, dtype, inputs=sent).content.decode() == f'{{"outputs":{text}}}'


def test_named_tensors_in_both_forms(server):
    rows = [{"n": [2, 4], "s": "a"}, {"s": {"b64": "Yg=="}, "n": [6, 8]}]
    a, b = {"b64": "YQ=="}, {"b64": "Yg=="}
    assert answer(echo(server, "mixed", instances=rows)) == {
        "predictions": [{"half": [1, 2], "s_bytes": a}, {"half": [3, 4], "s_bytes": b}]
    }
    columns = {"n": [2, 4, 6], "s": "a", "extra": None}
    assert answer(echo(server, "mixed", inputs=columns)) == {
        "outputs": {"half": [1, 2, 3], "s_bytes": a}
    }


def test_defaults_fill_what_is_left_out(server):
    assert answer(echo(server, "add", instances=[{"a": 1}])) == {"predictions": [101]}
    assert answer(echo(server, "add", inputs={"a": 1, "b": 2})) == {"outputs": 3}


@pytest.mark.parametrize(
    ("signature", "body", "mention"),
    [
        case(None, {"inputs": 1}, "signature_name", id="signature is null"),
        case("absent", {"inputs": 1}, "serving_default", id="unknown signature"),
        case("constant", {"inputs": {}}, "no inputs", id="no inputs"),
        case("", {"instances": 1}, "list", id="instances is no list"),
        case("", {"instances": [1, {"x": 1}]}, "an object", id="bare and named rows"),
        case("", {"instances": [{"x": 1}, 1]}, "Instance", id="named and bare rows"),
        case("", {"inputs": [[1], 2]}, "ragged", id="list and leaf"),
        case("", {"inputs": [1, [2]]}, "a list", id="leaf and list"),
        case("", {"inputs": [[1, 2]] * LONG + [[1], [2, 3, 4]]}, "ragged", id="long and ragged"),
        case("mixed", {"inputs": {"n": 1, "z": "a"}}, "missing ['s']", id="misspelt input"),
        case("string", {"inputs": [1]}, "string", id="number for a string"),
        case("string", {"inputs": [{"b64": "_-8="}]}, "base64", id="URL alphabet"),
        case("string", {"inputs": [{"b64": "YQ==", "b": 1}]}, "b64", id="b64 with company"),
        case("bool", {"inputs": [1]}, "true or false", id="number for a bool"),
        case("dot", {"instances": [1, 2]}, "[-1, 2]", id="an op rejects the shape"),
    ],
)
def test_bad_body(server, signature, body, mention):
    assert mention in refusal(echo(server, signature, **body))


@pytest.mark.parametrize(
    ("encoding", "compress"),
    [
        ("gzip", gzip.compress),
        ("X-GZIP", gzip.compress),
        ("deflate", zlib.compress),
        case("gzip", lambda data: gzip.compress(data[:5]) + gzip.compress(data[5:]), id="members"),
    ],
)
def test_compressed_body(server, encoding, compress):
    data, headers = compress(json.dumps(ONE).encode()), {"Content-Encoding": encoding}
    assert answer(post(server, "times:predict", data, headers=headers)) == {"predictions": [3]}
    for broken in (data[:-3], b"plain" + data):
        assert "compressed" in refusal(post(server, "times:predict", broken, headers=headers))


def test_an_offer_of_http2_is_declined_and_the_body_kept(server):
    offer = "Connection: Upgrade, HTTP2-Settings", "Upgrade: h2c", "HTTP2-Settings: AAEAAEAA"
    with connect(server) as connection:
        for _ in range(2):
            connection.sendall(raw_post("/v1/models/times:predict", ONE, *offer))
            assert raw_reply(connection)[2] == {"predictions": [3]}


def test_a_request_may_arrive_byte_by_byte(server):
    with connect(server) as connection:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for _ in range(2):
            for byte in raw_post("/v1/models/times:predict?unused=1"):
                connection.sendall(bytes([byte]))
                time.sleep(0.001)
            assert raw_reply(connection)[2] == {"predictions": [3]}


@pytest.mark.parametrize(
    ("line", "body"),
    [
        (b"GET /health/live HTTP/1.0", b'{"live":true}'),
        (b"GET http://example/health/live?a=b HTTP/1.1\r\nConnection: close", b'{"live":true}'),
        (b"HEAD /health/live HTTP/1.1\r\nConnection: close", b""),
    ],
)
def test_other_forms_of_http(server, line, body):
    with connect(server) as connection:
        connection.sendall(line + b"\r\n\r\n")
        headers, _, received = connection.makefile("rb").read().partition(b"\r\n\r\n")
    assert headers.startswith(b"HTTP/1.1 200 ") and b"content-length: 13" in headers
    assert received == body


def test_the_body_of_a_refused_request_is_passed_over(server):
    with connect(server) as connection:
        connection.sendall(head("/v1/nowhere", 4))
        assert raw_reply(connection)[0] == 400
        connection.sendall(b"late" + raw_post("/v1/models/times:predict"))
        assert raw_reply(connection)[2] == {"predictions": [3]}


def test_expect_100_continue(server):
    body = json.dumps(ONE).encode()
    with connect(server) as connection:
        connection.sendall(head("/v1/models/times:predict", len(body), "Expect: 100-continue"))
        assert connection.recv(100).startswith(b"HTTP/1.1 100 ")
        connection.sendall(body)
        assert raw_reply(connection)[2] == {"predictions": [3]}


def test_pipelined_requests_are_answered_in_order(server):
    sent = [raw_post(f"/v1/models/times/versions/{v}:predict") for v in (2, 1)]
    with connect(server) as connection:
        connection.sendall(
            b"".join(sent) + raw_post("/v1/models/times:predict", ONE, "Connection: close")
        )
        replies = connection.makefile("rb").read()
    assert replies.index(b"[2.0]") < replies.index(b"[1.0]") < replies.index(b"[3.0]")


@pytest.mark.parametrize(
    "sent", [b"\x16\x03\x01 hello\r\n\r\n", b"CONNECT 127.0.0.1:1 HTTP/1.1\r\n\r\n"]
)
def test_what_is_not_http_gets_400(server, sent):
    with connect(server) as connection:
        connection.sendall(sent)
        assert raw_reply(connection)[0] == 400


def test_preflight_needs_an_origin(server):
    url = f"{server.url}/v1/models/times:predict"
    assert requests.options(url, headers={"Origin": "https://example.test"}).status_code == 200
    assert "Origin" in refusal(requests.options(url))
