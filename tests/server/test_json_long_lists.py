"""The parser of very long lists against Python's own: compiled, and in slices that cut anywhere."""

import json
import random
from functools import partial

import numpy as np
import pytest

from app.codecs import json_long_lists, json_numbers, json_reading
from app.codecs.json_blocks import Block
from app.codecs.json_reading import parse_body, parse_tensor_body
from app.codecs.json_tensors import to_tensor
from tests.server.test_fuzzing import TOKENS, damaged, outcome

FAST, PLAIN = (partial(parse, max_bytes=1 << 30) for parse in (parse_tensor_body, parse_body))

ROWS = np.arange(1440).reshape(2, 4, 30, 6) % 256


@pytest.fixture(autouse=True, params=["compiled", "slices"])
def reader(request, monkeypatch):
    if request.param == "compiled":
        assert json_numbers.compiled_reader(), "It was not built: install with g++ 12 or later"
    else:
        monkeypatch.setattr(json_numbers, "compiled_reader", lambda: None)
    monkeypatch.setattr(json_numbers, "SLICE_BYTES", 37)
    monkeypatch.setattr(json_long_lists, "LONG_BYTES", 37)
    monkeypatch.setattr(json_reading, "LONG_BYTES", 0)
    monkeypatch.setattr(json_reading, "_SLICES_FROM_BYTES", 0)


def agree(body, dtype):
    def read(parse):
        return to_tensor("x", parse(body).get("inputs"), np.dtype(dtype))

    assert outcome(read, FAST) == outcome(read, PLAIN), body[:200]


@pytest.mark.parametrize("dtype", ["float32", "int64", "uint64", "uint8", "bool", "complex64"])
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
    assert type(json_long_lists.parse_long_lists(body)["inputs"]) is Block
    agree(body, dtype)


def test_each_list_goes_to_its_own_key():
    rows = [{"a": (ROWS + n).tolist(), "b": [n], "c": ROWS[n].tolist()} for n in range(2)]
    document = json_long_lists.parse_long_lists(json.dumps({"instances": rows}).encode())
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
def test_a_fault_is_found_wherever_the_cuts_fall(old, new):
    body = json.dumps({"inputs": ROWS.tolist()}).encode()
    for shift in range(60):
        agree(body.replace(old, new, 1).replace(b"[0", b"[" + b" " * shift + b"0", 1), "float32")


@pytest.mark.parametrize("dtype", ["float64", "int64", "uint64"])
@pytest.mark.parametrize(
    "text",
    [
        *("01", "-01", "1.", ".5", "-.5", "1.e5", "1e", "1e+", "+1", "-", "--1", "1 2", "0x10"),
        *("inf", "nan", "-Infinity", "1e999", "1e-999", "1E+2", "1_0", "\t7\r\n", "\f7", "7\0"),
        *("9223372036854775808", "-9223372036854775809", "18446744073709551616"),
    ],
)
def test_only_what_json_calls_a_number_is_one(text, dtype):
    for template in ("[%s, @]", "[@, %s]"):
        agree(
            b'{"inputs": %b}' % (template % text).replace("@", str([*range(40)])[1:-1]).encode(),
            dtype,
        )


def test_every_digit_counts():
    rng = random.Random(0)
    texts = ["-0", "-0.0", "-0e0", "5e-324", "1.7976931348623157e308", "9007199254740993.0"]
    for _ in range(5000):
        digits = rng.getrandbits(rng.randrange(1, 99))
        texts.append(f"{rng.randrange(-9, 99)}.{digits}e{rng.randrange(-290, 300)}")
    block = json_long_lists.parse_long_lists(f'{{"x": [{",".join(texts)}]}}'.encode())["x"]
    assert block.numbers("f").tobytes() == np.float64(list(map(json.loads, texts))).tobytes()


@pytest.mark.parametrize("dtype", ["float32", "int64"])
def test_damaged_bodies(dtype):
    rng, body = random.Random(dtype), json.dumps({"inputs": ROWS.tolist()}).encode()
    for _ in range(300):
        agree(damaged(rng, body, TOKENS), dtype)
