"""ICU's normalisation of UTF-8, which PyICU leaves out, called inside that package's library.

Only this form passes malformed bytes through and records its edits, as TensorFlow Text needs.
"""

import ctypes
from collections.abc import Iterator
from functools import cache
from importlib import import_module
from typing import Any

from engine.errors import EngineError, InvalidInput
from engine.limits import check_deadline
from engine.ops.tokenisers.characters import CHARACTER, MALFORMED, code_point

LIBRARY = "icu._icu_"
FORMS = ("NFC", "NFD", "NFKC", "NFKD")
CASE_FOLD = "NFKCCasefold"
# ICU sorts combining marks in quadratic time, and cannot be interrupted. So it gets stretches.
STRETCH = 8192
GROWTH = 11  # the most by which a form lengthens UTF-8: U+FDFA has 3 bytes, and becomes 33
_VERSION = 77  # the release in TensorFlow Text 2.21, which knows Unicode 16


class _StringPiece(ctypes.Structure):
    _fields_ = (("data", ctypes.c_char_p), ("size", ctypes.c_int32))


class _Edits(ctypes.Structure):
    _fields_ = (
        ("units", ctypes.POINTER(ctypes.c_uint16)),
        *((name, ctypes.c_int32) for name in ("room", "count", "growth", "changes", "error")),
        ("own_units", ctypes.c_uint16 * 100),
    )


class _Sink(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_void_p) for name in ("methods", "data")),
        *((name, ctypes.c_int32) for name in ("room", "size", "offered", "has_overflowed")),
    )


def symbols(form: str) -> dict[str, str]:
    kind = "20DecomposeNormalizer2" if form.endswith("D") else "18ComposeNormalizer2"
    arguments = "EjNS_11StringPieceERNS_8ByteSinkEPNS_5EditsER10UErrorCode"
    return {
        "instance": f"unorm2_get{form}Instance_{_VERSION}",
        "make_sink": f"_ZN6icu_{_VERSION}20CheckedArrayByteSinkC1EPci",
        "normalise": f"_ZNK6icu_{_VERSION}{kind}13normalizeUTF8{arguments}",
        "has_boundary": f"unorm2_hasBoundaryBefore_{_VERSION}",
    }


@cache
def _functions(form: str) -> tuple[Any, dict[str, Any]]:
    library = ctypes.CDLL(import_module(LIBRARY).__file__)
    functions = {name: library[symbol] for name, symbol in symbols(form).items()}
    functions["instance"].restype = ctypes.c_void_p
    functions["has_boundary"].restype = ctypes.c_bool
    return ctypes.c_void_p(functions["instance"](ctypes.byref(ctypes.c_int()))), functions


def _stretches(text: bytes, form: str) -> Iterator[bytes]:
    """Parts that can be normalised alone."""
    (normaliser, functions), start = _functions(form), 0
    while len(text) - start > 3 * STRETCH:
        for found in CHARACTER.finditer(text, start + STRETCH, start + 3 * STRETCH):
            point = code_point(found[0])
            # The search may have begun inside a character, and may end inside one.
            is_sure = start + STRETCH + 4 <= found.start() < start + 3 * STRETCH - 4
            if is_sure and (point == MALFORMED or functions["has_boundary"](normaliser, point)):
                break
        else:
            raise InvalidInput(f"The text has {2 * STRETCH} bytes of combining marks in a row.")
        yield text[start : found.start()]
        start = found.start()
        check_deadline()
    yield text[start:]


def _edits(units: list[int]) -> Iterator[tuple[int, int, bool]]:
    """Unpacks ICU's record."""
    rest = iter(units)

    def length(head: int) -> int:
        if head < 61:
            return head
        first = next(rest) & 0x7FFF
        return first if head == 61 else (head & 1) << 30 | first << 15 | next(rest) & 0x7FFF

    for unit in rest:
        if unit < 0x1000:
            yield unit + 1, unit + 1, False
        elif unit < 0x7000:
            yield from [(unit >> 12, unit >> 9 & 7, True)] * ((unit & 0x1FF) + 1)
        else:
            yield length(unit >> 6 & 63), length(unit & 63), True


def normalised(text: bytes, form: str, edits: list[tuple[int, int, bool]] | None = None) -> bytes:
    """`edits` gets each span's length before and after, and whether it changed."""
    (normaliser, functions), parts = _functions(form), []
    for stretch in _stretches(text, form):
        made, sink = ctypes.create_string_buffer(GROWTH * len(stretch) + 1), _Sink()
        functions["make_sink"](ctypes.byref(sink), made, len(made))
        units = (ctypes.c_uint16 * (2 * len(stretch) + 8))()  # so many that ICU never grows them
        record, error = _Edits(units, len(units)), ctypes.c_int()
        functions["normalise"](
            normaliser,
            0,
            _StringPiece(stretch, len(stretch)),
            ctypes.byref(sink),
            None if edits is None else ctypes.byref(record),
            ctypes.byref(error),
        )
        if error.value > 0 or sink.offered != sink.size:
            raise EngineError(f"ICU could not normalise a text (its error {error.value}).")
        parts.append(made[: sink.size])
        if edits is not None:
            edits += _edits(units[: record.count])
    return b"".join(parts)  # type: ignore[arg-type]
