"""Tables and a progress bar."""

import sys
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

_Item = TypeVar("_Item")
_BAR_WIDTH = 30
_REDRAW_SECONDS, _LOG_SECONDS = 0.1, 5.0


def printable(text: str) -> str:
    """Names in a model are untrusted, and a terminal obeys control characters."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)


def say(*lines: str) -> None:
    print(printable("\n".join(lines)), flush=True)


def note(line: str) -> None:
    print(printable(line), file=sys.stderr, flush=True)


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


def size_text(size: float) -> str:
    power = min((len(str(int(size))) - 1) // 3, 3)
    return f"{size / 1000**power:.{min(power, 1)}f} {('bytes', 'kB', 'MB', 'GB')[power]}"


def with_progress(items: Collection[_Item], label: str) -> Iterator[_Item]:
    """Draws a bar on standard error, if that is a terminal, and clears it at the end."""
    try:
        for done, item in enumerate(items):
            _draw(f"{label} {_bar(done, len(items))} {done}/{len(items)}")
            yield item
    finally:
        _draw("")


@contextmanager
def byte_progress(label: str, total: int) -> Iterator[Callable[[int], None]]:
    """Yields a function to add bytes with. Without a terminal, it writes a line now and then."""
    is_terminal, started = sys.stderr.isatty(), time.monotonic()
    done, due = 0, started + (0 if is_terminal else _LOG_SECONDS)

    def add(size: int) -> None:
        nonlocal done, due
        done += size
        if (now := time.monotonic()) > due:
            due = now + (_REDRAW_SECONDS if is_terminal else _LOG_SECONDS)
            (_draw if is_terminal else note)(
                f"{label} {_bar(done, total)} {size_text(done)} of {size_text(total)}, "
                f"{size_text(done / (now - started))}/s"
            )

    try:
        yield add
    finally:
        _draw("")


def _bar(done: int, total: int) -> str:
    return f"[{'#' * (_BAR_WIDTH * done // max(total, done, 1)):.<{_BAR_WIDTH}}]"


def _draw(line: str) -> None:
    if sys.stderr.isatty():
        sys.stderr.write(f"\r{line}\x1b[K")
        sys.stderr.flush()
