"""Gives RE2's Unicode classes the members that they have in TensorFlow.

Its RE2 knows Unicode 15.0, and ours 15.1, which adds a block of Chinese characters and 5 symbols.
"""

import re
from functools import cache

import numpy as np

_LETTERS, _SYMBOLS = rb"\x{2EBF0}-\x{2EE5D}", rb"\x{2FFC}-\x{2FFF}\x{31EF}-\x{31EF}"
_ADDED = {
    **dict.fromkeys([b"L", b"Lo", b"Han"], _LETTERS),
    **dict.fromkeys([b"S", b"So", b"Common"], _SYMBOLS),
}
_PART = re.compile(
    rb"\\(?P<sign>[pP])(?:(?P<letter>\w)|\{(?P<caret>\^?)(?P<name>\w+)\})"
    rb"|\\Q.*?(?:\\E|\Z)|\\.|\[:\^?[a-z]+:\]|\[\^?\]?|.",
    re.DOTALL,
)


@cache
def _members(name: bytes) -> bytes:
    """Ranges, for inside brackets, where RE2 has no way to subtract."""
    import re2

    points = np.r_[:0xD800, 0xE000:0x110000].astype("<u4")
    every = points.tobytes().decode("utf-32-le").encode()
    runs = (run.decode() for run in re2.findall(rb"[^\P{%s}%s]+" % (name, _ADDED[name]), every))
    return b"".join(rb"\x{%X}-\x{%X}" % (ord(run[0]), ord(run[-1])) for run in runs)


def as_in_tensorflow(pattern: bytes) -> bytes:
    """`pattern` must be valid."""
    parts, in_brackets = [], False
    for found in _PART.finditer(pattern):
        part, name = found[0], found["letter"] or found["name"]
        if name in _ADDED:
            others = rb"\P{%s}%s" % (name, _ADDED[name])
            is_negated = (found["sign"] == b"P") != bool(found["caret"])
            if in_brackets:
                part = others if is_negated else _members(name)
            else:
                part = b"[%s%s]" % (b"" if is_negated else b"^", others)
        elif in_brackets:
            in_brackets = part.startswith((b"\\", b"[:")) or not part.endswith(b"]")
        else:
            in_brackets = part.startswith(b"[") and not part.startswith(b"[:")
        parts.append(part)
    return b"".join(parts)
