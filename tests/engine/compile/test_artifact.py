"""A version holds each weight and table once, and knows their size."""

import numpy as np
import pytest
import tensorflow as tf

import engine
from tests.support.oracle import assert_same, floats

MATRIX, EMBEDDINGS = floats(512, 512), floats(4096, 64)
WORDS = [f"word{number}" for number in range(10_000)]


def export(directory, copies):
    module = tf.Module()
    module.matrix, module.embeddings = tf.Variable(MATRIX), tf.Variable(EMBEDDINGS)
    ids = tf.range(len(WORDS), dtype=tf.int64) % len(EMBEDDINGS)
    module.table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(WORDS, ids), 0)

    def signature(offset):
        def answer(x, word):
            found = tf.gather(module.embeddings, module.table.lookup(word))
            return {"y": tf.nn.relu(x @ module.matrix) + offset, "found": found}

        specs = tf.TensorSpec([None, 512]), tf.TensorSpec([None], tf.string)
        return tf.function(answer).get_concrete_function(*specs)

    signatures = {f"s{number}": signature(float(number)) for number in range(copies)}
    tf.saved_model.save(module, str(directory), signatures)
    return signatures


@pytest.mark.usefixtures("native_build")
def test_more_signatures_add_no_weights(tmp_path):
    export(tmp_path / "one", 1)
    signatures = export(tmp_path / "three", 3)
    one, three = engine.load(tmp_path / "one"), engine.load(tmp_path / "three")
    stored = MATRIX.nbytes + EMBEDDINGS.nbytes + sum(map(len, WORDS))
    assert stored <= one.artifact.nbytes <= three.artifact.nbytes < 2 * stored
    assert three.artifact.nbytes - one.artifact.nbytes < 1000  # the offsets
    inputs = {"x": floats(2, 512), "word": np.array([b"word7", b"other"], object)}
    for name, function in signatures.items():
        got = three.predict(inputs, name)
        for alias, want in function(**{a: tf.constant(v) for a, v in inputs.items()}).items():
            assert_same(got[alias], want.numpy())
