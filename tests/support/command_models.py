"""Each function exports one model to a directory."""

import numpy as np
import tensorflow as tf
from tensorflow_serving.apis import prediction_log_pb2

from tests.support.oracle import floats

VOCABULARY = 37
WEIGHTS = floats(VOCABULARY, 4)


def _save(directory, module, **signatures):
    """Each signature is a function, then a spec for each of its inputs."""
    traced = {
        name: tf.function(function, autograph=False).get_concrete_function(*specs)
        for name, (function, *specs) in signatures.items()
    }
    tf.saved_model.save(module, str(directory), traced)


def _spec(dtype, *shape):
    return tf.TensorSpec([None, *shape], dtype)


def _words(directory):
    path = directory.parent.parent / f"{directory.parent.name}.txt"
    path.write_text("red\ngreen\nblue\n")
    lines = tf.lookup.TextFileInitializer(str(path), tf.string, -2, tf.int64, -1)
    return tf.lookup.StaticHashTable(lines, -1)


def warmup_record(signature, **inputs):
    record = prediction_log_pb2.PredictionLog()
    request = record.predict_log.request
    request.model_spec.signature_name = signature
    for alias, value in inputs.items():
        request.inputs[alias].CopyFrom(tf.make_tensor_proto(value))
    return record.SerializeToString()


def write_records(path, *records):
    path.parent.mkdir(exist_ok=True)
    with tf.io.TFRecordWriter(str(path)) as writer:
        for record in records:
            writer.write(record)


def varied(directory):
    """Every signature rejects some inputs that a careless guess would send."""
    module = tf.Module()
    module.table, module.words = tf.Variable(WEIGHTS), _words(directory)
    module.total = tf.Variable(0.0)

    def embed(ids):
        return tf.reduce_sum(tf.gather(module.table, ids), 1)

    def look_up(words):
        return tf.gather(module.table, module.words.lookup(words))

    def parse(inputs):
        wanted = {
            "x": tf.io.FixedLenFeature([3], "float32"),
            "w": tf.io.FixedLenFeature([], "string"),
        }
        features = tf.io.parse_example(inputs, wanted)
        return features["x"] + look_up(features["w"])[:, :3]

    def decode(image):
        return tf.reduce_mean(tf.cast(tf.io.decode_jpeg(image[0]), "float32"), [0, 1])

    _save(
        directory,
        module,
        serving_default=(embed, _spec("int32", None)),
        float_ids=(lambda ids: embed(tf.cast(ids, "int32")), _spec("float32", 5)),
        words=(look_up, _spec("string")),
        examples=(parse, _spec("string")),
        image=(decode, _spec("string")),
        centred=(lambda x: x - tf.reduce_mean(x, 0), _spec("float32", 2)),
        counter=(lambda x: module.total.assign_add(tf.reduce_sum(x)), _spec("float32")),
        recorded=(lambda x: x * 2, _spec("float32")),
    )
    records = [warmup_record("recorded", x=np.float32([n, 2])) for n in range(2)]
    write_records(directory / "assets.extra/tf_serving_warmup_requests", *records)


def unverifiable(directory):
    def password(text):
        with tf.control_dependencies([tf.debugging.assert_equal(text, "sesame")]):
            return tf.strings.length(text)

    tf.random.set_seed(None)  # an earlier test's would be written into the model
    _save(
        directory,
        tf.Module(),
        serving_default=(password, _spec("string")),
        noise=(lambda x: x + tf.random.uniform(tf.shape(x)), _spec("float32", 9)),
        undefined=(lambda x: tf.sqrt(-1 - x), _spec("float32")),
    )


def chaotic(directory):
    """Rounding differences, which are nothing alone, are blown up until they show."""
    module = tf.Module()
    module.weights = tf.Variable(floats(64, 64))

    def magnify(x):
        return tf.sin(1e7 * tf.exp(tf.tanh(x @ module.weights / 9)))

    _save(directory, module, serving_default=(magnify, _spec("float32", 64)))


def foreign(directory):
    """Has ops that savedserve lacks, beside assets, tables, state, defaults and a second graph."""
    tf1, builder = tf.compat.v1, tf.compat.v1.saved_model.Builder(str(directory))
    with tf.Graph().as_default() as graph, tf1.Session() as session:
        x, scale = tf1.placeholder("float32", [None, 2]), tf1.placeholder("float32", [])
        words, ids = tf1.placeholder("string", [None]), tf1.placeholder("int32", [None])
        weights, count, table = tf.Variable(WEIGHTS), tf.Variable(0), _words(directory)
        limit = tf1.placeholder("int64", [])
        steps = tf.while_loop(lambda i: i < limit, lambda i: [i + 1], [np.int64(0)])[0]
        classes = tf1.placeholder("int64", [None, 1])
        candidates = tf.nn.all_candidate_sampler(classes, 1, 3, unique=True).sampled_candidates
        tensors = {
            "serving_default": ({"x": x, "scale": scale}, {"y": x * scale}),
            "training": ({"classes": classes}, {"candidates": candidates}),
            "files": ({"pattern": words}, {"found": tf.io.matching_files(words)}),
            "words": ({"words": words}, {"ids": table.lookup(words)}),
            "prefix": ({"words": words}, {"rest": tf.strings.substr(words, 3, 1)}),
            "rows": ({"ids": ids}, {"rows": tf.gather(weights, ids), "next": ids + 1}),
            "count": ({"x": x}, {"count": tf.identity(count.assign_add(1))}),
            "loop": ({"limit": limit}, {"steps": steps}),
        }
        build = tf1.saved_model.predict_signature_def
        signatures = {name: build(*pair) for name, pair in tensors.items()}
        signatures["serving_default"].defaults["scale"].CopyFrom(tf.make_tensor_proto(10.0))
        session.run(tf1.global_variables_initializer())
        assets = {"assets_collection": graph.get_collection(tf1.GraphKeys.ASSET_FILEPATHS)}
        init = tf1.tables_initializer()
        builder.add_meta_graph_and_variables(session, ["serve"], signatures, main_op=init, **assets)
        builder.add_meta_graph(["other", "serve"], {"only": signatures["rows"]})
    builder.save()
    (directory.parent.parent / f"{directory.parent.name}.txt").unlink()
