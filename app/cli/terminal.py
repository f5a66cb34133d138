"""Tables and a progress bar."""

import sys
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from typing import TypeVar

_Item = TypeVar("_Item")
_BAR_WIDTH = 30


def printable(text: str) -> str:
    """Names in a model are untrusted, and a terminal obeys control characters."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)


def say(*lines: str) -> None:
    print(printable("\n".join(lines)), flush=True)


def table(rows: Sequence[Sequence[object]], align: str) -> str:
    """`align` has `<` or `>` for each column."""
    cells = [[printable(str(cell)).replace("\n", " ") for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    formats = [f"{side}{width}" for side, width in zip(align, widths, strict=True)]
    return "\n".join(f"  {'  '.join(map(format, row, formats))}".rstrip() for row in cells)


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def commonest(ops: Counter[str], most: int) -> str:
    named = [op if count == 1 else f"{op} x{count}" for op, count in ops.most_common(most)]
    return ", ".join(named + ["..."] * (len(ops) > most))


def milliseconds(seconds: float) -> str:
    return f"{seconds * 1000:.{3 if seconds < 0.001 else 2}f}"


def with_progress(items: Collection[_Item], label: str) -> Iterator[_Item]:
    """Draws a bar on standard error, if that is a terminal, and clears it at the end."""
    if not sys.stderr.isatty():
        yield from items
        return
    try:
        for done, item in enumerate(items):
            bar = "#" * (_BAR_WIDTH * done // len(items))
            sys.stderr.write(f"\r{label} [{bar:.<{_BAR_WIDTH}}] {done}/{len(items)}")
            sys.stderr.flush()
            yield item
    finally:
        sys.stderr.write("\r\x1b[K")
        sys.stderr.flush()
