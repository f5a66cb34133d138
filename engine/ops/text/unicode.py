"""Ops between encoded text and Unicode code points."""

import codecs
from collections.abc import Iterator
from functools import cache
from itertools import pairwise
from pathlib import Path

import numpy as np

from engine.analysis.rows import RowAnalysis, laid_out
from engine.analysis.states import Splits, State, extent, rows_of
from engine.dtypes import STRING, Array
from engine.errors import InvalidInput
from engine.ir import dims
from engine.ir.dims import Measure, Shape
from engine.ir.facts import shape
from engine.ir.graph import Node
from engine.ops.operands import check_rank
from engine.ops.registry import op
from engine.ops.row_lengths import row_splits
from engine.ops.rules.kinds import UNARY
from engine.ops.rules.offsets import outermost_groups
from engine.ops.rules.views import row_count
from engine.ops.text.tensors import (
    check_text_size,
    items,
    quoted,
    shaped,
    split_lengths,
    total_length,
)
from engine.protos import message_class
from engine.protos.tensors import to_array

_LAST_CODE_POINT = 0x10FFFF
_LAST_CONTROL = 0x1F
# A malformed sequence of n bytes decodes to the surrogate _MALFORMED + n, which no text holds.
_MALFORMED = 0xD800
_MARK_MALFORMED = "savedserve.mark_malformed"
_BYTE_ORDER_MARKS = {
    "utf-16": (codecs.BOM_UTF16_BE, codecs.BOM_UTF16_LE),
    "utf-32": (codecs.BOM_UTF32_BE, codecs.BOM_UTF32_LE),
}


def _mark_malformed(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeDecodeError)
    return chr(_MALFORMED + error.end - error.start), error.end


codecs.register_error(_MARK_MALFORMED, _mark_malformed)


def codec_named(encoding: str) -> str:
    try:
        "".encode(encoding)  # refuses codecs that are not for text
    except LookupError as error:
        raise InvalidInput(f"{encoding!r} is no known encoding.") from error
    return codecs.lookup(encoding).name


def decode(data: bytes, codec: str) -> str:
    if codec in _BYTE_ORDER_MARKS and not data.startswith(_BYTE_ORDER_MARKS[codec]):
        codec += "-be"  # Python would assume this machine's order
    return data.decode(codec, _MARK_MALFORMED)


def _is_surrogate(points: Array) -> Array:
    return (points >= 0xD800) & (points <= 0xDFFF)


def _code_points(strings: Array, codec: str, strict: bool) -> tuple[Array, Array]:
    """The code points of all the strings, and the row splits."""
    check_text_size(4 * total_length(strings))
    texts = [decode(data, codec) for data in items(strings)]
    points = np.frombuffer("".join(texts).encode("utf-32-le", "surrogatepass"), np.int32)
    splits = row_splits(np.fromiter(map(len, texts), np.int64))
    if strict and (malformed := _is_surrogate(points)).any():
        row = splits.searchsorted(malformed.argmax(), "right") - 1
        raise InvalidInput(f"{quoted(strings.flat[row])} is not valid {codec}.")
    return points, splits


def _mended(
    points: Array, splits: Array, bad: Array, errors: str, replacement: int
) -> tuple[Array, Array]:
    if not 0 <= replacement <= _LAST_CODE_POINT:
        raise InvalidInput(f"replacement_char {replacement} is no Unicode code point.")
    if errors == "ignore":
        return points[~bad], row_splits(~bad)[splits]
    return np.where(bad, np.int32(replacement), points), splits


def _unwanted(points: Array, controls_too: bool) -> Array:
    return _is_surrogate(points) | (points <= (_LAST_CONTROL if controls_too else -1))


def _byte_offsets(strings: Array, points: Array, splits: Array, codec: str) -> Array:
    plain = f"{codec}-be" if codec in _BYTE_ORDER_MARKS else codec
    distinct, which = np.unique(points, return_inverse=True)
    sizes = [
        point - _MALFORMED if _is_surrogate(point) else len(chr(point).encode(plain, "replace"))
        for point in distinct.tolist()
    ]
    before = row_splits(np.array(sizes, np.int64)[which])
    counts = np.diff(splits)
    offsets = before[:-1] - before[splits[:-1]].repeat(counts)
    if marks := _BYTE_ORDER_MARKS.get(codec):  # a mark counts as part of the first character
        marked = np.array([data.startswith(marks) for data in items(strings)], bool)
        offsets += len(marks[0]) * (marked.repeat(counts) & (offsets > 0))
    return offsets


def _encoded(points: Array, splits: Array, encoding: str) -> Iterator[bytes]:
    text = points.astype("<i4").tobytes().decode("utf-32-le")
    return (text[start:end].encode(encoding) for start, end in pairwise(splits.tolist()))


def _unicode_decode_shape(node: Node) -> list[Shape | None]:
    texts, points = node.inputs[0].shape, (dims.measured(Measure.COUNT),)
    splits = dims.unknown() if texts is None else dims.add(dims.product(texts), 1)
    return [(splits,), points, points]


def _unicode_decode_rows(node: Node, states: list[State], analysis: RowAnalysis) -> State:
    (texts,), (count,) = node.inputs, shape(node.outputs[1])
    groups = dims.product([extent(texts, rows_of(states)), *shape(texts)[1:]])
    return [Splits(groups, count), *[laid_out(count, analysis)] * 2]


@op("UnicodeDecode", shape=_unicode_decode_shape, rows=[_unicode_decode_rows])
def unicode_decode(
    strings: Array,
    *,
    input_encoding: str,
    errors: str,
    replacement_char: int,
    replace_control_characters: bool,
) -> tuple[Array, Array]:
    points, splits = _code_points(strings, codec_named(input_encoding), errors == "strict")
    bad = _unwanted(points, replace_control_characters)
    return _mended(points, splits, bad, errors, replacement_char)[::-1]


@op("UnicodeDecodeWithOffsets", shape=_unicode_decode_shape, rows=[_unicode_decode_rows])
def unicode_decode_with_offsets(
    strings: Array,
    *,
    input_encoding: str,
    errors: str,
    replacement_char: int,
    replace_control_characters: bool,
) -> tuple[Array, Array, Array]:
    codec = codec_named(input_encoding)
    points, splits = _code_points(strings, codec, errors == "strict")
    offsets = _byte_offsets(strings, points, splits, codec)
    bad = _unwanted(points, replace_control_characters)
    points, splits = _mended(points, splits, bad, errors, replacement_char)
    return splits, points, offsets[~bad] if errors == "ignore" else offsets


@op("UnicodeTranscode", like=UNARY)
def unicode_transcode(
    strings: Array,
    *,
    input_encoding: str,
    output_encoding: str,
    errors: str,
    replacement_char: int,
    replace_control_characters: bool,
) -> Array:
    points, splits = _code_points(strings, codec_named(input_encoding), errors == "strict")
    bad = _unwanted(points, replace_control_characters)
    if errors == "strict" and bad.any():
        raise InvalidInput(f"The text has the control character U+{points[bad][0]:04X}.")
    points, splits = _mended(points, splits, bad, errors, replacement_char)
    return shaped(_encoded(points, splits, output_encoding), strings.shape)


def _unicode_encode_shape(node: Node) -> Shape:
    return (row_count(node.inputs[1]),)


def _unicode_encode_rows(node: Node, states: list[State], analysis: RowAnalysis) -> State:
    return laid_out(outermost_groups(states[1:], node.inputs[0], states[0]), analysis)


@op("UnicodeEncode", shape=_unicode_encode_shape, rows=[_unicode_encode_rows])
def unicode_encode(
    points: Array, splits: Array, *, errors: str, output_encoding: str, replacement_char: int
) -> Array:
    check_rank(points, 1, "The code points")
    split_lengths(splits, len(points))
    bad = (points < 0) | (points > _LAST_CODE_POINT) | _is_surrogate(points)
    if errors == "strict" and bad.any():
        raise InvalidInput(f"{points[bad][0]} is a surrogate, or no Unicode code point.")
    points, splits = _mended(points, splits, bad, errors, replacement_char)
    return np.fromiter(_encoded(points, splits, output_encoding), STRING)


@cache
def _script_ranges() -> Array:
    """Each range's first code point, and its script's number; see tools/build_scripts.py."""
    stored = Path(__file__).with_name("unicode_scripts.binpb").read_bytes()
    return to_array(message_class("tensorflow.TensorProto").FromString(stored))


@op("UnicodeScript", like=UNARY)
def unicode_script(points: Array) -> Array:
    starts, scripts = _script_ranges()
    return scripts[starts.searchsorted(points, "right") - 1]
