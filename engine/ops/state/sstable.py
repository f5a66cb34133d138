"""The sorted table (LevelDB's format) that indexes a checkpoint."""

import struct
from collections.abc import Iterator

import cramjam

from engine.protos.checksum import masked_crc32c
from engine.protos.varint import read_varints

_MAGIC = struct.pack("<Q", 0xDB4775248B80FB57)
_FOOTER_BYTES = 48
_TRAILER = struct.Struct("<BI")  # compression, checksum
_UNCOMPRESSED, _SNAPPY = 0, 1
_MAX_SNAPPY_RATIO = 32  # a 3-byte copy yields at most 64 bytes


def read_table(data: bytes) -> dict[bytes, bytes]:
    """Return every entry. Raises ValueError, with the cause, if the table is damaged."""
    if len(data) < _FOOTER_BYTES or not data.endswith(_MAGIC):
        raise ValueError("it does not end with a table footer")
    (_, _, offset, size), _ = read_varints(data, len(data) - _FOOTER_BYTES, 4)
    table: dict[bytes, bytes] = {}
    for _, handle in _entries(_block(data, offset, size)):
        (offset, size), _ = read_varints(handle, 0, 2)
        table.update(_entries(_block(data, offset, size)))
    return table


def _block(data: bytes, offset: int, size: int) -> bytes:
    end = offset + size
    if end + _TRAILER.size > len(data):
        raise ValueError("a block lies beyond its end")
    compression, checksum = _TRAILER.unpack_from(data, end)
    if masked_crc32c(data[offset : end + 1]) != checksum:
        raise ValueError(f"the block at byte {offset} fails its checksum")
    block = data[offset:end]
    if compression == _UNCOMPRESSED:
        return block
    if compression != _SNAPPY:
        raise ValueError(f"compression type {compression} is unknown")
    try:
        if cramjam.snappy.decompress_raw_len(block) > _MAX_SNAPPY_RATIO * size:
            raise ValueError("a compressed block declares an impossible size")
        return bytes(cramjam.snappy.decompress_raw(block))
    except cramjam.DecompressionError as error:
        raise ValueError(f"a block cannot be decompressed: {error}") from error


def _entries(block: bytes) -> Iterator[tuple[bytes, bytes]]:
    restarts = int.from_bytes(block[-4:], "little")
    end = len(block) - 4 * (restarts + 1)
    if end < 0:
        raise ValueError("a block is shorter than its restart list")
    position, key = 0, b""
    while position < end:
        (shared, unshared, value_size), position = read_varints(block, position, 3)
        value_start = position + unshared
        if shared > len(key) or value_start + value_size > end:
            raise ValueError("an entry runs past its block")
        key = key[:shared] + block[position:value_start]
        position = value_start + value_size
        yield key, block[value_start:position]
