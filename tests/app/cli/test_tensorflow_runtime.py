"""The opt-in, behind the real server and as a library."""

import shutil
import sys
import time

import grpc
import numpy as np
import pytest
import requests
import tensorflow as tf
from tensorflow.core.protobuf import saved_model_pb2
from tensorflow_serving.apis import predict_pb2, prediction_service_pb2_grpc

from engine import InvalidInput, LoadError, Options, limits, load
from engine.errors import DeadlineExceeded
from tests.support.command_models import WEIGHTS
from tests.support.serving import DIGITS, eventually, serve

ON_TENSORFLOW = Options(runtime="tensorflow")


@pytest.fixture(scope="module")
def server(base_path, tmp_path_factory):
    """The same model twice, of which one has opted in."""
    folder = tmp_path_factory.mktemp("served")
    for name in ("chosen", "native"):
        shutil.copytree(base_path("foreign"), folder / name)
    (folder / "settings.toml").write_text('[models.chosen]\nruntime = "tensorflow"\n')
    (folder / "one.config").write_text(config(folder, "chosen"))
    flags = [
        f"--settings_file={folder / 'settings.toml'}",
        f"--model_config_file={folder / 'one.config'}",
        "--model_config_file_poll_wait_seconds=0.1",
    ]
    with serve(*flags, wait=False) as running:
        eventually(running.is_ready, seconds=300)  # importing TensorFlow is slow on a busy machine
        (folder / "two.config").write_text(config(folder, "chosen", "native"))
        (folder / "two.config").replace(folder / "one.config")
        eventually(lambda: requests.get(f"{running.url}/v2/models/native/ready", timeout=60).ok)
        yield running


def config(folder, *names):
    entry = 'config {{ name: "{}" base_path: "{}" model_platform: "tensorflow" }}'
    return f"model_config_list {{ {' '.join(entry.format(n, folder / n) for n in names)} }}"


def post(server, signature, **inputs):
    body = {"signature_name": signature, "inputs": inputs}
    return requests.post(f"{server.url}/v1/models/chosen:predict", json=body, timeout=60)


def call(server, signature, timeout=60, outputs=(), **inputs):
    request = predict_pb2.PredictRequest(
        model_spec={"name": "chosen", "signature_name": signature},
        inputs={alias: tf.make_tensor_proto(value) for alias, value in inputs.items()},
        output_filter=outputs,
    )
    with grpc.insecure_channel(server.address) as channel:
        response = prediction_service_pb2_grpc.PredictionServiceStub(channel).Predict(
            request, timeout
        )
    return {alias: tf.make_ndarray(tensor).tolist() for alias, tensor in response.outputs.items()}


@pytest.mark.parametrize(
    ("signature", "inputs", "expected"),
    [
        pytest.param("training", {"classes": [[1]]}, [0, 1, 2], id="an op that we lack"),
        pytest.param("words", {"words": ["blue", "pink"]}, [2, -1], id="a table from an asset"),
        pytest.param("", {"x": [[1, 2]]}, [[10, 20]], id="a default"),
        pytest.param("", {"x": [1, 2, 3], "scale": 2}, [2, 4, 6], id="an undeclared shape"),
    ],
)
def test_answers(server, signature, inputs, expected):
    assert post(server, signature, **inputs).json() == {"outputs": expected}


def test_warm_up_leaves_state_alone(server):
    assert [post(server, "count", x=[[0, 0]]).json()["outputs"] for _ in range(2)] == [1, 2]


def test_an_output_filter_skips_what_is_not_asked_for(server):
    assert call(server, "rows", ids=[1])["rows"] == WEIGHTS[1:2].tolist()
    assert call(server, "rows", outputs=["next"], ids=[99]) == {"next": [100]}


@pytest.mark.parametrize(
    ("signature", "inputs", "message"),
    [
        ("rows", {"ids": [99]}, "is not in [0, 37)"),
        pytest.param("prefix", {"words": [{"b64": "/w=="}]}, "out of range", id="not UTF-8"),
    ],
)
def test_what_tensorflow_rejects_is_a_bad_request(server, signature, inputs, message):
    response = post(server, signature, **inputs)
    assert response.status_code == 400
    assert message in response.json()["error"]


def test_it_is_never_chosen_silently(server):
    body = {"signature_name": "files", "inputs": ["*"]}
    reply = requests.post(f"{server.url}/v1/models/native:predict", json=body, timeout=60)
    assert reply.status_code == 501 and "--runtime=tensorflow" in reply.json()["error"]


@pytest.fixture(scope="module")
def model(base_path):
    return load(base_path("foreign") / "1", ON_TENSORFLOW)


def test_the_deadline_reaches_tensorflow(model):
    token = limits.deadline.set(time.monotonic() + 0.02)
    try:
        with pytest.raises(DeadlineExceeded):
            model.predict({"limit": 200_000}, "loop")
    finally:
        limits.deadline.reset(token)
    assert model.predict({"limit": 3}, "loop")["steps"] == np.int64(3)


def test_only_writers_count_as_stateful(model):
    assert [name for name, s in model.signatures.items() if s.stateful] == ["count"]


def test_inputs_are_checked_as_ever(model):
    with pytest.raises(InvalidInput, match="must be float32"):
        model.predict({"x": np.ones((1, 2), "int32")})


def test_tags(base_path):
    options = Options(runtime="tensorflow", tags=("serve", "other"))
    assert list(load(base_path("foreign") / "1", options).signatures) == ["only"]


def test_a_damaged_checkpoint_fails_the_load(tmp_path):
    version = shutil.copytree(DIGITS / "1", tmp_path / "1")
    (version / "variables/variables.data-00000-of-00001").write_bytes(b"")
    with pytest.raises(LoadError, match="TensorFlow cannot load"):
        load(version, ON_TENSORFLOW)


def test_an_add_on_is_imported_only_if_needed(tmp_path, monkeypatch):
    (tmp_path / "tensorflow_text.py").write_text("raise ImportError('wrong version')")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "tensorflow_text", raising=False)
    version = shutil.copytree(DIGITS / "1", tmp_path / "1")
    assert load(version, ON_TENSORFLOW).signatures

    saved = saved_model_pb2.SavedModel.FromString((version / "saved_model.pb").read_bytes())
    # Not one of its real ops: other tests have registered those in this process.
    saved.meta_graphs[0].graph_def.node.add(name="fold", op="FoldCase")
    (version / "saved_model.pb").write_bytes(saved.SerializeToString())
    with pytest.raises(LoadError, match=r"lacks: FoldCase.*tensorflow_text.*wrong version"):
        load(version, ON_TENSORFLOW)
