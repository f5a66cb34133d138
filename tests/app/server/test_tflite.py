"""TFLite versions in a real server of two processes, and under the commands."""

import json

import numpy as np
import psutil
import pytest
import tensorflow as tf
from tensorflow.core.protobuf.meta_graph_pb2 import SignatureDef, TensorInfo
from tensorflow_serving.apis.prediction_log_pb2 import PredictionLog

from app.cli import inspect, profile, verify
from tests.support import clients, tflite
from tests.support.clients import answer, get, post, refusal
from tests.support.serving import eventually, serve
from tests.support.traffic import fails, serving


def regressor():
    def halved(records):
        return tf.io.parse_example(records, {"x": tf.io.FixedLenFeature([1], tf.float32)})["x"] / 2

    content = tflite.convert(halved, tflite.spec(None, dtype=tf.string), allow_custom_ops=True)
    graph = tflite.unpack(content).subgraphs[0]
    given, made = (TensorInfo(name=graph.tensors[i].name) for i in (*graph.inputs, *graph.outputs))
    return tflite.with_signatures(
        content,
        regress=SignatureDef(inputs={"inputs": given}, outputs={"outputs": made}),
        classify=SignatureDef(inputs={"inputs": given}, outputs={"scores": made}),
    )


def publish(folder, content, **warmup_inputs):
    staged = tflite.store(folder.with_name("staged"), content)
    if warmup_inputs:
        (staged / "assets.extra").mkdir()
        record = PredictionLog(
            predict_log={"request": clients.predict_request("", **warmup_inputs)}
        )
        with tf.io.TFRecordWriter(str(staged / "assets.extra/tf_serving_warmup_requests")) as file:
            file.write(record.SerializeToString())
    staged.rename(folder)


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    publish(folder / "double/1", tflite.doubling().finish(), x=[1.0])
    publish(folder / "examples/1", regressor())
    publish(folder / "loop/1", tflite.counting_down().finish())
    return folder


@pytest.fixture(scope="module")
def server(models):
    flags = ["--processes=2", "--num_tflite_pools=1", "--file_system_poll_wait_seconds=0.1"]
    with serve(f"--model_repository={models}", *flags) as started:
        yield started


def test_each_protocol(server):
    for _ in range(8):  # each connection may reach either process
        assert answer(post(server, "double:predict")) == {"predictions": [2]}
    request = clients.predict_request("double", x=[1.0, 2.5])
    assert clients.output(clients.prediction(server).Predict(request)) == [2, 5]
    body = {"inputs": [{"name": "x", "shape": [1], "datatype": "FP32", "data": [4]}]}
    assert answer(post(server, "/v2/models/double/infer", body))["outputs"][0]["data"] == [8]
    stored = answer(get(server, "/v1/models/double/metadata"))["metadata"]["signature_def"]
    assert stored["signature_def"]["serving_default"]["inputs"]["x"]["dtype"] == "DT_FLOAT"


def test_classify_and_regress(server):
    def results(kind):
        body = {"signature_name": kind, "examples": [{"x": 3.0}, {"x": 5}]}
        return answer(post(server, f"examples:{kind}", body))["results"]

    assert results("regress") == [1.5, 2.5]
    assert results("classify") == [[["", 1.5]], [["", 2.5]]]
    assert "x" in refusal(
        post(server, "examples:regress", {"signature_name": "regress", "examples": [{}]})
    )


def workers(server):
    family = psutil.Process(server.process.pid).children(recursive=True)
    return {each for each in family if tflite.is_worker(each)}


def test_a_rollout(server, models):
    before = workers(server)
    publish(models / "rolling/1", tflite.doubling().finish())
    eventually(lambda: serving(server, "rolling") == {1})
    first = workers(server) - before
    assert first
    tripling = tflite.doubling(3).finish()
    publish(models / "rolling/2", tripling, other=[1.0])
    fails(server, 2, "other", "rolling")
    publish(models / "rolling/3", tripling[:-40])
    fails(server, 3, "truncated", "rolling")
    assert answer(post(server, "rolling:predict")) == {"predictions": [2]}
    tflite.store(models / "rolling/3", tripling)
    eventually(lambda: serving(server, "rolling") == {3})
    assert answer(post(server, "rolling:predict")) == {"predictions": [3]}
    eventually(lambda: not any(map(psutil.Process.is_running, first)))


def test_an_endless_call_is_given_up(server):
    with clients.fails("DEADLINE_EXCEEDED"):
        clients.prediction(server).Predict(clients.predict_request("loop", x=-1.0), timeout=0.2)
    assert answer(post(server, "loop:predict", {"inputs": 3.0})) == {"outputs": 0}


def test_inspect(models, capsys):
    assert inspect.main([str(models / "examples/1"), "--json"]) == 0
    report = json.loads(capsys.readouterr().out)["signatures"]["regress"]
    assert report["batched"] and list(report["backends"]["host"]) == ["ParseExampleV2"]
    assert "litert" in report["backends"]


def test_inspect_of_a_refused_model(tmp_path, capsys):
    writer = tflite.Writer()
    writer.add("Mystery", [writer.input("x")], [writer.output("y")])
    assert inspect.main([str(tflite.store(tmp_path, writer.finish())), "--json"]) == 1
    report = json.loads(capsys.readouterr().out)
    assert report["unsupported_ops"] == ["Mystery"] and "serving_default" in report["signatures"]


def test_profile(models, capsys):
    assert profile.main([str(models / "double"), "--seconds=0", "--batch_sizes=2"]) == 0
    assert "litert" in capsys.readouterr().out


def test_verify(tmp_path, capsys):
    writer = tflite.Writer()
    x, y = writer.input("x", [None, 3]), writer.output("y", [None, 2])
    writer.add("FULLY_CONNECTED", [x, writer.constant(np.arange(6).reshape(2, 3)), -1], [y])
    assert verify.main([str(tflite.store(tmp_path, writer.finish())), "--seconds=0"]) == 0
    assert "PASSED: 5 answers" in capsys.readouterr().out
