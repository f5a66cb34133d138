"""Status, metadata, health, reflection and metrics."""

from types import SimpleNamespace

import pytest
from google.protobuf import descriptor_pool, json_format
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)
from tensorflow.core.protobuf import saved_model_pb2
from tensorflow_serving.apis import get_model_metadata_pb2, get_model_status_pb2

from tests.support.clients import (
    answer,
    channel,
    fails,
    get,
    management,
    metric,
    post,
    predict_request,
    prediction,
    refusal,
)
from tests.support.serving import DIGITS, serve

THEIR_PATH = "/monitoring/prometheus/metrics"


def as_json(message):
    return json_format.MessageToDict(
        message, always_print_fields_with_no_presence=True, preserving_proto_field_name=True
    )


@pytest.mark.parametrize(
    ("path", "choice", "versions"),
    [
        ("", {}, [3, 2, 1]),
        ("/versions/1", {"version": {"value": 1}}, [1]),
        ("/labels/stable", {"version_label": "stable"}, [2]),
    ],
)
def test_status_is_the_same_on_both_protocols(server, path, choice, versions):
    request = get_model_status_pb2.GetModelStatusRequest(model_spec={"name": "times", **choice})
    response = management(server).GetModelStatus(request)
    assert [(s.version, s.state) for s in response.model_version_status] == [
        (version, get_model_status_pb2.ModelVersionStatus.AVAILABLE) for version in versions
    ]
    assert answer(get(server, f"/v1/models/times{path}")) == as_json(response)


@pytest.mark.parametrize("name", ["digits", "prices", "echo"])
def test_metadata_is_what_the_bundle_stores(server, models, name):
    folder = DIGITS / "2" if name == "digits" else models / name / "1"
    stored = saved_model_pb2.SavedModel.FromString((folder / "saved_model.pb").read_bytes())
    expected = get_model_metadata_pb2.SignatureDefMap(
        signature_def=stored.meta_graphs[0].signature_def
    )
    request = get_model_metadata_pb2.GetModelMetadataRequest(
        model_spec={"name": name}, metadata_field=["signature_def"]
    )
    got = get_model_metadata_pb2.SignatureDefMap()
    assert prediction(server).GetModelMetadata(request).metadata["signature_def"].Unpack(got)
    assert got == expected
    body = answer(get(server, f"/v1/models/{name}/metadata"))
    assert body["metadata"] == {"signature_def": as_json(expected)}


def test_metadata_follows_labels_and_knows_one_field(server):
    assert answer(get(server, "/v1/models/times/labels/stable/METADATA"))["model_spec"] == {
        "name": "times",
        "signature_name": "",
        "version": "2",
    }
    assert refusal(get(server, "/v1/models/times/versions/4/metadata"), 404)
    request = get_model_metadata_pb2.GetModelMetadataRequest(
        model_spec={"name": "times"}, metadata_field=["signature_def", "other"]
    )
    with fails("INVALID_ARGUMENT", "other"):
        prediction(server).GetModelMetadata(request)


def test_grpc_health(server):
    check = health_pb2_grpc.HealthStub(channel(server)).Check
    for name in ("", "ModelService", "PredictionService", "inference.GRPCInferenceService"):
        response = check(health_pb2.HealthCheckRequest(service=name))
        assert response.status == response.SERVING
    with fails("NOT_FOUND"):
        check(health_pb2.HealthCheckRequest(service="times"))


def test_watching_health_ends_with_the_shutdown():
    with serve() as own:
        watch = health_pb2_grpc.HealthStub(channel(own)).Watch
        updates, unknown = (watch(health_pb2.HealthCheckRequest(service=s)) for s in ("", "no"))
        statuses = health_pb2.HealthCheckResponse
        assert (next(updates).status, next(unknown).status) == (
            statuses.SERVING,
            statuses.SERVICE_UNKNOWN,
        )
        own.process.terminate()
        assert [update.status for update in updates] == [statuses.NOT_SERVING]
        assert own.process.wait(20) == 0


@pytest.mark.parametrize(
    ("method", "code"),
    [
        ("/tensorflow.serving.PredictionService/Nothing", "UNIMPLEMENTED"),
        ("/grpc.health.v1.Health/Check", "INVALID_ARGUMENT"),
        ("/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo", "INVALID_ARGUMENT"),
        ("/grpc.reflection.v1.ServerReflection/ServerReflectionInfo", "INVALID_ARGUMENT"),
    ],
)
def test_unknown_methods_and_garbage(server, method, code):
    with fails(code):
        channel(server).unary_unary(method)(b"\xff")


@pytest.mark.parametrize("version", ["v1", "v1alpha"])
def test_reflection_describes_every_service(server, version):
    def stream_stream(method, **options):  # grpcio has no client of v1, whose messages are the same
        return channel(server).stream_stream(method.replace("v1alpha", version), **options)

    database = ProtoReflectionDescriptorDatabase(SimpleNamespace(stream_stream=stream_stream))
    pool = descriptor_pool.DescriptorPool(database)
    methods = {m.name for s in database.get_services() for m in pool.FindServiceByName(s).methods}
    assert {"Predict", "HandleReloadConfigRequest", "ModelInfer", "Check"} <= methods
    assert f"grpc.reflection.{version}.ServerReflection" in database.get_services()


def test_reflection_finds_a_method(server):
    database = ProtoReflectionDescriptorDatabase(channel(server))
    file = database.FindFileContainingSymbol("tensorflow.serving.PredictionService.Predict")
    assert "PredictionService" in [service.name for service in file.service]


def test_metrics_under_both_sets_of_names(server):
    def theirs(name, **labels):
        return metric(server, name, THEIR_PATH, **labels)

    def readings():
        text = get(server, THEIR_PATH).text
        counts = [
            float(line.split()[-1])
            for line in text.splitlines()
            if line.startswith(':tensorflow:serving:request_count{model_name="times",status="OK"}')
        ]
        return [
            sum(counts),
            theirs(":tensorflow:serving:request_latency_count", API="Predict", entrypoint="GRPC"),
            theirs(":tensorflow:serving:runtime_latency_count", API="Predict", runtime="TF1"),
            metric(server, "savedserve_requests_total", model="times", version="3"),
            metric(server, "savedserve_errors_total", model="times", code="INVALID_ARGUMENT"),
        ]

    before = readings()
    answer(post(server, "times:predict"))
    refusal(post(server, "times:predict", {"instances": [None]}))
    prediction(server).Predict(predict_request("times", x=[1.0]))
    assert [new - old for new, old in zip(readings(), before, strict=True)] == [2, 1, 2, 3, 1]


def test_a_clients_text_stays_a_label(server):
    refusal(post(server, "x%22%7D%201%0Aforged%5C:predict"), 404)
    assert metric(server, "savedserve_errors_total", model='x"} 1\nforged\\') == 1
