"""Spans, as a collector gets them, and the same split in the log."""

import json
import os
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import tensorflow as tf

from app.telemetry.tracing.provider import otlp_protocol
from tests.support.clients import (
    SECONDS,
    answer,
    fails,
    get,
    in_flight,
    post,
    predict_request,
    prediction,
    refusal,
)
from tests.support.otlp import receiving
from tests.support.programs import free_ports, program
from tests.support.serving import ROOT, eventually, serve

PHASES = ["decode", "queue", "compute", "encode"]
CALLER = "00f067aa0ba902b7"
INFER = {"inputs": [{"name": "x", "shape": [1], "datatype": "FP32", "data": [1]}]}


def caller(flags="01"):
    trace = os.urandom(16).hex()
    return trace, {"traceparent": f"00-{trace}-{CALLER}-{flags}"}


def rest(server, headers):
    answer(post(server, "times:predict", headers=headers))


def open_inference(server, headers):
    answer(post(server, "/v2/models/times/infer", INFER, headers=headers))


def rpc(server, headers, model="times"):
    request = predict_request(model, x=[1.0])
    prediction(server).Predict(request, SECONDS, metadata=list(headers.items()))


def names(spans):
    return [span.name for span in spans]


def record_of(server, **fields):
    records = map(json.loads, server.log().splitlines())
    (found,) = [each for each in records if fields.items() <= each.items()]
    return found


def exporting(endpoint, protocol, **more):
    variables = {"EXPORTER_OTLP_ENDPOINT": endpoint, "EXPORTER_OTLP_PROTOCOL": protocol}
    return {f"OTEL_{k}": v for k, v in (variables | {"BSP_SCHEDULE_DELAY": "20"} | more).items()}


@pytest.fixture(scope="module")
def receiver():
    with receiving() as running:
        yield running


@pytest.fixture(scope="module")
def traced(models, receiver, tmp_path_factory):
    """Two processes. `times` is in memory; `sum` has state, so only the first can run it."""
    folder = tmp_path_factory.mktemp("traced")
    module = tf.Module()
    module.total = tf.Variable(0)
    add = tf.function(lambda x: {"total": module.total.assign_add(x)})
    tf.saved_model.save(
        module, str(folder / "sum" / "1"), add.get_concrete_function(tf.constant(1))
    )
    for name in ("times", "cold"):
        (folder / name).symlink_to(models / "times")
    environment = exporting(
        receiver.endpoints["grpc"],
        "grpc",
        EXPORTER_OTLP_HEADERS="tenant=blue",
        RESOURCE_ATTRIBUTES="zone=a",
        PROPAGATORS="tracecontext,absent",
    )
    flags = "--processes=2", "--load_on_demand", "--log_requests", "--log_format=json"
    with serve(f"--model_repository={folder}", *flags, environment=environment) as server:
        rest(server, {})
        answer(post(server, "sum:predict", {"inputs": 1}))
        yield server


@pytest.mark.parametrize(
    ("ask", "name", "attributes"),
    [
        (rest, "predict", {"url.path": "/v1/models/times:predict", "http.request.method": "POST"}),
        (open_inference, "infer", {"http.response.status_code": 200}),
        (rpc, "predict", {"rpc.method": "tensorflow.serving.PredictionService/Predict"}),
    ],
)
def test_a_request_joins_its_callers_trace(traced, receiver, ask, name, attributes):
    trace, headers = caller()
    before = time.time()
    ask(traced, headers | {"tracestate": "shop=7", "x-request-id": "r1"})
    after, (root, phases) = time.time(), receiver.trace(trace)
    assert (root.name, root.parent, root.state) == (f"{name} times", CALLER, "shop=7")
    ours = {"model": "times", "version": 3, "signature": "serving_default", "request_id": "r1"}
    assert attributes.items() <= root.attributes.items()
    assert {key: root.attributes[f"savedserve.{key}"] for key in ours} == ours
    assert names(phases) == PHASES and phases[2].attributes == {"savedserve.batch_size": 1}
    moments = [root.start, *(t for span in phases for t in (span.start, span.end)), root.end]
    assert moments == sorted(moments) and before < root.end < after
    assert not any(span.error for span in (root, *phases))

    record = record_of(traced, trace_id=trace)
    assert record["batch_size"] == 1
    for span in phases[:-1]:  # the record is made later, so its last phase is longer
        assert record[f"{span.name}_seconds"] == pytest.approx(span.end - span.start, abs=1e-5)
    assert sum(record[f"{phase}_seconds"] for phase in PHASES) <= record["seconds"] + 1e-5


@pytest.mark.parametrize(("model", "inputs"), [("times", [1]), ("sum", 1)])
def test_every_process_traces_what_it_runs_or_passes_on(traced, receiver, model, inputs):
    processes = set()

    def both_have_traced():
        trace, headers = caller()
        answer(post(traced, f"{model}:predict", {"inputs": inputs}, headers=headers))
        root, phases = receiver.trace(trace)
        assert root.parent == CALLER and names(phases) == PHASES
        processes.add(root.resource["process.pid"])
        return len(processes) == 2

    eventually(both_have_traced)


def test_the_wait_for_a_load_is_a_span(traced, receiver):
    trace, headers = caller()
    rpc(traced, headers, "cold")
    assert names(receiver.trace(trace)[1]) == ["decode", "load", *PHASES]
    assert record_of(traced, trace_id=trace)["load_seconds"] > 0


@pytest.mark.parametrize("parent", [None, "junk", f"00-{'0' * 32}-{CALLER}-01", "é" * 55])
def test_without_a_valid_caller_a_trace_begins(traced, receiver, parent):
    identity = os.urandom(4).hex()
    rest(traced, {"traceparent": parent, "X-Request-Id": identity})
    root, phases = receiver.trace(record_of(traced, request_id=identity)["trace_id"])
    assert not root.parent and names(phases) == PHASES
    assert (root.resource["service.name"], root.resource["zone"]) == ("savedserve", "a")
    assert root.headers["tenant"] == "blue"


def test_a_callers_mistake_marks_the_phase_that_found_it(traced, receiver):
    trace, headers = caller()
    message = refusal(post(traced, "times:predict", {"instances": ["a"]}, headers=headers))
    root, (decode,) = receiver.trace(trace)
    assert (root.error, root.attributes["http.response.status_code"]) == (None, 400)
    assert (decode.error, decode.attributes["error.type"]) == (message, "INVALID_ARGUMENT")


def test_an_absent_models_name_is_cut_and_names_no_span(traced, receiver):
    trace, headers = caller()
    with fails("NOT_FOUND"):
        rpc(traced, headers, "é" * 1000)
    root, _ = receiver.trace(trace)
    assert (root.name, root.attributes["savedserve.model"]) == ("predict", "é" * 200)
    assert root.attributes["rpc.response.status_code"] == "NOT_FOUND"


def test_only_calls_in_a_trace_and_inferences_have_spans(traced, receiver):
    trace, headers = caller()
    for path in ("/metrics", "/health/ready"):
        assert get(traced, path).ok
    assert get(traced, "/v1/models/times", headers=headers).ok
    root, phases = receiver.trace(trace)
    assert (root.name, root.attributes["url.path"], phases) == ("GET", "/v1/models/times", [])
    assert [span for span in receiver.spans if span.name == "GET"] == [root]
    assert "['absent'], which are not installed" in traced.log()


def test_the_wait_for_a_batch_is_the_queues(receiver, waiting):
    environment = exporting(receiver.endpoints["http/protobuf"], "", SERVICE_NAME="ranker")
    (first, headers), (unsampled, others) = caller(), caller("00")
    with serve(*waiting(), environment=environment) as server, ThreadPoolExecutor() as pool:
        reply = pool.submit(post, server, "times:predict", headers=headers)
        eventually(lambda: in_flight(server))
        seen = time.monotonic()
        assert in_flight(server)
        waited = time.monotonic() - seen
        answer(post(server, "times:predict", headers=others))
        answer(reply.result())
        root, (_, queue, compute, _) = receiver.trace(first)
        assert queue.start + waited < queue.end == compute.start
        assert compute.attributes["savedserve.batch_size"] == 2
        assert root.resource["service.name"] == "ranker"

        late, headers = caller()
        call = prediction(server).Predict.future
        reply = call(predict_request("times", x=[1.0]), metadata=list(headers.items()))
        eventually(lambda: in_flight(server))
        full, headers = caller()
        message = refusal(post(server, "times:predict", {"inputs": [1, 2]}, headers=headers), 503)
        assert receiver.trace(full)[0].error == message
        reply.cancel()
        root, phases = receiver.trace(late)
        assert root.attributes["rpc.response.status_code"] == "CANCELLED"
        assert names(phases) == ["decode", "queue"]
    assert unsampled not in {span.trace for span in receiver.spans}


@pytest.fixture(scope="module")
def collector(receiver):
    """Rotel, an OpenTelemetry collector, passes what it takes on to the receiver."""
    ports = dict(zip(["grpc", "http/protobuf"], free_ports(2), strict=True))
    flags = [f"--otlp-{name[:4]}-endpoint=127.0.0.1:{port}" for name, port in ports.items()]
    flags += [f"--otlp-exporter-endpoint={receiver.endpoints['grpc']}", "--disable-batching"]

    def listens(port):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen([program("rotel-agent"), "start", *flags], env={}) as process:
        try:
            eventually(lambda: all(map(listens, ports.values())))
            yield {name: f"http://127.0.0.1:{port}" for name, port in ports.items()}
        finally:
            process.kill()


@pytest.mark.parametrize("protocol", ["grpc", "http/protobuf"])
def test_a_real_collector_gets_the_last_spans_at_shutdown(times, receiver, collector, protocol):
    environment = exporting(collector[protocol], protocol, BSP_SCHEDULE_DELAY="3600000")
    trace, headers = caller()
    with serve(*times, environment=environment) as server:
        rest(server, headers)
        server.process.terminate()
        assert server.process.wait(SECONDS) == 0
    root, phases = receiver.trace(trace)
    assert (root.name, root.parent, names(phases)) == ("predict times", CALLER, PHASES)


def test_a_silent_collector_holds_up_no_request_and_no_shutdown(times):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        environment = exporting(
            f"http://127.0.0.1:{silent.getsockname()[1]}",
            "http/protobuf",
            EXPORTER_OTLP_TIMEOUT="3600",
            BSP_MAX_QUEUE_SIZE="8",
            BSP_MAX_EXPORT_BATCH_SIZE="8",
        )
        with serve(*times, environment=environment) as server:
            for _ in range(20):
                rest(server, {})
            server.process.terminate()
            assert server.process.wait(SECONDS) == 0
            assert "The last spans are dropped" in server.log()
            assert server.log().count("Queue full") == 1


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({"ENDPOINT": "http://collector:4317"}, "grpc"),
        ({"ENDPOINT": "[::1]:4317"}, "grpc"),
        ({"ENDPOINT": "https://collector/4317"}, "http/protobuf"),
        ({"ENDPOINT": "a:4317", "TRACES_ENDPOINT": "http://a:4318/v1/traces"}, "http/protobuf"),
        ({"ENDPOINT": "http://a:4317", "PROTOCOL": "http/protobuf"}, "http/protobuf"),
        ({"PROTOCOL": "http/protobuf", "TRACES_PROTOCOL": "grpc"}, "grpc"),
    ],
)
def test_the_protocol_follows_the_port_unless_it_is_named(monkeypatch, variables, expected):
    for name, value in variables.items():
        monkeypatch.setenv(f"OTEL_EXPORTER_OTLP_{name}", value)
    assert otlp_protocol() == expected


START = """
import logging, sys
logging.basicConfig()
sys.modules.update(dict.fromkeys(sys.argv[1:]))
from app.telemetry.tracing import start_tracing
tracer = start_tracing(is_first_process=True)
print(bool(tracer), any(name.startswith("opentelemetry") for name in sys.modules))
"""


def start(environment, *missing):
    command = [sys.executable, "-c", START, *missing]
    done = subprocess.run(
        command, cwd=ROOT, env=os.environ | environment, capture_output=True, text=True, check=True
    )
    return done.stdout.split(), done.stderr


@pytest.mark.parametrize(
    "variables",
    [{"EXPORTER_OTLP_ENDPOINT": ""}, {"SDK_DISABLED": "TRUE"}, {"TRACES_EXPORTER": "none"}],
)
def test_nothing_is_imported_unless_it_is_asked_for(receiver, variables):
    environment = exporting(receiver.endpoints["grpc"], "grpc", SERVICE_NAME="a", **variables)
    assert start(environment) == (["False", "False"], "")


@pytest.mark.parametrize(
    ("protocol", "variables", "missing", "mention"),
    [
        ("grpc", {}, ["opentelemetry.sdk"], "savedserve[otel]"),
        ("grpc", {"EXPORTER_OTLP_COMPRESSION": "zip"}, [], "OTEL_EXPORTER_OTLP_COMPRESSION"),
        ("http/json", {}, [], "takes grpc or http/protobuf, not 'http/json'"),
        ("grpc", {"TRACES_EXPORTER": "zipkin"}, [], "takes otlp, console or none, not 'zipkin'"),
    ],
)
def test_what_cannot_be_done_is_logged(receiver, protocol, variables, missing, mention):
    printed, log = start(exporting(receiver.endpoints["grpc"], protocol, **variables), *missing)
    assert printed[0] == "False" and mention in log
