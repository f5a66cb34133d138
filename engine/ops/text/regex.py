"""Regular expressions, with RE2's syntax and its rules for replacing."""

import re
from collections.abc import Callable
from functools import lru_cache, partial
from operator import methodcaller
from typing import Any

from engine.dtypes import Array
from engine.errors import InvalidInput
from engine.limits import check_deadline
from engine.ops.registry import op
from engine.ops.rules.kinds import UNARY
from engine.ops.text.tensors import as_bytes, check_text_size, each, quoted, string_scalar

# One character, or a run of them: a class in brackets, a class such as \s, or a literal.
_CHARACTER_CLASS = re.compile(
    rb"(\[\^?+(?:\[:\^?\w+:\]|\\.|[^\\\]])++\]|\\[dsw\W]|[^\\^$.|?*+()\[\]{}])(\+?)", re.IGNORECASE
)
_MAX_UNCHECKED_REWRITE = 8  # bytes; longer ones could outgrow max_tensor_bytes
_ESCAPE = re.compile(rb"\\(.?)", re.DOTALL)


@lru_cache(256)
def _compiled(pattern: bytes) -> Any:
    import re2

    options = re2.Options()
    options.log_errors = False
    try:
        return re2.compile(pattern, options)
    except re2.error as error:
        reason = error.args[0].decode(errors="replace")
        raise InvalidInput(f"{quoted(pattern)} is no valid RE2 pattern: {reason!r}.") from error


def _template(rewrite: bytes) -> tuple[list[bytes | int], bool]:
    """Literal text and group numbers up to the first bad escape, and whether there is none."""
    first, *rest = _ESCAPE.split(rewrite)
    parts: list[bytes | int] = [first]
    for escaped, text in zip(rest[::2], rest[1::2], strict=True):
        if not escaped.isdigit() and escaped != b"\\":
            return parts, False
        parts += [int(escaped) if escaped.isdigit() else escaped, text]
    return parts, True


def _character_size(text: bytes, position: int) -> int:
    first = text[position : position + 4].decode(errors="surrogateescape")[:1]
    return len(as_bytes(first)) or 1


def _replace(regex: Any, template: list[bytes | int], everywhere: bool, text: bytes) -> bytes:
    pieces, size, copied, position, last_end = [], 0, 0, 0, -1
    while position <= len(text) and (match := regex.search(text, position)):
        start, end = match.span()
        if start == end == last_end:  # an empty match may not touch the one before it
            position += _character_size(text, position)
            continue
        new = b"".join(p if isinstance(p, bytes) else match[p] or b"" for p in template)
        check_text_size(size := size + len(new))
        check_deadline()
        pieces += [text[copied:start], new]
        copied = position = last_end = end
        if not everywhere:
            break
    return b"".join([*pieces, text[copied:]])


def _class_replacer(
    regex: Any, rewrite: bytes, everywhere: bool, general: Callable[[bytes], bytes]
) -> Callable[[bytes], bytes]:
    """RE2's binding has no replace, and a call per match is slow. Most patterns in text models
    are one character class, so RE2 is asked once which ASCII characters belong to it."""
    shape = _CHARACTER_CLASS.fullmatch(regex.pattern)
    if not shape or b"\\" in rewrite or len(rewrite) > _MAX_UNCHECKED_REWRITE:
        return general
    members = bytes(byte for byte in range(128) if regex.fullmatch(bytes([byte])))
    if not members or not regex.pattern.isascii():
        return general
    fast: Callable[[bytes], bytes]
    if everywhere and not rewrite:
        fast = methodcaller("translate", None, members)
    else:
        same = re.compile(b"[%s]%s" % (re.escape(members), shape[2]))
        fast = partial(same.sub, rewrite, count=0 if everywhere else 1)
    if not re.search(rb"\[\^|\[:\^|\\[DSWpPx0-9]", regex.pattern):  # it matches only ASCII
        return fast
    return lambda text: fast(text) if text.isascii() else general(text)


@lru_cache(256)
def _replacer(pattern: bytes, rewrite: bytes, everywhere: bool) -> Callable[[bytes], bytes]:
    regex, (template, is_whole) = _compiled(pattern), _template(rewrite)
    groups = [int(escaped) for escaped in _ESCAPE.findall(rewrite) if escaped.isdigit()]
    if max(groups, default=0) > regex.groups or not (is_whole or everywhere):
        return lambda text: text  # RE2 leaves the text alone
    general = partial(_replace, regex, template, everywhere)
    return _class_replacer(regex, rewrite, everywhere, general)


@op("RegexReplace", like=UNARY)
def regex_replace(strings: Array, pattern: Array, rewrite: Array, *, replace_global: bool) -> Array:
    texts = string_scalar(pattern, "The pattern"), string_scalar(rewrite, "The rewrite")
    return each(_replacer(*texts, replace_global), strings)


@op("StaticRegexReplace", like=UNARY)
def static_regex_replace(
    strings: Array, *, pattern: str, rewrite: str, replace_global: bool
) -> Array:
    return each(_replacer(as_bytes(pattern), as_bytes(rewrite), replace_global), strings)


@op("RegexFullMatch", like=UNARY)
def regex_full_match(strings: Array, pattern: Array) -> Array:
    return each(_compiled(string_scalar(pattern, "The pattern")).fullmatch, strings, bool)


@op("StaticRegexFullMatch", like=UNARY)
def static_regex_full_match(strings: Array, *, pattern: str) -> Array:
    return each(_compiled(as_bytes(pattern)).fullmatch, strings, bool)
