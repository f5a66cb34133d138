"""Tiny SavedModels, exported by TensorFlow, whose answers can be told by eye."""

import tensorflow as tf

tf1 = tf.compat.v1
PREDICT, CLASSIFY, REGRESS = (
    f"tensorflow/serving/{method}" for method in ("predict", "classify", "regress")
)
INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
FLOATS = ["float16", "bfloat16", "float32", "float64"]
DTYPES = [*INTEGERS, *FLOATS, "complex64", "complex128", "bool", "string"]


def export(directory, build):
    with tf.Graph().as_default(), tf1.Session() as session:
        builder = tf1.saved_model.Builder(str(directory))
        builder.add_meta_graph_and_variables(session, ["serve"], signature_def_map=build())
        builder.save()


def signature(inputs, outputs, method=PREDICT):
    described = (
        {alias: tf1.saved_model.build_tensor_info(tensor) for alias, tensor in tensors.items()}
        for tensors in (inputs, outputs)
    )
    return tf1.saved_model.build_signature_def(*described, method)


def echo():
    """An identity for each dtype, under its name, and some signatures with several tensors."""
    fed = {name: tf1.placeholder(name) for name in DTYPES}
    signatures = {name: signature({"x": x}, {"y": tf.identity(x)}) for name, x in fed.items()}
    number, text = fed["float32"], fed["string"]
    other, pairs = tf1.placeholder("float32"), tf1.placeholder("float32", [None, 2])
    with_default = signature({"a": number, "b": other}, {"sum": number + other})
    with_default.defaults["b"].CopyFrom(tf.make_tensor_proto(100.0))
    return signatures | {
        "serving_default": signatures["float32"],
        "mixed": signature({"n": number, "s": text}, {"half": number / 2, "s_bytes": text}),
        "add": with_default,
        "dot": signature({"x": pairs}, {"y": pairs @ tf.constant([[1.0], [10.0]])}),
        "constant": signature({}, {"y": tf.constant(7.0)}),
    }


def times(factor):
    """Also tells the size of the batch that a row ran in."""

    def build():
        x = tf1.placeholder("float32", [None], "x")
        rows = tf.fill(tf.shape(x), tf.size(x))
        return {
            "serving_default": signature({"x": x}, {"y": x * factor}),
            "rows": signature({"x": x}, {"y": rows}),
        }

    return build


def prices():
    """Parses Examples: the value is `price` times `count`, plus `tax`."""
    examples = tf1.placeholder("string", [None])
    wanted = {
        "price": tf.io.FixedLenFeature([], tf.float32),
        "tax": tf.io.FixedLenFeature([], tf.float32, 0.0),
        "count": tf.io.FixedLenFeature([], tf.int64, 1),
        "labels": tf.io.FixedLenFeature([2], tf.string, ["net", "gross"]),
    }
    parsed = tf.io.parse_example(examples, wanted)
    net = parsed["price"] * tf.cast(parsed["count"], tf.float32)
    gross, inputs = net + parsed["tax"], {"inputs": examples}
    classes, scores = {"classes": parsed["labels"]}, {"scores": tf.stack([net, gross], 1)}
    return {
        "serving_default": signature(inputs, classes | scores, CLASSIFY),
        "classes": signature(inputs, classes, CLASSIFY),
        "scores": signature(inputs, scores, CLASSIFY),
        "gross": signature(inputs, {"outputs": gross}, REGRESS),
        "column": signature(inputs, {"outputs": gross[:, None]}, PREDICT),
        "wide": signature(inputs, {"outputs": scores["scores"]}, REGRESS),
        "misnamed": signature({"examples": examples}, {"outputs": gross}, "other"),
    }


def count():
    """Counts up to its input, so a request says how long it runs."""
    end = tf1.placeholder("int64", [])
    (reached,) = tf.while_loop(lambda i: i < end, lambda i: [i + 1], [tf.constant(0, tf.int64)])
    return {"serving_default": signature({"end": end}, {"reached": reached})}


MODELS = {
    "echo/1": echo,
    "prices/1": prices,
    "count/1": count,
    **{f"times/{factor}": times(factor) for factor in (1, 2, 3)},
}


def export_endless(directory):
    """Its initialiser never ends, so the test can choose how its load does."""
    tf1 = tf.compat.v1
    with tf.Graph().as_default(), tf1.Session() as session:
        x, total = tf1.placeholder("float32"), tf.Variable(0, dtype=tf.int64)
        session.run(total.initializer)
        (end,) = tf.while_loop(lambda i: i >= 0, lambda i: [i + 1], [total.read_value()])
        builder = tf1.saved_model.Builder(str(directory))
        signature = tf1.saved_model.predict_signature_def({"x": x}, {"y": x + 1})
        builder.add_meta_graph_and_variables(
            session, ["serve"], {"serving_default": signature}, main_op=total.assign(end).op
        )
        builder.save()
