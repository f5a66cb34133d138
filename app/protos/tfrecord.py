"""Uncompressed TFRecord files."""

import struct
from collections.abc import Iterator
from pathlib import Path

from engine.errors import LoadError
from engine.protos.checksum import masked_crc32c

_LENGTH, _CHECKSUM = struct.Struct("<Q"), struct.Struct("<I")
MAX_WARMUP_RECORDS = 1000  # in one file, as TensorFlow Serving allows


def frame(record: bytes) -> bytes:
    return _with_checksum(_LENGTH.pack(len(record))) + _with_checksum(record)


def _with_checksum(data: bytes) -> bytes:
    return data + _CHECKSUM.pack(masked_crc32c(data))


def read_records(path: Path) -> Iterator[bytes]:
    data, position = path.read_bytes(), 0

    def take(size: int) -> bytes:
        nonlocal position
        piece, end = data[position : position + size], position + size + _CHECKSUM.size
        if end > len(data) or _with_checksum(piece) != data[position:end]:
            raise LoadError(f"{path} is corrupt, truncated or compressed (at byte {position}).")
        position = end
        return piece

    while position < len(data):
        yield take(*_LENGTH.unpack(take(_LENGTH.size)))
