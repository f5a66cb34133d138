"""The parser of very long lists against Python's own, with slices that cut everywhere."""

import json
import random

import numpy as np
import pytest

from app.codecs import json_reading, json_slices
from app.codecs.json_blocks import Block
from app.codecs.json_reading import parse_body, parse_tensor_body
from app.codecs.json_tensors import to_tensor
from tests.server.test_fuzzing import TOKENS, damaged, outcome

ROWS = np.arange(1440).reshape(2, 4, 30, 6) % 256


@pytest.fixture(autouse=True)
def short_slices(monkeypatch):
    monkeypatch.setattr(json_slices, "SLICE_BYTES", 37)
    monkeypatch.setattr(json_reading, "_SLICES_FROM_BYTES", 0)


def agree(body, dtype):
    def read(parse):
        return to_tensor("x", parse(body).get("inputs"), np.dtype(dtype))

    assert outcome(read, parse_tensor_body) == outcome(read, parse_body), body[:200]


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
    assert type(json_slices.parse_in_slices(body)["inputs"]) is Block
    agree(body, dtype)


def test_each_list_goes_to_its_own_key():
    rows = [{"a": (ROWS + n).tolist(), "b": [n], "c": ROWS[n].tolist()} for n in range(2)]
    document = json_slices.parse_in_slices(json.dumps({"instances": rows}).encode())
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


@pytest.mark.parametrize("dtype", ["float32", "int64"])
def test_damaged_bodies(dtype):
    rng, body = random.Random(dtype), json.dumps({"inputs": ROWS.tolist()}).encode()
    for _ in range(300):
        agree(damaged(rng, body, TOKENS), dtype)
