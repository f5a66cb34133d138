"""The native JSON reader against Python's own."""

import json
import random
from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from app.protocols.codecs.json_reading import NumberList, parse_json, parse_plainly
from app.protocols.codecs.json_tensors import to_tensor
from engine import InvalidInput
from native import json_reader
from tests.support.fuzzing import TOKENS, damaged, outcome

FAST = partial(parse_json, max_bytes=1 << 30, with_tensors=True)
PLAIN = partial(parse_plainly, max_bytes=1 << 30)
ROWS = np.arange(1440).reshape(2, 4, 30, 6) % 256
DTYPES = ["float16", "float32", "float64", "complex64", "bool", "O"]
DTYPES += [f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)]
DOCUMENTS = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
)


def natively(body):
    return json_reader.parse(body, 0, None, None)


def agree(body, dtype):
    def read(parse):
        return to_tensor("x", parse(body).get("inputs"), np.dtype(dtype))

    assert outcome(read, FAST) == outcome(read, PLAIN), body[:200]


@settings(max_examples=200)
@given(
    DOCUMENTS, st.booleans(), st.sampled_from([None, 1]), st.sampled_from(["utf-8", "utf-8-sig"])
)
def test_any_document(value, is_ascii, indent, encoding):
    text = json.dumps({"": value}, ensure_ascii=is_ascii, indent=indent).replace("\n", "\r\n")
    assert repr(natively(text.encode(encoding))) == repr(json.loads(text))


def test_what_it_takes_of_damaged_documents_is_what_python_reads():
    rng, taken = random.Random(0), 0
    body = rb'{"a\u00e9\"\\": ["\ud83d\ude00\n\/", -1.5e3, 0, {}], "b": [true, null, [-Inf, 10]]}'
    for _ in range(20_000):
        data = damaged(rng, body, [*TOKENS, b'"b"', b"\\u", b"\t", b"0"])
        if type(document := natively(data)) is dict:
            assert repr(document) == repr(PLAIN(data)), data
            taken += 1
    assert taken > 1000


def test_lists_that_hide_their_fault_deep_down_are_not_scanned_again_and_again():
    rows = json.dumps(ROWS.tolist()).encode()
    body = b'{"inputs": %b, "other": %b%b,[0]%b}' % (
        rows,
        b"[" * 30,
        b"0," * 9999 + b"0",
        b"]" * 30,
    )
    assert type(FAST(body)["inputs"]) is list
    agree(body, "int32")


@pytest.mark.parametrize(
    ("odd", "dtype", "message"),
    [
        ("1.5", "int32", "holds 1.5 where an integer belongs"),
        ("NaN", "int64", "holds NaN where an integer belongs"),
        ("256", "uint8", "outside 0 to 255"),
        ("-1", "uint64", "outside 0 to"),
        ("1", "bool", "holds 0 where true or false belongs"),
    ],
)
def test_the_number_at_fault_is_named(odd, dtype, message):
    body = b'{"x": [%b %b]}' % (b"0, " * 100_000, odd.encode())
    with pytest.raises(InvalidInput, match=message):
        to_tensor("x", FAST(body)["x"], np.dtype(dtype))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("style", [{}, {"indent": 1}, {"separators": (",", ":")}])
@pytest.mark.parametrize(
    "values",
    [
        ROWS.tolist(),
        (ROWS / -7e9).reshape(-1, 2).tolist(),
        ROWS.reshape(1, -1, 1, 1).tolist(),
        [*range(999), 0.5],
        [*range(999), -1],
        [*range(999), 2**64 - 1],
    ],
    ids=["nested", "exponents", "axes of one", "a late float", "a late negative", "past int64"],
)
def test_regular_lists_are_taken(values, style, dtype):
    body = json.dumps({"note": ":[1,{", "inputs": values, "after": [1]}, **style).encode()
    assert type(FAST(body)["inputs"]) is NumberList
    agree(body, dtype)


def test_each_list_goes_to_its_own_key():
    rows = [{"a": (ROWS + n).tolist(), "b": [n], "c": ROWS[n].tolist()} for n in range(2)]
    document = FAST(json.dumps({"instances": rows}).encode())
    for got, want in zip(document["instances"], rows, strict=True):
        assert {key: to_tensor(key, got[key], ROWS.dtype).tolist() for key in got} == want


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (b"3, 4, 5], [6", b"3, 4], [5, 6"),
        (b"4, 5]", b"4, ]"),
        (b"[6, 7", b"[, 7"),
        (b"5], [6, 7", b"5], 6[, 7"),
        (b"[6, 7", b"[[6], 7"),
        (b"7, 8", b"7, null"),
        (b"7, 8", b"7, NaN"),
        (b"]]], [[[", b"]]]], [[[["),
    ],
)
def test_a_ragged_list_is_found(old, new):
    agree(json.dumps({"inputs": ROWS.tolist()}).encode().replace(old, new, 1), "float32")


@pytest.mark.parametrize("dtype", ["float64", "int64", "uint64"])
@pytest.mark.parametrize(
    "text",
    [
        *("01", "-01", "1.", ".5", "-.5", "1.e5", "1e", "1e+", "+1", "-", "--1", "1 2", "0x10"),
        *(
            "inf",
            "nan",
            "-0",
            "-NaN",
            "Inf",
            "Infin",
            "-Infinity",
            "1e999",
            "1e-999",
            "1E+2",
            "1_0",
            "\t7\r\n",
            "\f7",
            "7\0",
        ),
        *("9223372036854775808", "-9223372036854775809", "18446744073709551616"),
    ],
)
def test_only_what_json_calls_a_number_is_one(text, dtype):
    for template in ("[%s, @]", "[@, %s]"):
        agree(
            b'{"inputs": %b}' % (template % text).replace("@", str([*range(70)])[1:-1]).encode(),
            dtype,
        )


def test_every_digit_counts():
    rng = random.Random(0)
    texts = ["-0", "-0.0", "-0e0", "5e-324", "1.7976931348623157e308", "9007199254740993.0"]
    for _ in range(5000):
        digits = rng.getrandbits(rng.randrange(1, 99))
        texts.append(f"{rng.randrange(-9, 99)}.{digits}e{rng.randrange(-290, 300)}")
    block = FAST(f'{{"x": [{",".join(texts)}]}}'.encode())["x"]
    assert (
        to_tensor("x", block, np.dtype(float)).tobytes()
        == np.float64(list(map(json.loads, texts))).tobytes()
    )


@pytest.mark.parametrize("dtype", ["float32", "int64"])
def test_damaged_bodies(dtype):
    rng, body = random.Random(dtype), json.dumps({"inputs": ROWS.tolist()}).encode()
    for _ in range(1000):
        agree(damaged(rng, body, TOKENS), dtype)


@pytest.mark.parametrize("decimals", range(20))
def test_decimals_next_to_a_tie_round_through_the_nearest_double(decimals):
    rng = np.random.default_rng(decimals)
    low = (rng.normal(size=5000) * 10.0 ** rng.integers(-4, 19 - decimals, 5000)).astype("f")
    ties = (low.astype(float) + np.nextafter(low, np.float32(np.inf))) / 2
    near = ties + rng.integers(-8, 9, 5000) * np.spacing(ties)
    texts = [f"{x:.{decimals}f}" for x in (*near, *low)] + ["0", "-0", "-0.0", "1e2", "-Infinity"]
    body = f"[{','.join(texts)}]".encode()
    read = np.empty(len(texts), np.float32)
    assert json_reader.read_numbers(body, 0, read, "f") is None
    assert read.tobytes() == np.array(json.loads(body), float).astype(np.float32).tobytes()
