"""The native readers and writers of Classify and Regress, beside protobuf's own library."""

import numpy as np
import pytest
import tensorflow as tf
from google.protobuf.message import DecodeError
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from tensorflow_serving.apis import classification_pb2, input_pb2, regression_pb2

from app.protocols.tfserving.examples_json import write_plainly
from native import host_ops
from tests.support.fuzzing import damaged_bytes
from tests.support.oracle import rng_for

FEATURES = {
    "größe": {"float_list": {"value": [1.5, -2]}},
    "ids": {"int64_list": {"value": [-1, 300, 2**40]}},
    "words": {"bytes_list": {"value": [b"", b"\xff" * 130]}},
    "none": {"float_list": {}},
}
EXAMPLES = [{"features": {"feature": FEATURES}}, {}, {"features": {}}]
INPUTS = [
    input_pb2.Input(example_list={"examples": EXAMPLES}),
    input_pb2.Input(example_list_with_context={"examples": EXAMPLES[1:], "context": EXAMPLES[0]}),
]


def text_of(example):
    """NaN equals no NaN, but prints like one."""
    return str(tf.train.Example.FromString(example) if type(example) is bytes else example)


@pytest.mark.parametrize("message", INPUTS, ids=["plain", "with context"])
def test_examples_are_split_as_protobuf_reads_them_or_not_at_all(message):
    whole, rng, outcomes = message.SerializeToString(), rng_for("inputs"), set()
    assert host_ops.split_examples(whole)
    for data in [whole, *(damaged_bytes(whole, rng) for _ in range(4000))]:
        split = host_ops.split_examples(np.frombuffer(data, np.uint8).copy())
        outcomes.add(split is None)
        try:
            read = input_pb2.Input.FromString(data)
        except DecodeError:
            assert split is None, data
        else:
            if split:
                listed = getattr(read, read.WhichOneof("kind"))
                assert list(map(text_of, split[1])) == list(map(text_of, listed.examples))
                assert text_of(split[0] or b"") == text_of(getattr(listed, "context", b""))
    assert outcomes == {True, False}


NUMBERS = st.one_of(st.integers(-(2**64), 2**64), st.floats(), st.just(10**400))
ITEMS = st.one_of(NUMBERS, st.text(st.characters()), st.booleans(), st.none())
VALUES = st.one_of(ITEMS, st.lists(NUMBERS), st.lists(st.text()), st.lists(ITEMS, max_size=3))


@settings(max_examples=400)
@given(st.dictionaries(st.sampled_from(["a", "f", "é" * 70, "", "\ud800"]), VALUES, max_size=2))
def test_json_features_are_written_as_the_library_writes_them(features):
    if (written := host_ops.write_example(features, {"f"})) is not None:
        assert text_of(written) == text_of(write_plainly(features, {"f"}))


def test_ordinary_json_features_are_written_natively():
    features = {"größe": [1.5, -2], "ids": [-1, 300], "f": 2, "word": "é", "none": []}
    expected = {
        "größe": FEATURES["größe"],
        "ids": {"int64_list": {"value": [-1, 300]}},
        "f": {"float_list": {"value": [2]}},
        "word": {"bytes_list": {"value": ["é".encode()]}},
        "none": {},
    }
    written = tf.train.Example.FromString(host_ops.write_example(features, {"f"}))
    assert written == tf.train.Example(features={"feature": expected})


@given(
    arrays(np.float32, (3, 2), elements=st.floats(width=32, allow_nan=False)),
    st.lists(st.sampled_from(["", "a", "é" * 100]), min_size=2, max_size=2),
)
def test_results_are_protobufs_own_bytes(scores, labels):
    classes = np.broadcast_to(np.array([label.encode() for label in labels], object), (3, 2))
    rows = [[{"label": a, "score": b} for a, b in zip(labels, row, strict=True)] for row in scores]
    result = classification_pb2.ClassificationResult(classifications=[{"classes": r} for r in rows])
    assert host_ops.write_classifications(classes, scores) == result.SerializeToString()
    result = regression_pb2.RegressionResult(regressions=[{"value": v} for v in scores[:, 0]])
    assert host_ops.write_regressions(scores[:, 0]) == result.SerializeToString()
