"""Takes large fields out of an encoded protobuf message without copying them."""

from collections.abc import Container

from engine.protos.varint import read_varint

_VARINT, _SIZED = 0, 2
_FIXED_SIZES = {1: 8, 5: 4}
_MAX_FIELDS = 128  # the library walks more than this faster than it copies


class Unusual(Exception):
    """The message is malformed or has many fields, so it is for the library to parse."""


def cut_fields(
    data: memoryview, numbers: Container[int]
) -> tuple[bytes, list[tuple[int, memoryview]]]:
    """The message without those length-delimited fields, and their numbers and contents."""
    kept: list[memoryview] = []
    cut: list[tuple[int, memoryview]] = []
    position = 0
    for _ in range(_MAX_FIELDS):
        if position == len(data):
            return b"".join(kept), cut
        start = position
        try:
            key, position = read_varint(data, position)
            number, wire_type = divmod(key, 8)
            if wire_type in (_VARINT, _SIZED):
                value, position = read_varint(data, position)
                size = value if wire_type == _SIZED else 0
            else:
                size = _FIXED_SIZES[wire_type]
        except (ValueError, KeyError) as error:
            raise Unusual from error
        position += size
        if position > len(data):
            break
        if wire_type == _SIZED and number in numbers:
            cut.append((number, data[position - size : position]))
        else:
            kept.append(data[start:position])
    raise Unusual
