"""Tensor bundles: an index and data shards, in which a tensor may be stored as slices."""

import math
import struct
from pathlib import Path

import numpy as np
from google.protobuf.message import DecodeError

from engine import dtypes
from engine.dtypes import STRING, Array
from engine.errors import LoadError
from engine.ops.state.sstable import read_table
from engine.protos import Message, message_class
from engine.protos.checksum import masked_crc32c
from engine.protos.tensors import split_strings
from engine.protos.varint import read_varints

_Header = message_class("tensorflow.BundleHeaderProto")
_Entry = message_class("tensorflow.BundleEntryProto")
_WHOLE_AXIS = -1


class Checkpoint:
    def __init__(self, prefix: Path) -> None:
        self._prefix = prefix
        self._index = prefix.with_name(f"{prefix.name}.index")
        try:
            table = read_table(self._index.read_bytes())
            if b"" not in table:
                raise ValueError("it has no header")
            header = _Header.FromString(table.pop(b""))
            self._entries = {key: _Entry.FromString(value) for key, value in table.items()}
        except FileNotFoundError as error:
            raise LoadError(f"{self._index} is missing.", "NOT_FOUND") from error
        except (ValueError, DecodeError) as error:
            raise LoadError(f"{self._index} is corrupt or truncated: {error}.") from error
        if header.endianness != _Header.LITTLE:
            raise LoadError(f"{self._index} is big-endian, which is not supported.")
        self._shards = header.num_shards
        # Restoring skips some entries, so a cut-off shard could otherwise go unnoticed.
        for key, entry in self._entries.items():
            if not entry.slices:
                self._check_extent(key, entry)

    def read(self, key: bytes) -> Array:
        """The whole tensor saved under `key`, with its checksum verified."""
        entry = self._entry(key)
        shape = [dim.size for dim in entry.shape.dim]
        try:
            if entry.slices:
                return self._join_slices(key, entry, shape)
            return self._read_stored(key, entry, math.prod(shape)).reshape(shape)
        except ValueError as error:
            raise LoadError(f"{self._index} describes {_show(key)} wrongly: {error}.") from error

    def _entry(self, key: bytes) -> Message:
        if key not in self._entries:
            message = f"{self._index} has no tensor {_show(key)}, which the graph restores."
            raise LoadError(message, "NOT_FOUND")
        return self._entries[key]

    def _shard(self, entry: Message) -> Path:
        name = f"{self._prefix.name}.data-{entry.shard_id:05}-of-{self._shards:05}"
        return self._prefix.with_name(name)

    def _check_extent(self, key: bytes, entry: Message) -> None:
        shard = self._shard(entry)
        if not shard.is_file():
            raise LoadError(f"{shard} is missing.", "NOT_FOUND")
        size, end = shard.stat().st_size, entry.offset + entry.size
        if min(entry.offset, entry.size) < 0 or end > size:
            message = f"{shard} is truncated: it has {size} bytes; {_show(key)} needs {end}."
            raise LoadError(message, "OUT_OF_RANGE")

    def _read_stored(self, key: bytes, entry: Message, count: int) -> Array:
        shard, dtype = self._shard(entry), dtypes.from_enum(entry.dtype)
        if dtypes.is_opaque(dtype):
            raise LoadError(f"{shard} holds {_show(key)} as a variant, which is not supported.")
        with shard.open("rb") as file:
            file.seek(entry.offset)
            data = file.read(entry.size)
        damaged = LoadError(f"{shard} is corrupt: {_show(key)} fails its checksum.")
        if dtype != STRING:
            if masked_crc32c(data) != entry.crc32c:
                raise damaged
            return np.frombuffer(data, dtype)
        # Strings are stored as varint lengths, a checksum of those, then the bytes. The
        # entry's checksum covers the lengths as fixed-width numbers.
        try:
            lengths, start = read_varints(data, 0, count)
            widths = b"".join(struct.pack("<I" if n < 1 << 32 else "<Q", n) for n in lengths)
        except (ValueError, struct.error) as error:
            raise damaged from error
        if masked_crc32c(widths, data[start:]) != entry.crc32c:
            raise damaged
        return split_strings(data, start + 4, lengths)

    def _join_slices(self, key: bytes, entry: Message, shape: list[int]) -> Array:
        parts = []
        for piece in entry.slices:
            extents = [
                (extent.start, extent.length if extent.HasField("length") else _WHOLE_AXIS)
                for extent in piece.extent
            ]
            where = tuple(slice(a, None if n == _WHOLE_AXIS else a + n) for a, n in extents)
            stored = self._entry(_slice_key(key, extents))
            if stored.slices or len(where) != len(shape):
                raise ValueError("a slice does not fit it")
            sizes = [dim.size for dim in stored.shape.dim]
            parts.append((where, self._read_stored(key, stored, math.prod(sizes)).reshape(sizes)))
        if sum(part.size for _, part in parts) != math.prod(shape):
            raise ValueError("its slices do not cover it")
        whole = np.zeros(shape, parts[0][1].dtype)
        for where, part in parts:
            whole[where] = part
        return whole


def _show(key: bytes) -> str:
    return repr(key.decode(errors="replace"))


def _slice_key(name: bytes, extents: list[tuple[int, int]]) -> bytes:
    """The index key of one slice, in TensorFlow's order-preserving encoding."""
    escapes = {0x00: b"\x00\xff", 0xFF: b"\xff\x00"}
    escaped = b"".join(escapes.get(byte, bytes([byte])) for byte in name)
    rank = bytes([1, len(extents)]) if extents else b"\x00"
    bounds = b"".join(_ordered_signed(number) for extent in extents for number in extent)
    return b"\x00" + escaped + b"\x00\x01" + rank + bounds


def _ordered_signed(number: int) -> bytes:
    """Two's complement in n bytes, whose first n bits are flipped to state the length."""
    size = (~number if number < 0 else number).bit_length() // 7 + 1
    length_bits = ((1 << size) - 1) << (7 * size)
    return ((number % (1 << 8 * size)) ^ length_bits).to_bytes(size, "big")
