"""Strings, Unicode, regular expressions and crosses on generated inputs, against TensorFlow."""

import zlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from engine import limits
from engine.errors import InvalidInput
from engine.ops.records import decoding
from engine.ops.sparse import crossing
from engine.ops.text import formatting
from engine.ops.text import strings as string_ops
from tests.engine.ops.cases.crossing import cross
from tests.engine.ops.cases.strings import ngrams
from tests.engine.ops.generated import TEXT, check_either_way, texts_of
from tests.support import oracle
from tests.support.oracle import case, const, strings


def vectors(elements, least=0):
    return st.lists(elements, min_size=least, max_size=6).map(strings)


ATOMS = (
    b"a",
    b"[^a]",
    b"[a,]",
    rb"\s",
    rb"\W",
    b".",
    b"(a|B)",
    b"^",
    b"$",
    rb"\b",
    b"+",
    b"*",
    b"?",
)


@given(vectors(TEXT), texts_of(b" ", b",", b"a", most=2), st.integers(-2, 3), st.booleans())
def test_split(texts, separator, most, skip):
    oracle.check(case("StringSplitV2", input=texts, sep=separator, maxsplit=most))
    oracle.check(case("StringSplit", input=texts, delimiter=separator, skip_empty=skip))


@given(TEXT, st.integers(-6, 6), st.integers(-2, 6), st.sampled_from(["BYTE", "UTF8_CHAR"]))
def test_substr(text, pos, length, unit):
    arguments = {"input": strings([text]), "pos": pos, "len": length, "unit": unit}
    check_either_way(lambda fails: case("Substr", **arguments, fails=fails))


@given(st.data(), array_shapes(min_dims=0, min_side=0, max_side=3), st.booleans())
def test_reduce_join(data, shape, keep):
    tensor = data.draw(arrays(object, shape, elements=TEXT))
    axes = data.draw(st.permutations(range(len(shape))))[: data.draw(st.integers(0, 3))]
    arguments = {"inputs": tensor, "reduction_indices": np.int32(axes), "keep_dims": keep}
    oracle.check(case("ReduceJoin", **arguments, separator="-"))


@given(
    st.lists(st.integers(0, 4), min_size=1, max_size=4),
    st.lists(st.integers(1, 5), min_size=1, max_size=3),
    st.integers(-1, 3),
    st.booleans(),
)
def test_ngrams(lengths, widths, pad, short):
    splits = np.cumsum([0, *lengths])
    oracle.check(ngrams(splits, widths, pad, short, "abcdefghijklmnop"[: splits[-1]]))


@given(
    vectors(TEXT, 1),
    texts_of(*ATOMS, most=3),
    texts_of(b"-", rb"\0", rb"\1", most=2),
    st.booleans(),
)
def test_regex_replace(texts, pattern, rewrite, everywhere):
    arguments = {"pattern": pattern, "rewrite": rewrite, "replace_global": everywhere}
    check_either_way(lambda fails: case("RegexReplace", input=texts, **arguments, fails=fails))


@settings(max_examples=60)
@given(
    vectors(TEXT, 1),
    texts_of(*ATOMS, most=3),
    texts_of(b"-", rb"\0", rb"\1", b"\\", most=3),
    st.booleans(),
)
def test_a_regex_that_is_known_at_the_load(texts, pattern, rewrite, everywhere):
    known = {"input": texts, "pattern": const(pattern)}
    check_either_way(lambda fails: case("RegexFullMatch", **known, fails=fails))
    known |= {"rewrite": const(rewrite), "replace_global": everywhere}
    check_either_way(lambda fails: case("RegexReplace", **known, fails=fails))


@given(vectors(TEXT | st.binary(max_size=8)), st.sampled_from(["replace", "ignore"]), st.booleans())
def test_unicode_decode(texts, errors, controls):
    arguments = {"input_encoding": "UTF-8", "replace_control_characters": controls}
    oracle.check(case("UnicodeDecodeWithOffsets", input=texts, errors=errors, **arguments))


@given(
    arrays(st.sampled_from(["float16", "float32", "float64"]), st.integers(0, 5)),
    st.integers(-1, 12),
    st.sampled_from(["", "shortest", "scientific"]),
)
def test_as_string(numbers, precision, notation):
    # TensorFlow's threads flush subnormal numbers to zero.
    numbers = np.where(abs(numbers) < np.finfo(numbers.dtype).tiny, 0, numbers)
    chosen = {notation: True} if notation else {}
    oracle.check(case("AsString", input=numbers, precision=precision, **chosen))


@given(st.data(), st.integers(0, 3), st.none() | st.integers(0, 50))
def test_cross(data, batch, buckets):
    columns = []
    for is_text in data.draw(st.lists(st.booleans(), min_size=1, max_size=3)):
        indices = np.argwhere(data.draw(arrays(bool, (batch, 3))))
        values = (
            arrays(object, len(indices), elements=TEXT) if is_text else arrays("i8", len(indices))
        )
        columns.append((indices, data.draw(values), np.int64([batch, 3])))
    oracle.check(cross(columns, [], buckets))


SHARED = np.full(100, b"x" * 100, object)
WIDE = np.zeros((1, 100), np.int64)


@pytest.mark.parametrize(
    "run",
    [
        lambda: string_ops.reduce_join(SHARED, np.int32([0]), keep_dims=False, separator=""),
        lambda: string_ops.string_join([SHARED, SHARED], separator=""),
        lambda: crossing.sparse_cross_v2([], [], [], [WIDE] * 12, strings("")),
        lambda: decoding.decode_padded_raw(SHARED, np.int32(99), out_type="u1", little_endian=True),
        lambda: decoding.decode_compressed(
            strings([zlib.compress(bytes(10_000))]), compression_type="ZLIB"
        ),
        lambda: formatting.as_string(
            WIDE, precision=-1, scientific=False, shortest=False, width=99, fill=""
        ),
    ],
)
def test_output_past_the_limit_is_refused(run, monkeypatch):
    monkeypatch.setattr(limits, "max_tensor_bytes", 5000)
    with pytest.raises(InvalidInput, match="max_tensor_bytes"):
        run()
