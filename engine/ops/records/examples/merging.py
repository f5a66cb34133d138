"""Decodes many serialized messages in a few protobuf calls, with no Python code run per value.

The messages are merged into one (see `merged.proto`), which gives flat lists. Each message has a
length of its own, so it can add to those lists but not touch what another added. What is left is
to tell where each message's share ends, by means that its content cannot sway.
"""

import secrets
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import accumulate

import numpy as np
from google.protobuf.message import DecodeError, EncodeError

from engine.dtypes import STRING, Array
from engine.protos import Message, message_class

_Records = message_class("savedserve.merged.Records")
_Examples = message_class("savedserve.merged.Examples")
_OUTLINES = {
    "features": message_class("savedserve.merged.Outlines.Features"),
    "feature_lists": message_class("savedserve.merged.Outlines.FeatureLists"),
}
_FeatureLists = message_class("savedserve.merged.FeatureLists")
_Features = message_class("savedserve.merged.Features")

# Data that holds one gets the same answer, but slows its whole batch. So they are secret.
BYTES_MARKER = b"\xff" + secrets.token_bytes(6) + b"\xff"
FLOAT_MARKER = 0x7F80_0001 | secrets.randbits(22)  # the bits of a signalling NaN
INT64_MARKER = -(1 << 62) - secrets.randbits(62)
_LISTS = ("bytes_list", "float_list", "int64_list")


class BadRecord(Exception):
    def __init__(self, position: int, problem: str) -> None:
        super().__init__(problem)
        self.position = position


class _Mismatch(DecodeError):
    """Well-formed protobuf, but not what was asked for."""


class _Ambiguous(DecodeError):
    """A record holds the marker."""


# The items of all records in order, as one array for each of an item's parts. Then where each
# record's items start, and where the last one's end.
Decoded = tuple[list[Array], Array]


@dataclass(frozen=True)
class Decoder:
    decode: Callable[[list[bytes]], Decoded]

    def __call__(self, records: list[bytes]) -> Decoded:
        try:
            return self.decode(records)
        except DecodeError:
            decoded = list(map(self._alone, range(len(records)), records))
        splits = np.cumsum([0, *(len(parts[0]) for parts in decoded)])
        return [np.concatenate(part) for part in zip(*decoded, strict=True)], splits

    def _alone(self, position: int, record: bytes) -> list[Array]:
        try:
            return self.decode([record])[0]
        except DecodeError as error:
            problem = str(error) if isinstance(error, _Mismatch) else "is malformed"
            raise BadRecord(position, problem) from error


def _framed(records: list[bytes]) -> bytes:
    return _Records(record=records).SerializeToString()


def _between_markers(
    read: Callable[[bytes], Array], marker: bytes, marker_value: Array, records: list[bytes]
) -> Decoded:
    """`marker` is a record of one item. None can be lost, so a forged one is one too many."""
    if len(records) == 1:  # records that hold the marker end up here, each alone
        items = read(_framed(records))
        return [items], np.array([0, len(items)])
    marked = [marker] * (2 * len(records))
    marked[::2] = records
    items = read(_framed(marked))
    is_item = items != marker_value
    (ends,) = (~is_item).nonzero()
    if len(ends) != len(records):
        raise _Ambiguous
    splits = np.zeros(len(records) + 1, np.int64)
    np.subtract(ends, np.arange(len(records)), out=splits[1:])
    return [items[is_item]], splits


def _strings(repeated: Message) -> Array:
    return np.fromiter(repeated[:], STRING, len(repeated))


def _entries(field: str, records: list[bytes]) -> Decoded:
    """Every entry has a key and a value. With no more of them than entries, none has two."""
    framed = _framed(records)
    outlines = _OUTLINES[field].FromString(framed)
    try:
        outlines.SerializeToString()  # the quickest test of required fields
    except EncodeError:
        raise _Mismatch("has an entry that lacks its key or its value") from None
    counts = [len(record.map.entries) for record in outlines.record]
    splits = np.array([0, *accumulate(counts)])
    entries = getattr(_Examples.FromString(framed).record, field).entries
    if not len(entries.key) == len(entries.value) == splits[-1]:
        raise _Mismatch("has an entry with more than one key or value")
    return [_strings(entries.key), _strings(entries.value)], splits


def _steps(framed: bytes) -> Array:
    return _strings(_FeatureLists.FromString(framed).record.record)


def _values(wanted: str, framed: bytes) -> Array:
    feature = _Features.FromString(framed).record
    for kind in _LISTS:
        if kind != wanted and feature.HasField(kind):
            raise _Mismatch(f"has its values in {kind}, but the model reads {wanted}")
    held = getattr(feature, wanted)
    if wanted == "bytes_list":
        return _strings(held.value)
    if wanted == "int64_list":
        return np.fromiter(held.value[:], np.int64, len(held.value))
    held.DiscardUnknownFields()
    packed, count = held.SerializeToString(), len(held.value)  # ends with the array's own bytes
    return np.frombuffer(packed, np.uint32, count, len(packed) - 4 * count)


def _value_decoder(kind: str, value: Array) -> Decoder:
    marker = _Features.Feature(**{kind: {"value": [value.item()]}}).SerializeToString()
    return Decoder(partial(_between_markers, partial(_values, kind), marker, value))


_BYTES = np.array(BYTES_MARKER, STRING)
# Examples to keys and serialized Features; SequenceExamples to keys and serialized FeatureLists.
FEATURES = Decoder(partial(_entries, "features"))
FEATURE_LISTS = Decoder(partial(_entries, "feature_lists"))
# FeatureLists to serialized Features.
STEPS = Decoder(partial(_between_markers, _steps, _framed([BYTES_MARKER]), _BYTES))
# Features to values. Floats come as their bits.
VALUES = {
    STRING: _value_decoder("bytes_list", _BYTES),
    np.dtype(np.float32): _value_decoder("float_list", np.array(FLOAT_MARKER, np.uint32)),
    np.dtype(np.int64): _value_decoder("int64_list", np.array(INT64_MARKER, np.int64)),
}
