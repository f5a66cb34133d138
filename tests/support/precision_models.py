"""Models with layers that are large enough to narrow, and requests for them."""

import json

import numpy as np
import tensorflow as tf

WIDTH, CLASSES = 96, 48


def rows(count, seed=0):
    return np.random.default_rng(seed).normal(size=(count, WIDTH)).astype(np.float32)


def matrix(seed, columns=WIDTH):
    return rows(columns, 100 + seed).T / np.float32(WIDTH**0.5)


def hidden(x):
    return tf.nn.relu(x @ matrix(1) + rows(1, 1)[0] / 4)


def classifier(x):
    embedding = tf.tanh(hidden(x) @ matrix(2))
    return {"embedding": embedding, "logits": embedding @ matrix(3, CLASSES)}


def export(directory, function, spec=None, **state):
    module = tf.Module()
    module.state = state
    spec = spec or tf.TensorSpec([None, WIDTH], name="x")
    traced = tf.function(function, autograph=False).get_concrete_function(spec)
    tf.saved_model.save(module, str(directory), traced)
    return directory


def write_requests(path, batch):
    """A request for each row, as Windows saves text."""
    lines = [json.dumps({"instances": [row]}) for row in batch.tolist()]
    path.write_bytes("\r\n".join(lines).encode("utf-8-sig"))
    return path
