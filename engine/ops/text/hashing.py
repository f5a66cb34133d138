"""Hashes of strings and tensors, bit for bit as in TensorFlow."""

import struct
from functools import partial

import numpy as np
from farmhash import Fingerprint64
from siphashc import siphash

from engine.analysis.rows import RowAnalysis
from engine.analysis.states import State, rows_of
from engine.dtypes import STRING, Array
from engine.errors import InvalidInput
from engine.ir.decline import require
from engine.ir.dims import Shape
from engine.ir.facts import shape_of_least_rank
from engine.ir.graph import Node
from engine.ops.operands import check_min_rank
from engine.ops.registry import op
from engine.ops.rules.kinds import UNARY
from engine.ops.text.tensors import each, quoted, string_scalar

MURMUR_MULTIPLIER = 0xC6A4A7935BD1E995
_MURMUR_SEED = 0xDECAFCAFFE
_MASK = (1 << 64) - 1


def fingerprints(strings: Array) -> Array:
    return each(Fingerprint64, strings, np.uint64)


def keyed_hashes(strings: Array, key: Array) -> Array:
    if key.size != 2:
        raise InvalidInput(f"A hash key must be 2 numbers, but is {key.size}.")
    return each(partial(siphash, key.astype("<i8").tobytes()), strings, np.uint64)


def _murmur(data: bytes) -> int:
    """MurmurHash64A."""
    words, rest = divmod(len(data), 8)
    state = _MURMUR_SEED ^ (len(data) * MURMUR_MULTIPLIER & _MASK)
    for word in struct.unpack_from(f"<{words}Q", data):
        word = word * MURMUR_MULTIPLIER & _MASK
        state = (state ^ (word ^ word >> 47) * MURMUR_MULTIPLIER) * MURMUR_MULTIPLIER & _MASK
    if rest:
        state = (state ^ int.from_bytes(data[-rest:], "little")) * MURMUR_MULTIPLIER & _MASK
    state = (state ^ state >> 47) * MURMUR_MULTIPLIER & _MASK
    return state ^ state >> 47


@op("StringToHashBucket", like=UNARY)
def hash_bucket(strings: Array, *, num_buckets: int) -> Array:
    return each(_murmur, strings, np.uint64) % num_buckets


@op("StringToHashBucketFast", like=UNARY)
def hash_bucket_fast(strings: Array, *, num_buckets: int) -> Array:
    return fingerprints(strings) % num_buckets


@op("StringToHashBucketStrong", like=UNARY)
def hash_bucket_strong(strings: Array, *, num_buckets: int, key: tuple[int, ...]) -> Array:
    return keyed_hashes(strings, np.array(key, np.int64)) % num_buckets


def _fingerprint_shape(node: Node) -> Shape:
    return shape_of_least_rank(node.inputs[0], 1)[0], 8


def _fingerprint_rows(_node: Node, states: list[State], _: RowAnalysis) -> State:
    require(rows_of(states).axis == 0)
    return states[0]


@op("Fingerprint", shape=_fingerprint_shape, rows=[_fingerprint_rows])
def fingerprint(data: Array, method: Array) -> Array:
    if (name := string_scalar(method, "The method")) != b"farmhash64":
        raise InvalidInput(f"The method must be 'farmhash64', but is {quoted(name)}.")
    check_min_rank(data, 1, "The data")
    is_single_string = data.dtype == STRING and data.size == len(data)
    if data.dtype == STRING:
        data = fingerprints(data)
    if not is_single_string:
        data = np.fromiter((Fingerprint64(row.tobytes()) for row in data), np.uint64)
    return data.reshape(-1, 1).view(np.uint8)
