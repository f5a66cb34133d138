"""Parsing and lookups on generated inputs, against TensorFlow."""

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from engine.errors import EngineError, InvalidInput
from tests.engine.ops.cases.parse_example import (
    FLOATS,
    RECORDS,
    REQUIRED,
    example,
    parsed,
    parsed_sequences,
    sequence,
)
from tests.engine.ops.cases.tables import MISSING, from_file, static
from tests.engine.ops.cases.text_numbers import csv
from tests.engine.ops.generated import TEXT, check_either_way, texts_of
from tests.support import oracle
from tests.support.oracle import strings

ITEMS = {bytes: TEXT, float: st.floats(width=32), int: st.integers(-(2**63), 2**63 - 1)}
DTYPES = {bytes: tf.string, float: tf.float32, int: tf.int64}


def lists_of(kind, least=0, most=3):
    return st.lists(ITEMS[kind], min_size=least, max_size=most).map(lambda items: items or kind)


@st.composite
def specs(draw, kind):
    """A feature's description, and a strategy for values that fit it."""
    dtype, size = DTYPES[kind], draw(st.integers(1, 2))
    default = draw(lists_of(kind, size, size))
    return draw(
        st.sampled_from(
            [
                (tf.io.FixedLenFeature([size], dtype, default), lists_of(kind, size, size)),
                (tf.io.FixedLenSequenceFeature([], dtype, True, default[0]), lists_of(kind)),
                (tf.io.VarLenFeature(dtype), lists_of(kind)),
                (tf.io.RaggedFeature(dtype), lists_of(kind)),
            ]
        )
    )


@given(
    st.data(),
    st.dictionaries(st.sampled_from("abcde"), st.one_of(*map(specs, ITEMS)), min_size=1),
)
def test_examples(data, wanted):
    values = {key: st.none() | fitting for key, (_, fitting) in wanted.items()}
    record = st.fixed_dictionaries({}, optional=values | {"other": lists_of(int)})
    merged = st.lists(record, min_size=1, max_size=2)
    batch = [b"".join(example(**f) for f in row) for row in data.draw(st.lists(merged, max_size=4))]
    oracle.check(parsed(batch, {key: spec for key, (spec, _) in wanted.items()}, ""))


@given(
    st.lists(
        st.fixed_dictionaries(
            {"d": st.lists(lists_of(float, 2, 2), max_size=3)},
            optional={
                "w": st.lists(st.none() | lists_of(bytes), max_size=3),
                "r": st.lists(st.none() | lists_of(int), max_size=3),
            },
        ),
        max_size=3,
    )
)
def test_sequence_examples(batch):
    oracle.check(parsed_sequences([sequence(**lists) for lists in batch], ""))


@settings(max_examples=60)
@given(texts_of(b"a", b",", b",", b'"', b'""', b"\n", b"\r", most=6), st.booleans())
def test_csv_quoting(record, quotes):
    defaults = [strings(["x"]), strings(["y"])]
    check_either_way(lambda fails: csv([record], defaults, "", use_quote_delim=quotes, fails=fails))


@given(
    st.lists(TEXT, min_size=1, unique=True), arrays(object, array_shapes(min_side=0), elements=TEXT)
)
def test_lookup(keys, query):
    oracle.check(static(strings(keys), np.arange(len(keys)), query, MISSING))


@pytest.mark.parametrize(
    ("content", "fails"),
    [
        pytest.param(b"a\r\nb\r\n", False, id="CRLF"),
        pytest.param(b"a\nb", False, id="no last line break"),
        pytest.param(b"\xef\xbb\xbfa\nb\rc\n", False, id="byte-order mark and lone CR"),
        pytest.param(b"b\r\r\na\r", False, id="two CRs, and one at the end"),
        pytest.param(b"a\n\nb\n", True, id="empty line"),
        pytest.param(b"a\na\n", True, id="repeated word"),
        pytest.param(b"", True, id="empty file"),
    ],
)
def test_vocabulary_file(content, fails, tmp_path):
    (path := tmp_path / "words.txt").write_bytes(content)
    query = strings(["a", "b", "bc", "b\r", "b\rc", "a\r", "\ufeffa"])
    oracle.check(from_file(query, MISSING, "", "V2", path, fails, key_index=-2, value_index=-1))


def run(case, directory):
    traced = oracle.trace(case)
    signature = oracle.engine_signature(traced, "reference", lambda _: None, directory)
    return signature({"in000": next(iter(traced.feeds.values()))})


def test_vocabulary_outside_the_model_is_refused(tmp_path):
    with pytest.raises(EngineError, match="outside the model's directory"):
        run(from_file(strings(["a"]), MISSING, "", key_index=-2, value_index=-1), tmp_path)


@pytest.mark.parametrize(
    ("records", "features", "message"),
    [
        (RECORDS, REQUIRED, "'n' of example 1 is required"),
        ([b"", b"", example(f=[1])], FLOATS, "'f' of example 2 has its values in int64_list"),
        ([example(n=[1]), example(n=[1, 2])], REQUIRED, "'n' of example 1 has 2 values"),
        ([b"", RECORDS[0][:-1], b""], FLOATS, "Example 1 is malformed"),
    ],
)
def test_errors_name_the_feature_and_the_row(records, features, message, tmp_path):
    with pytest.raises(InvalidInput, match=message):
        run(parsed(records, features, ""), tmp_path)
