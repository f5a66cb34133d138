import numpy as np
import tensorflow as tf

from engine.ops.records.examples.merging import BYTES_MARKER, FLOAT_MARKER, INT64_MARKER
from tests.support.oracle import case, program, strings

io = tf.io
_LISTS = {bytes: "bytes_list", float: "float_list", int: "int64_list"}


def feature(values):
    """A type stands for an empty list of that type, and None for a Feature with no list."""
    if values is None:
        return {}
    if isinstance(values, type):
        return {_LISTS[values]: {}}
    return {_LISTS[type(values[0])]: {"value": values}}


def example(**features):
    held = {key: feature(values) for key, values in features.items()}
    return tf.train.Example(features={"feature": held}).SerializeToString(deterministic=True)


def sequence(context=b"", **lists):
    held = {key: {"feature": list(map(feature, steps))} for key, steps in lists.items()}
    message = tf.train.SequenceExample(feature_lists={"feature_list": held})
    return context + message.SerializeToString(deterministic=True)


def with_raw_feature(key, data):
    def field(number, content):
        return bytes([number << 3 | 2, len(content)]) + content

    return field(1, field(1, field(1, key) + field(2, data)))


def parsed(records, features, id, **expectations):
    def build(serialized):
        if (rank := strings(records).ndim) < 2:  # ragged features need it known
            serialized.set_shape([None] * rank)
        return io.parse_example(serialized, features)

    return program(build, strings(records), ops=["ParseExampleV2"], id=id, **expectations)


def parsed_sequences(records, id, **expectations):
    def build(serialized):
        serialized.set_shape([None] * strings(records).ndim)
        return io.parse_sequence_example(serialized, MIXED, LISTS)

    ops = ["ParseSequenceExampleV2"]
    return program(build, strings(records), ops=ops, id=id, **expectations)


RECORDS = [
    example(f=[1.5, -2.0], i=[-1, 2**62, 3], s=[b"a\0", b""], n=[4], other=[b"x"]),
    example(f=[0.0, 7.0], s=bytes, i=None),
    example(n=[5], i=[9], s=[b"z"]),
]
MIXED = {
    "f": io.FixedLenFeature([2, 1], tf.float32, [[8.0], [9.0]]),
    "n": io.FixedLenFeature([], tf.int64, -1),
    "i": io.VarLenFeature(tf.int64),
    "s": io.RaggedFeature(tf.string),
    "absent": io.FixedLenFeature([1], tf.string, [b"\0"]),
}
REQUIRED = {"n": io.FixedLenFeature([], tf.int64)}
FLOATS = {"f": io.VarLenFeature(tf.float32)}
PADDED = {
    "s": io.FixedLenSequenceFeature([], tf.string, True, b"pad\0"),
    "f": io.FixedLenSequenceFeature([2], tf.float32, True),
}
V1 = {
    "sparse_keys": ["i", "s"],
    "dense_keys": ["f"],
    "dense_defaults": [np.float32([3, 4])],
    "sparse_types": [tf.int64, tf.string],
    "dense_shapes": [[2]],
}
SEQUENCES = [
    sequence(
        RECORDS[0], d=[[1.0, 2.0], [3.0, 4.0]], w=[[b"a"], bytes, [b"b", b"c"]], r=[[1], None]
    ),
    sequence(RECORDS[2], d=[[5.0, 6.0]], r=[[2, 3]]),
    sequence(d=[], w=[]),
]
LISTS = {
    "d": io.FixedLenSequenceFeature([2], tf.float32),
    "absent": io.FixedLenSequenceFeature([], tf.string, allow_missing=True),
    "w": io.VarLenFeature(tf.string),
    "r": io.RaggedFeature(tf.int64, row_splits_dtype=tf.int64),
}
SEQUENCE_V1 = {
    "context_sparse_keys": ["i"],
    "context_dense_keys": ["n"],
    "context_dense_defaults": [np.int64(3)],
    "context_sparse_types": [tf.int64],
    "context_dense_shapes": [[]],
    "feature_list_sparse_keys": ["w"],
    "feature_list_sparse_types": [tf.string],
    "feature_list_dense_keys": ["d", "absent"],
    "feature_list_dense_types": [tf.float32, tf.string],
    "feature_list_dense_shapes": [[2], []],
    "feature_list_dense_missing_assumed_empty": ["absent"],
}
MARKED_FLOAT = with_raw_feature(b"f", b"\x12\x05\x0d" + FLOAT_MARKER.to_bytes(4, "little"))
UNPACKED = with_raw_feature(b"i", b"\x1a\x04\x08\x01\x08\x02")

CASES = [
    parsed(RECORDS, MIXED, "every kind"),
    parsed(RECORDS[0], MIXED, "scalar"),
    parsed([], MIXED | PADDED, "no records"),
    parsed([b"", b""], MIXED | PADDED, "empty records"),
    parsed(RECORDS, PADDED, "padded"),
    parsed(RECORDS[0], PADDED, "padded scalar"),
    parsed([RECORDS[0] + RECORDS[2], RECORDS[0] + RECORDS[1]], MIXED, "the later feature wins"),
    parsed([example(n=[1]) + example(n=None)], REQUIRED, "a feature with no list hides none"),
    parsed([example(n=[b"a"]) + example(n=[1])], REQUIRED, "a hidden feature is not checked"),
    parsed([UNPACKED, RECORDS[0] + b"\x18\x01"], MIXED, "unpacked values and unknown fields"),
    parsed([example(s=[b"a", BYTES_MARKER], i=[INT64_MARKER]), *RECORDS], MIXED, "marker values"),
    parsed([MARKED_FLOAT, *RECORDS], FLOATS, "marker float"),
    parsed([with_raw_feature(BYTES_MARKER, b""), *RECORDS], MIXED, "marker key"),
    parsed(RECORDS, REQUIRED, "required", fails=True),
    parsed([example(n=int)], MIXED, "an empty list takes no default", fails=True),
    parsed([example(n=[1, 2]), example(n=int)], REQUIRED, "counts that add up", fails=True),
    parsed([example(f=[1.0])], PADDED, "half a step", fails=True),
    parsed([example(f=int)], FLOATS, "wrong type", fails=True),
    parsed([RECORDS[0][:-1], RECORDS[1]], MIXED, "cut short", fails=True),
    parsed([with_raw_feature(b"f", b"\x12\x06\x0a\x04\0"), b""], FLOATS, "bad list", fails=True),
    parsed([RECORDS], FLOATS, "matrix", fails=True),
    case("ParseExample", serialized=strings(RECORDS), names=[], **V1),
    case("ParseExample", serialized=strings(RECORDS), names=["a"], **V1, fails=True, id="names"),
    case("ParseExample", serialized=strings(b""), names=[], **V1, fails=True, id="scalar"),
    case("ParseSingleExample", serialized=strings(RECORDS[0]), num_sparse=2, **V1),
    case("ParseSingleExample", serialized=strings(b""), num_sparse=2, **V1, id="empty"),
    parsed_sequences(SEQUENCES, "every kind"),
    parsed_sequences(SEQUENCES[0], "scalar"),
    parsed_sequences([], "no records"),
    parsed_sequences([SEQUENCES[0] + SEQUENCES[1]], "the later list wins"),
    parsed_sequences([b""], "required list", fails=True),
    parsed_sequences([sequence(example(n=None), d=[])], "context with no list", fails=True),
    parsed_sequences([sequence(d=[[1.0], [1.0, 2.0, 3.0]])], "uneven steps", fails=True),
    parsed_sequences([sequence(d=[[1, 2]])], "wrong type", fails=True),
    case(
        "ParseSequenceExample",
        serialized=strings(SEQUENCES),
        debug_name=[],
        Ncontext_sparse=1,
        Ncontext_dense=1,
        Nfeature_list_sparse=1,
        Nfeature_list_dense=2,
        **SEQUENCE_V1,
    ),
    case(
        "ParseSingleSequenceExample", serialized=strings(SEQUENCES[0]), debug_name="", **SEQUENCE_V1
    ),
]
