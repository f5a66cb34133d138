"""Base-128 integers, as in protobuf and LevelDB."""

_MAX_BYTES = 10
_LENGTH_DELIMITED = 2  # protobuf's wire type for bytes, messages and packed numbers


def read_varint(data: bytes | memoryview, position: int) -> tuple[int, int]:
    """Return the number at `position` and the position after it; ValueError if it is cut off."""
    number = 0
    for count, byte in enumerate(data[position : position + _MAX_BYTES]):
        number |= (byte & 0x7F) << (7 * count)
        if byte < 0x80:
            return number, position + count + 1
    raise ValueError("a number is cut off")


def read_varints(data: bytes | memoryview, position: int, count: int) -> tuple[list[int], int]:
    numbers = []
    for _ in range(count):
        number, position = read_varint(data, position)
        numbers.append(number)
    return numbers, position


def write_varint(number: int) -> bytes:
    encoded = bytearray()
    while number >= 0x80:
        encoded.append(number & 0x7F | 0x80)
        number >>= 7
    encoded.append(number)
    return bytes(encoded)


def field_header(number: int, size: int) -> bytes:
    """What precedes the `size` bytes of a protobuf field."""
    return write_varint(number << 3 | _LENGTH_DELIMITED) + write_varint(size)
