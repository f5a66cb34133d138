"""Reads a forest's files: its headers, and the records of its nodes."""

import gzip
import io
import os
import zlib
from collections.abc import Iterator
from pathlib import Path

from google.protobuf.message import DecodeError

from engine.errors import LoadError
from engine.limits import check_allocation
from engine.ops.context import Context
from engine.protos import Message, add_descriptors, message_class

add_descriptors(Path(__file__).parent)
_FORMATS = (b"BLOB_SEQUENCE", b"BLOB_SEQUENCE_GZIP")
_HEADER_BYTES, _LENGTH_BYTES = 8, 4
# Real nodes shrink about fourfold. Those of a small forest of like trees may shrink far more.
_MAX_INFLATION, _FREE_BYTES = 64, 4 << 20


class Damaged(Exception):
    """Says what is wrong. Whoever catches it names the forest."""


class ForestFiles:
    def __init__(self, context: Context, directory: bytes, prefix: bytes) -> None:
        self._context, self._directory, self._prefix = context, directory, prefix
        self._free_bytes = _FREE_BYTES

    def within(self, prefix: bytes) -> "ForestFiles":
        return ForestFiles(self._context, self._directory, self._prefix + prefix)

    def _read(self, name: str) -> bytes:
        return self._context.read_file(self._directory + b"/" + self._prefix + os.fsencode(name))

    def message(self, name: str, kind: str) -> Message:
        try:
            return message_class(f"ydf.{kind}").FromString(self._read(name))
        except DecodeError as error:
            raise Damaged(f"{name} is corrupt or truncated") from error

    def nodes(self, header: Message) -> Iterator[Message]:
        """Of all shards, in order."""
        if header.node_format not in _FORMATS:
            raise LoadError(
                f"The forest's nodes are stored as {header.node_format.decode('latin-1')!r}, "
                "which savedserve cannot read. Save it again with a later YDF.",
                "UNIMPLEMENTED",
            )
        parse = message_class("ydf.Node").FromString
        for shard in range(header.num_node_shards):
            name = f"nodes-{shard:05}-of-{header.num_node_shards:05}"
            records, start = self._records(name), 0
            while start < len(records):
                body = start + _LENGTH_BYTES
                start = body + int.from_bytes(records[start:body], "little")
                if start > len(records):
                    raise Damaged(f"{name} is truncated")
                try:
                    yield parse(records[body:start])
                except DecodeError as error:
                    raise Damaged(f"{name} holds a corrupt node") from error

    def _records(self, name: str) -> bytes:
        stored = self._read(name)
        if len(stored) < _HEADER_BYTES or stored[:4] not in (b"BS\0\0", b"BS\1\0"):
            raise Damaged(f"{name} does not start as a file of nodes does")
        if not (stored[2] and stored[4]):  # the version, and the compression
            return stored[_HEADER_BYTES:]
        allowed = _MAX_INFLATION * len(stored) + self._free_bytes
        records = io.BytesIO()
        try:
            with gzip.GzipFile(fileobj=io.BytesIO(stored[_HEADER_BYTES:])) as stream:
                while records.write(stream.read(_FREE_BYTES)):
                    check_allocation([records.tell()], "uint8")
                    if records.tell() > allowed:
                        raise Damaged(f"{name} inflates to over {_MAX_INFLATION} times its size")
        except (OSError, EOFError, zlib.error) as error:
            raise Damaged(f"{name} cannot be decompressed ({error})") from error
        self._free_bytes = allowed - records.tell()
        return records.getvalue()
