"""Regular expressions, with RE2's syntax and its rules for replacing."""

import re
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any, NamedTuple

from engine.dtypes import Array
from engine.errors import InvalidInput
from engine.limits import check_deadline
from engine.ops.registry import op
from engine.ops.rules.kinds import UNARY
from engine.ops.text.tensors import as_bytes, check_text_size, each, quoted, string_scalar
from engine.ops.text.unicode_classes import as_in_tensorflow

# One character, or a run of them: a class in brackets, a class such as \s, or a literal.
_CHARACTER_CLASS = re.compile(
    rb"(\[\^?+(?:\[:\^?\w+:\]|\\.|[^\\\]])++\]|\\[dsw\W]|[^\\^$.|?*+()\[\]{}])(\+?)", re.IGNORECASE
)
_ESCAPE = re.compile(rb"\\(.?)", re.DOTALL)


@lru_cache(256)
def compiled(pattern: bytes) -> Any:
    import re2

    options = re2.Options()
    options.log_errors = False
    try:
        regex, same = re2.compile(pattern, options), as_in_tensorflow(pattern)
        return regex if same == pattern else re2.compile(same, options)
    except re2.error as error:
        reason = error.args[0].decode(errors="replace")
        raise InvalidInput(f"{quoted(pattern)} is no valid RE2 pattern: {reason!r}.") from error


def is_one_group(regex: Any) -> bool:
    """Whether its first group is the whole of it."""
    if not re.fullmatch(rb"\([^?].*\)", regex.pattern, re.DOTALL):
        return False
    try:
        compiled(regex.pattern[1:-1])  # not so for "(a)|(b)"
    except InvalidInput:
        return False
    return True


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


class CharacterClass(NamedTuple):
    members: bytes
    takes_runs: bool
    needs_ascii: bool  # of the other characters, it may match some and not others


def character_class(regex: Any) -> CharacterClass | None:
    """Most patterns in text models are one class, so RE2 is asked once what belongs to it."""
    if not (shape := _CHARACTER_CLASS.fullmatch(regex.pattern)) or not regex.pattern.isascii():
        return None
    members = bytes(byte for byte in range(128) if regex.fullmatch(bytes([byte])))
    needs_ascii = bool(re.search(rb"\\[pPx0-9]", regex.pattern))
    if not needs_ascii and regex.fullmatch("\xe9".encode()):
        members += bytes(range(128, 256))
    return CharacterClass(members, bool(shape[2]), needs_ascii) if members else None


def usable_template(regex: Any, rewrite: bytes, everywhere: bool) -> list[bytes | int] | None:
    """None where RE2 leaves the text alone."""
    template, is_whole = _template(rewrite)
    groups = [int(escaped) for escaped in _ESCAPE.findall(rewrite) if escaped.isdigit()]
    is_usable = max(groups, default=0) <= regex.groups and (is_whole or everywhere)
    return template if is_usable else None


@lru_cache(256)
def _replacer(pattern: bytes, rewrite: bytes, everywhere: bool) -> Callable[[bytes], bytes]:
    template = usable_template(regex := compiled(pattern), rewrite, everywhere)
    return partial(_replace, regex, template, everywhere) if template else lambda text: text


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
    return each(compiled(string_scalar(pattern, "The pattern")).fullmatch, strings, bool)


@op("StaticRegexFullMatch", like=UNARY)
def static_regex_full_match(strings: Array, *, pattern: str) -> Array:
    return each(compiled(as_bytes(pattern)).fullmatch, strings, bool)
