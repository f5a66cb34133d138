"""Decodes many serialized messages in one protobuf call, with no Python code run per message.

The messages are merged into one (see `merged.proto`) with a marker after each, and the markers'
places in the merged list tell which values came from which message.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from google.protobuf.message import DecodeError

from engine.dtypes import STRING, Array
from engine.protos import Message, message_class

_Records = message_class("savedserve.merged.Records")
_Examples = message_class("savedserve.merged.Examples")
_FeatureLists = message_class("savedserve.merged.FeatureLists")
_Features = message_class("savedserve.merged.Features")

# Data may hold these too: that is slower, but gives the same answer.
BYTES_MARKER = b"\xff\xfe\xc0\xf8"
FLOAT_MARKER = 0x7F9C_5E21  # the bits of a signalling NaN
INT64_MARKER = -0x6B1D_93A7_42C8_F015
_LISTS = ("bytes_list", "float_list", "int64_list")


class BadRecord(Exception):
    def __init__(self, position: int, problem: str) -> None:
        super().__init__(problem)
        self.position = position


class _Mismatch(DecodeError):
    """Well-formed protobuf, but not what was asked for."""


@dataclass(frozen=True)
class Decoder:
    """Turns records into their items, which have one or more parts each."""

    decode: Callable[[bytes], list[Array]]  # from framed records to one array for each part
    marker: bytes  # a record that holds one item
    marker_value: Array  # every part of that item

    def __call__(self, records: list[bytes]) -> tuple[list[Array], Array]:
        """All items in order, and where each record's items start, and the last one's end."""
        if len(records) == 1:
            return self._one_by_one(records)
        marked = [self.marker] * (2 * len(records))
        marked[::2] = records
        try:
            parts = self._merged(marked)
        except DecodeError:
            return self._one_by_one(records)
        is_item = parts[0] != self.marker_value
        (ends,) = (~is_item).nonzero()
        if len(ends) != len(records) or any(
            (part[ends] != self.marker_value).any() for part in parts[1:]
        ):
            return self._one_by_one(records)
        splits = np.zeros(len(records) + 1, np.int64)
        np.subtract(ends, np.arange(len(records)), out=splits[1:])
        return [part[is_item] for part in parts], splits

    def _merged(self, records: list[bytes]) -> list[Array]:
        return self.decode(_Records(record=records).SerializeToString())

    def _one_by_one(self, records: list[bytes]) -> tuple[list[Array], Array]:
        decoded = []
        for position, record in enumerate(records):
            try:
                decoded.append(self._merged([record]))
            except DecodeError as error:
                problem = str(error) if isinstance(error, _Mismatch) else "is malformed"
                raise BadRecord(position, problem) from error
        if len(decoded) == 1:
            return decoded[0], np.array([0, len(decoded[0][0])])
        splits = np.cumsum([0, *(len(parts[0]) for parts in decoded)])
        return [np.concatenate(part) for part in zip(*decoded, strict=True)], splits


def _strings(repeated: Message) -> Array:
    return np.fromiter(repeated[:], STRING, len(repeated))


def _entries(field: str, framed: bytes) -> list[Array]:
    entries = getattr(_Examples.FromString(framed).record, field).entries
    if len(entries.key) != len(entries.value):
        raise _Mismatch("has an entry that lacks its key or its value")
    return [_strings(entries.key), _strings(entries.value)]


def _steps(framed: bytes) -> list[Array]:
    return [_strings(_FeatureLists.FromString(framed).record.record)]


def _values(wanted: str, framed: bytes) -> list[Array]:
    feature = _Features.FromString(framed).record
    for kind in _LISTS:
        if kind != wanted and feature.HasField(kind):
            raise _Mismatch(f"has its values in {kind}, but the model reads {wanted}")
    held = getattr(feature, wanted)
    if wanted == "bytes_list":
        return [_strings(held.value)]
    if wanted == "int64_list":
        return [np.fromiter(held.value[:], np.int64, len(held.value))]
    held.DiscardUnknownFields()
    packed, count = held.SerializeToString(), len(held.value)  # ends with the array's own bytes
    return [np.frombuffer(packed, np.uint32, count, len(packed) - 4 * count)]


def _entry_decoder(field: str) -> Decoder:
    entries = {"key": [BYTES_MARKER], "value": [BYTES_MARKER]}
    marker = _Examples.Example(**{field: {"entries": entries}}).SerializeToString()
    return Decoder(partial(_entries, field), marker, np.array(BYTES_MARKER, STRING))


def _value_decoder(kind: str, value: Array) -> Decoder:
    marker = _Features.Feature(**{kind: {"value": [value.item()]}}).SerializeToString()
    return Decoder(partial(_values, kind), marker, value)


# Examples to keys and serialized Features; SequenceExamples to keys and serialized FeatureLists.
FEATURES = _entry_decoder("features")
FEATURE_LISTS = _entry_decoder("feature_lists")
# FeatureLists to serialized Features.
STEPS = Decoder(
    _steps, _Records(record=[BYTES_MARKER]).SerializeToString(), np.array(BYTES_MARKER, STRING)
)
# Features to values. Floats come as their bits.
VALUES = {
    STRING: _value_decoder("bytes_list", np.array(BYTES_MARKER, STRING)),
    np.dtype(np.float32): _value_decoder("float_list", np.array(FLOAT_MARKER, np.uint32)),
    np.dtype(np.int64): _value_decoder("int64_list", np.array(INT64_MARKER, np.int64)),
}
