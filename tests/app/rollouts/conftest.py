from dataclasses import dataclass, field
from itertools import count
from pathlib import Path

import pytest
import tensorflow as tf

from engine.serving.sources import manifest
from engine.serving.sources.publishing import list_files
from tests.support.clients import answer, post, write
from tests.support.served_models import export, signature, tf1
from tests.support.serving import Server, eventually, serve
from tests.support.traffic import publish, serving


def computing(function, dtype="float32"):
    def build():
        x = tf1.placeholder(dtype, [None], "x")
        return {"serving_default": signature({"x": x}, {"y": function(x)})}

    return build


def refusing_negatives(x):
    with tf.control_dependencies([tf.debugging.assert_non_negative(x)]):
        return x * 2


def without_end(x):
    return tf.while_loop(lambda y: tf.reduce_all(y > 0), lambda y: [y + 1], [x])[0]


def export_counter(directory):
    module = tf.Module()
    module.calls = tf.Variable(0.0)
    function = tf.function(lambda x: {"y": x * 0 + module.calls.assign_add(1)})
    call = function.get_concrete_function(tf.TensorSpec([None], "float32", "x"))
    tf.saved_model.save(module, str(directory), call)


def record(directory):
    """With a manifest, a server need not wait to see whether the files are still growing."""
    files = {name: manifest.measure(directory / name) for name in list_files(directory)}
    (directory / manifest.MANIFEST).write_bytes(manifest.encode(files))


KINDS = {
    **{factor: computing(lambda x, factor=factor: x * factor) for factor in (1, 2, 3)},
    "picky": computing(refusing_negatives),
    "root": computing(tf.sqrt),
    "text": computing(tf.strings.to_number, "string"),
    "endless": computing(without_end),
}


@pytest.fixture(scope="package")
def exports(tmp_path_factory):
    folder = tmp_path_factory.mktemp("exports")
    for kind, build in KINDS.items():
        export(folder / str(kind), build)
    export_counter(folder / "counter")
    for each in folder.iterdir():
        record(each)
    return folder


@dataclass
class Operator:
    """Changes one model of a running server. A numbered kind of version multiplies by it."""

    server: Server
    folder: Path
    exports: Path
    name: str = ""
    numbers: count = field(default_factory=count)

    def publish(self, version, kind=None):
        source = self.exports / str(kind or version)
        publish(source, self.folder / "models" / self.name / str(version))

    def start(self, kind=1, *lines):
        self.set(*lines)
        self.publish(1, kind)
        self.await_versions(1)

    def set(self, *lines):
        """Returns once the server has applied them."""
        before = self.server.log().count("Applied the changes")
        if lines:
            self.edit("\n".join([f"[models.{self.name}]", *lines]))
            eventually(lambda: self.server.log().count("Applied the changes") > before)

    def edit(self, text):
        write(self.folder / "savedserve.toml", text)

    def await_versions(self, *versions):
        eventually(lambda: serving(self.server, self.name) == {*versions})

    def ask(self, x=1.0, path="", **headers):
        """On a new connection, so that any process may answer."""
        return post(self.server, f"{self.name}{path}:predict", {"instances": [x]}, headers=headers)

    def factor(self, path="", **headers):
        return answer(self.ask(1.0, path, **headers))["predictions"][0]


@pytest.fixture(scope="package", params=[1, 2], ids=["one process", "two processes"])
def shared_operator(request, tmp_path_factory, exports):
    folder = tmp_path_factory.mktemp("rollouts")
    (folder / "models").mkdir()
    with serve(
        f"--model_repository={folder}/models",
        f"--settings_file={write(folder / 'savedserve.toml', '')}",
        f"--processes={request.param}",
        "--file_system_poll_wait_seconds=0.1",
    ) as server:
        yield Operator(server, folder, exports)


@pytest.fixture
def operator(shared_operator):
    """Each test has a model of its own."""
    shared_operator.name = f"m{next(shared_operator.numbers)}"
    return shared_operator
