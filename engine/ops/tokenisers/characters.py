"""Characters in UTF-8 that may be malformed, and their properties as ICU has them."""

import re
from functools import cache

import numpy as np

from engine.dtypes import Array

MALFORMED = -1
# As ICU reads: a sequence that is cut short is one malformed character.
CHARACTER = re.compile(
    rb"[\xc2-\xdf][\x80-\xbf]"
    rb"|(?:\xe0[\xa0-\xbf]|\xed[\x80-\x9f]|[\xe1-\xec\xee\xef][\x80-\xbf])[\x80-\xbf]?"
    rb"|(?:\xf0[\x90-\xbf]|\xf4[\x80-\x8f]|[\xf1-\xf3][\x80-\xbf])[\x80-\xbf]{0,2}"
    rb"|.",
    re.DOTALL,
)
# As SentencePiece reads: the first byte alone gives the length.
LOOSE_CHARACTER = re.compile(rb"[\xc0-\xdf].?|[\xe0-\xef].{0,2}|[\xf0-\xff].{0,3}|.", re.DOTALL)
WHITESPACE = "[:White_Space:]"


def code_point(character: bytes) -> int:
    try:
        return ord(character.decode())
    except UnicodeDecodeError:
        return MALFORMED


def character_at(text: bytes, position: int) -> bytes:
    """Empty at the end."""
    found = CHARACTER.match(text, position)
    return found[0] if found else b""


@cache
def bitmap(pattern: str) -> Array:
    """A bit for each code point: whether it is in this set, which is in ICU's syntax."""
    import icu

    members = np.zeros(0x110000, bool)
    for first, last in icu.UnicodeSet(pattern).ranges():
        members[ord(first) : ord(last) + 1] = True
    return np.packbits(members, bitorder="little")


def is_in(bits: Array | bytes, point: int) -> bool:
    return 0 <= point < 8 * len(bits) and bool(bits[point >> 3] >> (point & 7) & 1)


def are_in(bits: Array, points: Array) -> Array:
    is_known = (points >= 0) & (points < 8 * len(bits))
    return is_known & (bits[np.where(is_known, points, 0) >> 3] >> (points & 7) & 1 > 0)


@cache
def script_ranges() -> Array:
    """Each range's first code point, and its script's number. TensorFlow's own ICU is older."""
    import icu

    ranges = [(np.iinfo(np.int32).min, -1), (0x110000, -1)]
    for script in range(icu.Char.getIntPropertyMaxValue(icu.UProperty.SCRIPT) + 1):
        (members := icu.UnicodeSet()).applyIntPropertyValue(icu.UProperty.SCRIPT, script)
        ranges += [(ord(first), script) for first, _ in members.ranges()]
    return np.array(sorted(ranges), np.int32).T.copy()


def scripts_of(points: Array) -> Array:
    starts, scripts = script_ranges()
    return scripts[starts.searchsorted(points, "right") - 1]
