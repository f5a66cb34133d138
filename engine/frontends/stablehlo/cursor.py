"""The primitive encodings of MLIR's bytecode."""

from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")
_ALIGNED = 0x80


class Cursor:
    """Reads a stretch of `data`. Raises ValueError rather than read past its end."""

    __slots__ = ("_data", "end", "position")

    def __init__(self, data: bytes, position: int, end: int) -> None:
        self._data, self.position, self.end = data, position, end

    @property
    def left(self) -> int:
        return self.end - self.position

    def copy(self) -> "Cursor":
        return Cursor(self._data, self.position, self.end)

    def _skip(self, count: int) -> int:
        if not 0 <= count <= self.end - self.position:
            raise ValueError(f"it is cut short at byte {self.position}")
        self.position += count
        return self.position - count

    def take(self, count: int) -> "Cursor":
        return Cursor(self._data, self._skip(count), self.position)

    def view(self, count: int) -> memoryview:
        return memoryview(self._data)[self._skip(count) : self.position]

    def byte(self) -> int:
        return self._data[self._skip(1)]

    def number(self) -> int:
        """The zeros at the low end of the first byte count the bytes that follow."""
        if (first := self.byte()) & 1:
            return first >> 1
        if not first:
            return int.from_bytes(self.view(8), "little")
        more = (first & -first).bit_length() - 1
        return (int.from_bytes(self.view(more), "little") << 8 | first) >> (more + 1)

    def signed(self) -> int:
        number = self.number()
        return (number >> 1) ^ -(number & 1)

    def flagged(self) -> tuple[int, bool]:
        number = self.number()
        return number >> 1, bool(number & 1)

    def listed(self, read: Callable[[], T]) -> list[T]:
        """Every item takes a byte at least, so a false count soon meets the end."""
        return [read() for _ in range(self.number())]

    def section(self) -> tuple[int, "Cursor"]:
        kind, length = self.byte(), self.number()
        if kind & _ALIGNED:
            alignment = max(self.number(), 1)
            self._skip(-self.position % alignment)
        return kind & ~_ALIGNED, self.take(length)
