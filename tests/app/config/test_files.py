"""TensorFlow Serving's config files, and changing the list of models while serving."""

import shutil
import socket
from pathlib import Path

import grpc
import pytest
import tensorflow as tf
from google.protobuf import text_format
from tensorflow_serving.apis import model_management_pb2, prediction_log_pb2
from tensorflow_serving.apis.prediction_service_pb2_grpc import PredictionServiceStub
from tensorflow_serving.config import model_server_config_pb2

from app.config import files
from engine import InvalidInput
from tests.support.clients import (
    answer,
    as_windows_saves,
    entry,
    failed_start,
    fails,
    get,
    management,
    metric,
    model_config,
    output,
    post,
    predict_request,
    prediction,
    refusal,
    write,
)
from tests.support.serving import ROOT, eventually, serve

case = pytest.param
GOOD = entry("good", "/models/good")
WARMUP = "assets.extra/tf_serving_warmup_requests"
READERS = {
    "models.config": files.read_model_config,
    "batching.config": files.read_batching,
    "monitoring.config": files.read_metrics_path,
}


@pytest.mark.parametrize("name", READERS)
def test_the_examples_read_the_same_from_windows(tmp_path, name):
    example = ROOT / "config" / name
    copy = write(tmp_path / name, as_windows_saves(example.read_text()))
    assert READERS[name](str(copy)) == READERS[name](str(example))


def test_the_examples_serve():
    text_format.Parse(
        (ROOT / "config/models.config").read_text(), model_server_config_pb2.ModelServerConfig()
    )
    with serve(
        "--settings_file=config/savedserve.toml",
        "--model_config_file=config/models.config",
        "--allow_version_labels_for_unavailable_models",
        "--enable_batching",
        "--batching_parameters_file=config/batching.config",
        "--monitoring_config_file=config/monitoring.config",
    ) as server:
        eventually(lambda: post(server, "digits/labels/stable:predict", {"inputs": [[0] * 64]}).ok)
        path = "/monitoring/prometheus/metrics"
        assert (
            metric(server, ":tensorflow:serving:batching_session:input_batch_size_sum", path) == 1
        )


def test_every_spelling_of_protobuf_text(tmp_path):
    text = """model_config_list: < config [{  # a comment
        name: 'm'; base_path: "/mod" "els", model_type: TENSORFLOW
        model_version_policy: { specific <versions: [1, 0x2]> } }] >"""
    (model,) = files.read_model_config(write(tmp_path / "c", text)).models
    assert (model.name, model.base_path, model.policy.specific) == ("m", "/models", {1, 2})


@pytest.mark.parametrize(
    ("name", "text", "mention"),
    [
        case("models.config", model_config(GOOD, "config { nam: 'a' }"), 'line 3: .*"nam"'),
        case("models.config", model_config(GOOD, "config { name: 'a' }"), "line 3: .*platform"),
        case("models.config", model_config(GOOD, entry("a", "")), "line 3: .*base_path"),
        case("models.config", "model_config_list {\n" + GOOD, "line 2"),
        case("models.config", "# nothing\n", "no model_config_list"),
        case("batching.config", "\nmax_batch_size: 8", "line 2"),
        case("batching.config", "\n\nallowed_batch_sizes: [4, 2]", "line 3: .*largest"),
        case("monitoring.config", "prometheus_config {\npath: 'm' }", "line 2: .*slash"),
    ],
)
def test_an_error_names_file_line_and_cause(tmp_path, name, text, mention):
    with pytest.raises(InvalidInput, match=f"{name}.*{mention}"):
        READERS[name](str(write(tmp_path / name, text)))


@pytest.mark.parametrize("text", ['server_key: "SECRET\n', 'server_key: "/SECRET.pem"'])
def test_an_ssl_config_is_never_quoted(tmp_path, text):
    with pytest.raises(InvalidInput, match="line 1") as caught:
        files.read_ssl_config(write(tmp_path / "ssl", text))
    assert "SECRET" not in str(caught.value)


def test_a_label_at_start_up_is_fatal(models, tmp_path):
    label = '\nversion_labels { key: "stable" value: 3 }'
    file = write(tmp_path / "c", model_config(entry("times", models / "times", label)))
    assert f"{file}, line 3: Label 'stable'" in failed_start(f"--model_config_file={file}")


@pytest.mark.parametrize("flag", ["port", "rest_api_port"])
def test_a_taken_port_is_fatal(times, flag):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert f"host or {flag}" in failed_start(*times, f"--{flag}={taken.getsockname()[1]}")


def reload(server, *entries, metrics=()):
    request = model_management_pb2.ReloadConfigRequest(metric_names=metrics)
    text_format.Parse(model_config(*entries), request.config)
    return management(server).HandleReloadConfigRequest(request, timeout=60)


def test_reload_by_call(models, times, tmp_path):
    old, new = entry("times", models / "times"), entry("echo", models / "echo")
    with serve(*times, "--file_system_poll_wait_seconds=0") as server:
        names = ["/tensorflow/cc/saved_model/load_attempt_count", "absent"]
        response = reload(server, old, new, metrics=names)
        assert [(m.name, m.int64_value_increase) for m in response.metric] == [
            (names[0], 1),
            (names[1], 0),
        ]
        answer(post(server, "echo:predict"))
        with fails("INVALID_ARGUMENT", "model_config_list"):
            management(server).HandleReloadConfigRequest(model_management_pb2.ReloadConfigRequest())
        with fails("UNKNOWN", "'empty'"):
            reload(server, new, entry("empty", tmp_path))
        eventually(lambda: '"END"' in get(server, "/v1/models/times").text)  # it was applied
        refusal(post(server, "times:predict"), 404)


def test_a_bad_file_changes_nothing_and_a_good_one_overrules_a_call(models, tmp_path):
    old, new = entry("times", models / "times"), entry("echo", models / "echo")
    file = write(tmp_path / "c", model_config(old))
    with serve(
        f"--model_config_file={file}", "--model_config_file_poll_wait_seconds=0.1"
    ) as server:
        write(file, model_config(new, new))
        eventually(lambda: f"stays as it is. {file}, line" in server.log())
        answer(post(server, "times:predict"))
        reload(server, old, new)
        answer(post(server, "echo:predict"))
        write(file, model_config(old))
        eventually(lambda: post(server, "echo:predict").status_code == 404)
        assert server.log().count("stays as it is") == 1


def test_logged_requests_serve_as_warm_up_records(models, tmp_path):
    logging = f"""logging_config {{ sampling_config {{ sampling_rate: 1 }}
        log_collector_config {{ filename_prefix: "{tmp_path}/logs/sample" }} }}"""
    base = Path(shutil.copytree(models / "prices", tmp_path / "prices"))
    config = write(tmp_path / "c", model_config(entry("prices", base, logging)))
    monitoring = write(tmp_path / "m", 'prometheus_config { enable: true path: "/own" }')
    flags = f"--model_config_file={config}", f"--monitoring_config_file={monitoring}"
    example = tf.train.Example(features={"feature": {"price": {"float_list": {"value": [2]}}}})
    with serve(*flags) as server:
        answer(post(server, "prices:classify", {"examples": [{"price": 5}]}))
        request = predict_request("prices", "gross", inputs=[example.SerializeToString()])
        prediction(server).Predict(request)
        server.process.terminate()
        server.process.wait(60)
    (file,) = (tmp_path / "logs").iterdir()
    first, second = (
        prediction_log_pb2.PredictionLog.FromString(record)
        for record in tf.data.TFRecordDataset(str(file)).as_numpy_iterator()
    )
    assert first.classify_log.response.result.classifications[0].classes[0].score == 5
    assert output(second.predict_log.response, "outputs") == [2]
    (base / "1" / WARMUP).parent.mkdir()
    shutil.copy(file, base / "1" / WARMUP)
    with serve(*flags) as server:
        lines = get(server, "/own").text.splitlines()
    read = [line for line in lines if line.startswith(":tensorflow:serving:model_warmup_records")]
    assert [float(line.split()[-1]) for line in read] == [2]


def test_bad_warm_up_files_fail_the_load(models, tmp_path):
    good = prediction_log_pb2.PredictionLog(predict_log={"request": predict_request("", x=[1.0])})
    records = {
        "many": ([good] * 1001, "more than 1000"),
        "session": ([prediction_log_pb2.PredictionLog(session_run_log={})], "no predict"),
        "regress": ([prediction_log_pb2.PredictionLog(regress_log={})], "no examples"),
        "zipped": ([good], "compressed"),
    }
    for name, (logs, _) in records.items():
        file = Path(shutil.copytree(models / "times/1", tmp_path / name / "1"), WARMUP)
        file.parent.mkdir()
        with tf.io.TFRecordWriter(str(file), "GZIP" if name == "zipped" else "") as writer:
            for log in logs:
                writer.write(log.SerializeToString())
    said = failed_start(f"--model_repository={tmp_path}", "--max_num_load_retries=0")
    for name, (_, cause) in records.items():
        assert any(f"of '{name}'" in line and cause in line for line in said.splitlines())


def test_batching_parameters_of_each_version(models, tmp_path):
    for name in ("padded", "plain"):
        shutil.copytree(models / "times/1", tmp_path / name / "1")
    parameters = "max_batch_size { value: 8 } allowed_batch_sizes: [4, 8]"
    write(tmp_path / "padded/1/batching_params.pbtxt", parameters)
    flags = "--enable_batching", "--enable_per_model_batching_parameters"
    with serve(f"--model_repository={tmp_path}", *flags) as server:
        body = {"signature_name": "rows", "inputs": [1]}
        assert answer(post(server, "padded:predict", body)) == {"outputs": [4]}
        assert answer(post(server, "plain:predict", body)) == {"outputs": [1]}


def test_optional_switches(models, tmp_path_factory):
    path = tmp_path_factory.mktemp("s") / "grpc"
    with serve(
        f"--model_repository={models}",
        f"--grpc_socket_path={path}",
        "--port=0",
        "--enable_serialization_as_tensor_content",
        "--enable_signature_method_name_check=1",
    ) as server:
        stub = PredictionServiceStub(grpc.insecure_channel(f"unix:{path}"))
        reply = stub.Predict(predict_request("echo", "string", x=[b"a", b"bc"])).outputs["y"]
        assert reply.tensor_content == b"\1\2abc"
        assert answer(post(server, "echo:predict")) == {"predictions": [1]}
        body = {"signature_name": "column", "examples": [{"price": 1.0}]}
        assert "method_name" in refusal(post(server, "prices:regress", body))
        with fails("INTERNAL", "method_name"):
            stub.Predict(predict_request("prices", "misnamed", examples=[b""]))
