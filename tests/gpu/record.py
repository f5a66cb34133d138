"""Writes `recorded/` anew, with TensorFlow: python -m tests.gpu.record

Run it when the back end gains a rule, or the op cases gain one worth having on a GPU.
"""

import importlib
import pkgutil
import random
from collections import Counter
from dataclasses import replace

import tests.conftest  # noqa: F401 (chooses TensorFlow's kernels)

# isort: split
import keras
import numpy as np
import tensorflow as tf
from keras import layers
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

from benchmarks import make_models
from engine import EngineError
from engine.backends.cuda import CudaBackend
from engine.backends.cuda.kernels import C_TYPES
from engine.backends.cuda.trace import RULES
from engine.backends.cuda.tracing import SHAPE_READERS
from engine.runtime.placement import Placement
from tests.engine.ops import cases as op_cases
from tests.gpu import cases as own_cases
from tests.gpu.recordings import Recording, write
from tests.support import oracle

_MAX_CASE_BYTES = 40_000
_COMMON_DTYPES, _MOST_COMMON, _MOST_RARE = (tf.float32, tf.int32), 4, 1
_ROWS = 24
extract_sub_graph = tf.compat.v1.graph_util.extract_sub_graph


def _meta_graph(graph_def, inputs, outputs):
    """`inputs` has a tensor's name and declared shape for each alias, `outputs` just the name."""
    meta_graph = tf.compat.v1.MetaGraphDef(graph_def=graph_def, meta_info_def={"tags": ["serve"]})
    meta_graph.graph_def.ClearField("debug_info")
    signature = meta_graph.signature_def["serving_default"]
    for alias, (name, shape) in inputs.items():
        signature.inputs[alias].name = name
        signature.inputs[alias].tensor_shape.CopyFrom(tf.TensorShape(shape).as_proto())
    for alias, name in outputs.items():
        signature.outputs[alias].name = name
    return meta_graph.SerializeToString(deterministic=True)


def _narrowed(traced, id):
    """Many cases have an output for each dtype, and every one is a kernel to compile twice."""
    graph_def, feeds_of = traced.graph.as_graph_def(), {}
    for output in traced.outputs:
        names = {node.name for node in extract_sub_graph(graph_def, [output.op.name]).node}
        feeds = {x: array for x, array in traced.feeds.items() if x.op.name in names}
        if feeds and all(np.dtype(x.dtype.as_numpy_dtype) in C_TYPES for x in (output, *feeds)):
            feeds_of[output] = feeds
    common = [y for y, feeds in feeds_of.items() if next(iter(feeds)).dtype in _COMMON_DTYPES]
    rare = [y for y in feeds_of if y.name not in {y.name for y in common}]
    for outputs in (common, rare):
        random.Random(id).shuffle(outputs)
    outputs = common[:_MOST_COMMON] + rare[:_MOST_RARE]
    feeds = {x: array for output in outputs for x, array in feeds_of[output].items()}
    return replace(traced, feeds=feeds, outputs=outputs)


def _record_case(id, case, traced, declare):
    feeds = {f"in{i}": pair for i, pair in enumerate(traced.feeds.items())}
    answers = [] if case.fails else oracle.tensorflow_answer(traced)
    outputs = {f"out{i}": answer for i, answer in enumerate(answers)}
    kept = [*traced.feeds, *traced.outputs]
    meta_graph = _meta_graph(
        extract_sub_graph(traced.graph.as_graph_def(), [x.op.name for x in kept]),
        {alias: (tensor.name, declare(array.shape)) for alias, (tensor, array) in feeds.items()},
        {f"out{i}": tensor.name for i, tensor in enumerate(traced.outputs)},
    )
    tolerances = {
        alias: oracle.TOLERANCES.get(a.dtype.name, 1e-10)
        if case.tolerance is None
        else case.tolerance
        for alias, a in outputs.items()
    }
    inputs = {alias: array for alias, (_, array) in feeds.items()}
    return Recording(id, meta_graph, inputs, None if case.fails else outputs, tolerances, {})


def _reaches_the_device(recording):
    arrays = [*recording.inputs.values(), *(recording.outputs or {}).values()]
    size = len(recording.meta_graph) + sum(array.nbytes for array in arrays)
    if size > _MAX_CASE_BYTES or not all(array.dtype in C_TYPES for array in arrays):
        return False
    if b"Variable" in recording.meta_graph or b"Table" in recording.meta_graph:
        return False
    try:
        nodes = [node for step in recording.load("reference").plan.steps for node in step.nodes]
    except EngineError:  # shapes that an op rejects may stop the load
        return False
    claims = CudaBackend([], "float32", Placement(), only_if_faster=False).claims
    return any(n.op in RULES and n.op not in SHAPE_READERS and claims(n) for n in nodes)


def op_recordings():
    seen = Counter()
    for module in pkgutil.iter_modules(op_cases.__path__):
        for case in importlib.import_module(f"{op_cases.__name__}.{module.name}").CASES:
            if RULES.keys() & case.ops and not case.compare:
                seen[case.id] += 1
                id = case.id if seen[case.id] == 1 else f"{case.id} {seen[case.id]}"
                traced = oracle.trace(case) if case.fails else _narrowed(oracle.trace(case), id)
                if traced.outputs:
                    yield from filter(_reaches_the_device, [_record_case(id, case, traced, list)])
    for case in own_cases.CASES:
        yield _record_case(case.id, case, oracle.trace(case), lambda shape: [None, *shape[1:]])


def cnn(rng):
    image = keras.Input((16, 16, 3), name="image")
    x = layers.ReLU()(layers.BatchNormalization()(layers.Conv2D(8, 5, 2, "same")(image)))
    x = skip = layers.MaxPooling2D(3, 1, "same")(x)
    x = layers.DepthwiseConv2D(3, padding="same", activation="swish")(layers.Conv2D(16, 1)(x))
    x = layers.ReLU()(layers.Conv2D(8, 3, padding="same")(x) + skip)
    x = layers.Dense(5)(layers.GlobalAveragePooling2D()(x))
    return keras.Model(image, x), {"image": rng.normal(0, 4, (_ROWS, 16, 16, 3)).astype("float32")}


def transformer(rng):
    tokens = keras.Input((None,), dtype="int32", name="tokens")
    x = layers.Embedding(50, 16, mask_zero=True)(tokens)
    for _ in range(2):
        x = layers.LayerNormalization()(
            x + layers.MultiHeadAttention(2, 8)(x, x, use_causal_mask=True)
        )
        x = layers.LayerNormalization()(x + layers.Dense(16)(layers.Dense(32, "gelu")(x)))
    model = keras.Model(tokens, layers.Dense(4)(x))
    return model, {"tokens": rng.integers(0, 50, (_ROWS, 12)).astype("int32")}


def ranker(rng):
    dense, ids = keras.Input((5,), name="dense"), keras.Input((3,), dtype="int32", name="ids")
    vectors = [layers.Embedding(40, 8, "normal")(ids[:, column]) for column in range(3)]
    stack = keras.ops.stack([layers.Dense(8, "relu")(dense), *vectors], axis=1)
    pairs = layers.Flatten()(layers.Dot(axes=2)([stack, stack]))
    x = layers.Dense(16, "relu")(layers.Concatenate()([pairs, layers.Flatten()(stack)]))
    return keras.Model([dense, ids], layers.Dense(1, "sigmoid")(x)), {
        "dense": rng.normal(size=(_ROWS, 5)).astype("float32"),
        "ids": rng.integers(0, 40, (_ROWS, 3)).astype("int32"),
    }


def _frozen(build):
    keras.utils.set_random_seed(0)
    model, rows = build(np.random.default_rng(0))
    specs = [tf.TensorSpec(x.shape, x.dtype, x.name) for x in model.inputs]
    function = tf.function(lambda *inputs: model(list(inputs) if inputs[1:] else inputs[0]))
    frozen = convert_variables_to_constants_v2(function.get_concrete_function(*specs))
    feeds = {spec.name: (x.name, spec.shape) for spec, x in zip(specs, frozen.inputs, strict=True)}
    return frozen, feeds, {"output": frozen.outputs[0].name}, rows


def small_model(build):
    frozen, feeds, fetches, rows = _frozen(build)
    (answer,) = tf.nest.flatten(frozen(*(tf.constant(rows[alias]) for alias in feeds)))
    meta_graph = _meta_graph(frozen.graph.as_graph_def(), feeds, fetches)
    outputs = {"output": answer.numpy()}
    return Recording(build.__name__, meta_graph, rows, outputs, {"output": 1e-4}, {})


def bert_base(rng):
    """Twelve layers of 768 over 128 tokens, with a padding mask and the exact GELU."""
    tokens = keras.Input((128,), dtype="int32", name="tokens")
    mask = keras.ops.not_equal(tokens, 0)[:, None, :]
    x = layers.Embedding(30_522, 768)(tokens) + rng.normal(0, 0.02, (1, 128, 768)).astype("float32")
    x = layers.LayerNormalization()(x)
    for _ in range(12):
        attended = layers.MultiHeadAttention(12, 64)(x, x, attention_mask=mask)
        x = layers.LayerNormalization()(x + attended)
        x = layers.LayerNormalization()(x + layers.Dense(768)(layers.Dense(3072, "gelu")(x)))
    return _with_biases(keras.Model(tokens, layers.Dense(768, "tanh")(x[:, 0])), rng), {}


def _with_biases(model, rng):
    """Keras starts them at zero, and a rewrite would drop those."""
    for weight in model.weights:
        if weight.name in ("bias", "beta"):
            weight.assign(rng.normal(0.01, 0.1, weight.shape))
    return model


def _layer_model(rng, x, y):
    rows = rng.normal(size=(8, *x.shape[1:])).astype("float32")
    return _with_biases(keras.Model(x, y), rng), {x.name: rows}


def residual(rng):
    image = keras.Input((9, 9, 3), name="image")
    skip = layers.Conv2D(8, 3, padding="same", activation="relu")(image)
    x = layers.ReLU()(layers.Conv2D(8, 3, padding="same")(skip) + skip)
    x = layers.Conv2D(8, 2, 2, "same", activation="swish")(x)  # padded unevenly
    x = layers.ReLU(6.0)(layers.Conv2D(8, 1)(x) + x)
    x = layers.Conv2DTranspose(8, 3, 2, activation="tanh")(x)
    return _layer_model(rng, image, layers.Conv2D(4, 3, groups=2, activation="sigmoid")(x))


def volume(rng):
    x = keras.Input((4, 5, 6, 8), name="volume")
    y = layers.ReLU()(layers.Conv3D(8, 3, padding="same")(x) + x)
    return _layer_model(rng, x, layers.Conv3D(8, (2, 3, 1), (1, 2, 2))(y))


def attention(rng):
    """No mask; a mask that leaves some queries no key; and such a mask added to the scores."""
    steps = keras.Input((6, 16), name="steps")
    live = steps[:, :, 0] > -0.5
    mask = keras.ops.logical_and(live[:, :, None], live[:, None, :])
    x = layers.LayerNormalization()(steps + layers.MultiHeadAttention(2, 8)(steps, steps))
    x = layers.LayerNormalization()(x + layers.MultiHeadAttention(2, 8)(x, x, attention_mask=mask))
    q, k, v = (
        keras.ops.transpose(layers.Reshape((6, 2, 8))(layers.Dense(16)(x)), (0, 2, 1, 3))
        for _ in range(3)
    )
    bias = (1 - keras.ops.cast(mask[:, None], "float32")) * -1e9
    weights = keras.ops.softmax(q @ keras.ops.transpose(k, (0, 1, 3, 2)) / 8**0.5 + bias)
    x = layers.Reshape((6, 16))(keras.ops.transpose(weights @ v, (0, 2, 1, 3)))
    return _layer_model(rng, steps, layers.Dense(8)(layers.Dense(16, "relu")(x)))


def recurrent(rng):
    tokens = keras.Input((None,), dtype="int32", name="tokens")
    x = layers.Embedding(4, 6, keras.initializers.RandomNormal(0, 1), mask_zero=True)(tokens)
    x = layers.Bidirectional(layers.LSTM(3, return_sequences=True))(x)
    x = layers.GRU(4, return_sequences=True)(x)
    x = layers.GRU(4, reset_after=False, return_sequences=True)(x)
    model = _with_biases(keras.Model(tokens, layers.SimpleRNN(4)(x)), rng)
    return model, {"tokens": rng.integers(0, 4, (8, 5)).astype("int32")}


def bags():
    """Rows of no, few and many ids, some of them negative."""
    rng = np.random.default_rng(0)
    table = rng.normal(size=(30, 5)).astype("float32")
    indices = np.array(
        [(row, i) for row, count in enumerate((2, 0, 19, 1, 0)) for i in range(count)]
    )
    rows = {
        "ids": rng.integers(-3, 30, len(indices)),
        "indices": indices,
        "shape": np.array([5, 19]),
    }
    shapes = {"ids": [None], "indices": [None, 2], "shape": [2]}

    @tf.function(input_signature=[tf.TensorSpec(s, tf.int64, name) for name, s in shapes.items()])
    def look_up(ids, indices, shape):
        sparse, combiners = tf.SparseTensor(indices, ids, shape), ("sum", "mean", "sqrtn")
        weights = tf.constant(table)
        sums = [tf.nn.safe_embedding_lookup_sparse(weights, sparse, combiner=c) for c in combiners]
        return tf.concat(sums, 1)

    function = look_up.get_concrete_function()
    feeds = {alias: (x.name, x.shape) for alias, x in zip(shapes, function.inputs, strict=True)}
    graph_def, fetches = function.graph.as_graph_def(), {"output": function.outputs[0].name}
    outputs = {"output": look_up(**rows).numpy()}
    meta_graph = _meta_graph(graph_def, feeds, fetches)
    return Recording("bags", meta_graph, rows, outputs, {"output": 1e-5}, {})


def without_weights(name):
    """Matrices and filters keep only their spread, and vectors their mean."""
    frozen, feeds, fetches, _ = _frozen({**make_models.MODELS, "bert_base": bert_base}[name])
    graph_def, spreads = frozen.graph.as_graph_def(), {}
    for node in graph_def.node:
        if node.op == "Const" and node.attr["dtype"].type == tf.float32:
            tensor = node.attr["value"].tensor
            if (values := tf.make_ndarray(tensor)).ndim > 1:
                spreads[node.name] = float(values.std())
                tensor.ClearField("tensor_content")
            elif values.size > 1 and values.std():
                tensor.tensor_content = np.full_like(values, values.mean()).tobytes()
    return Recording(name, _meta_graph(graph_def, feeds, fetches), {}, None, {}, spreads)


if __name__ == "__main__":
    write("ops", op_recordings())
    write("models", map(small_model, (cnn, transformer, ranker)))
    write("layers", [*map(small_model, (residual, volume, attention, recurrent)), bags()])
    write("full_size", map(without_weights, ("resnet50", "encoder", "bert_base")))
