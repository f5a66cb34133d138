import pytest
import tensorflow as tf

from savedserve_client import Client
from tests.client.stand_in import standing_in
from tests.support.clients import entry, model_config, write
from tests.support.served_models import MODELS, export, signature
from tests.support.serving import DIGITS, eventually, serve
from tests.support.traffic import serving

tf1 = tf.compat.v1
ALL = "model_version_policy { all {} }"


def doubling(alias, dtype):
    def build():
        x = tf1.placeholder(dtype, [None])
        return {"serving_default": signature({alias: x}, {"y": x + x})}

    return build


def composite():
    sparse = tf1.sparse_placeholder(tf.float32, [None, 3])
    ragged = tf1.ragged.placeholder(tf.int32, ragged_rank=1, value_shape=[])
    outputs = {"dense": tf.sparse.to_dense(sparse), "next": ragged + 1}
    return {"serving_default": signature({"s": sparse, "r": ragged}, outputs)}


def defaulted():
    x, more = tf1.placeholder("float32", [None]), tf1.placeholder("float32")
    described = signature({"x": x, "more": more}, {"y": x + more})
    described.defaults["more"].CopyFrom(tf.make_tensor_proto(1.0))
    return {"serving_default": described}


OWN_MODELS = {
    "growing/1": doubling("x", "float32"),
    "growing/2": defaulted,
    "shifting/1": doubling("x", "float32"),
    "shifting/2": doubling("x", "int64"),
    "shifting/3": doubling("renamed", "float64"),
    "composite/1": composite,
}


@pytest.fixture(scope="session")
def models(tmp_path_factory):
    root = tmp_path_factory.mktemp("models")
    for path, build in (MODELS | OWN_MODELS).items():
        export(root / path, build)
    return root


@pytest.fixture(scope="session")
def server(models, tmp_path_factory):
    folder = tmp_path_factory.mktemp("config")
    config = model_config(
        *(entry(name, models / name) for name in ("echo", "prices", "count", "composite")),
        entry("times", models / "times", ALL + ' version_labels { key: "stable" value: 2 }'),
        entry("shifting", models / "shifting", ALL),
        entry("digits", DIGITS),
    )
    split = "[models.shifting]\ntraffic = { 1 = 1, 2 = 1, 3 = 1 }"
    with serve(
        f"--model_config_file={write(folder / 'models', config)}",
        f"--settings_file={write(folder / 'settings.toml', split)}",
        "--allow_version_labels_for_unavailable_models",
    ) as running:
        eventually(lambda: serving(running, "times") == serving(running, "shifting") == {1, 2, 3})
        yield running


@pytest.fixture(scope="session")
def client(server):
    with Client(server.address) as connected:
        yield connected


@pytest.fixture
def stand_in(models):
    with standing_in(models) as running:
        yield running


@pytest.fixture(params=["savedserve", "TensorFlow"])
def either(request):
    """A client of each server in turn."""
    running = request.getfixturevalue("server" if request.param == "savedserve" else "stand_in")
    with Client(running.address) as connected:
        yield connected
