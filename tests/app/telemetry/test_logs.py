"""The log's two formats, and request ids."""

import json
import logging
import re

import pytest

from app.telemetry.logs import TextFormat
from tests.support.clients import get, post, predict_request, prediction
from tests.support.serving import serve

FORGERY = "x\n2030-01-01 00:00:00,000 ERROR forged\x1b[2J\u2028"
TRACE, SPAN = "ab" * 16, "cd" * 8
PARENTS = {
    f"00-{TRACE}-{SPAN}-01": TRACE,
    f"01-{TRACE}-{SPAN}-00-later": TRACE,
    f"00-{TRACE}-{SPAN}-01-more": None,
    f"ff-{TRACE}-{SPAN}-01": None,
    f"00-{TRACE}-{'0' * 16}-01": None,
    f"00-{TRACE.upper()}-{SPAN}-01": None,
}


def grpc_id(server, model, given=None):
    metadata = [("x-request-id", given)] if given else []
    call = prediction(server).Predict.future(predict_request(model, x=[1.0]), metadata=metadata)
    return dict(call.trailing_metadata()).get("x-request-id")


def rest_id(server, model, given=None):
    response = post(server, f"{model}:predict", headers={"X-Request-Id": given})
    return response.headers.get("X-Request-Id")


@pytest.mark.parametrize("request_id", [rest_id, grpc_id])
def test_an_id_is_echoed_and_an_error_always_has_one(server, request_id):
    assert request_id(server, "times", "abc-123") == "abc-123"
    assert request_id(server, "absent", "abc-123") == "abc-123"
    made = [request_id(server, "absent", unfit) for unfit in (None, "a b", "a" * 129)]
    assert len(set(made)) == 3 and all(re.fullmatch("[0-9a-f]{16}", each) for each in made)


def test_json_log(times):
    with serve(*times, "--log_format=json", "--log_requests", "--other=1") as server:
        ids = [rest_id(server, "times"), grpc_id(server, FORGERY)]
        for parent in PARENTS:
            post(server, "times:predict", headers={"traceparent": parent})
        get(server, "/health/ready")
        records = [json.loads(line) for line in server.log().splitlines()]
    assert records[0]["level"] == "WARNING" and "--other" in records[0]["message"]
    fields = "request_id", "protocol", "model", "code"
    requests = [record for record in records if "request_id" in record]
    assert [r.get("trace_id") for r in requests] == [None, None, *PARENTS.values()]
    split = [requests[0][f"{name}_seconds"] for name in ("decode", "queue", "compute", "encode")]
    assert min(split) > 0 and sum(split) <= requests[0]["seconds"] + 1e-5
    assert [[r[f] for f in fields] for r in requests[:2]] == [
        [ids[0], "rest", "times", "OK"],
        [ids[1], "grpc", FORGERY, "NOT_FOUND"],
    ]


def test_in_the_text_log_a_clients_text_stays_on_its_line(times):
    with serve(*times, "--log_requests") as server:
        identity = grpc_id(server, FORGERY)
        lines = server.log().splitlines()
    assert all(line.isprintable() for line in lines)
    (line,) = [line for line in lines if "forged" in line]
    assert f"request_id='{identity}'" in line and "code='NOT_FOUND'" in line


def test_text_inside_a_message_or_a_traceback_cannot_start_a_record():
    error = ValueError(FORGERY)
    record = logging.makeLogRecord({"msg": FORGERY, "exc_info": (ValueError, error, None)})
    lines = TextFormat().format(record).splitlines()
    assert "forged" in lines[0]
    assert all(line.isprintable() and line[:2] in ("", "  ") for line in lines[1:])
