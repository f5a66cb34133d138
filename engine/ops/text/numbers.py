"""Numbers read from text, alone or in CSV records."""

import re
from contextlib import suppress
from decimal import Decimal
from functools import lru_cache

import numpy as np

from engine.dtypes import STRING, Array, DType
from engine.errors import InvalidInput
from engine.ir.dims import Shape
from engine.ir.facts import shape
from engine.ir.graph import Node
from engine.ops.registry import op
from engine.ops.rules.kinds import UNARY
from engine.ops.rules.rows import inner_axes
from engine.ops.text.tensors import as_bytes, items, quoted

_HEXADECIMAL = re.compile(rb"\s*[-+]?0x[0-9a-f.]+(p[-+]?\d+)?\s*", re.IGNORECASE)
_NAN_WITH_PAYLOAD = re.compile(rb"\s*[-+]?nan\(\w*\)\s*", re.IGNORECASE)


def parse_numbers(texts: list[bytes], dtype: DType, place: str) -> Array:
    """`place` names a text's position in an error, as in "record {}"."""
    numbers = _exact_numbers(texts, dtype, place)
    return _rounded_once(numbers, texts) if dtype == np.float32 else numbers


def _rounded_once(doubles: Array, texts: list[bytes]) -> Array:
    """A double may lie halfway between two floats where its text does not."""
    has_few_bits = doubles.view(np.uint64) % (1 << 28) == 0
    is_inexact = np.isfinite(doubles) & (doubles.astype(np.float32) != doubles)
    for at in np.flatnonzero(has_few_bits & is_inexact):
        if not _HEXADECIMAL.fullmatch(texts[at]):
            side = Decimal(texts[at].decode()).compare(Decimal.from_float(doubles[at]))
            doubles[at] += float(side) * abs(np.spacing(doubles[at]))
    return doubles.astype(np.float32)


def _exact_numbers(texts: list[bytes], dtype: DType, place: str) -> Array:
    joined, wide = b"".join(texts), np.float64 if dtype.kind == "f" else dtype
    # Python also reads 1_000, and -0 as unsigned.
    if b"_" not in joined and not (dtype.kind == "u" and b"-" in joined):
        with suppress(ValueError, OverflowError):
            return np.array(list(map(float if dtype.kind == "f" else int, texts)), wide)
    numbers = np.empty(len(texts), wide)
    for position, text in enumerate(texts):
        try:
            numbers[position] = _number(text, dtype)
        except (ValueError, OverflowError) as error:
            where = place.format(position)
            raise InvalidInput(f"{quoted(text)} in {where} is not a valid {dtype}.") from error
    return numbers


def _number(text: bytes, dtype: DType) -> float:
    if dtype.kind == "f" and _HEXADECIMAL.fullmatch(text):
        return float.fromhex(text.decode())
    if dtype.kind == "f" and _NAN_WITH_PAYLOAD.fullmatch(text):
        return np.nan
    if b"_" in text or (dtype.kind == "u" and b"-" in text):
        raise ValueError(text)
    return float(text) if dtype.kind == "f" else int(text)


@op("StringToNumber", like=UNARY)
def string_to_number(strings: Array, *, out_type: DType) -> Array:
    return parse_numbers(items(strings), out_type, "string {}").reshape(strings.shape)


@lru_cache(16)
def _field_pattern(delimiter: bytes, use_quotes: bool) -> re.Pattern[bytes]:
    """A field and what ends it. Line breaks may come before a field, and nowhere in a bare one."""
    end = re.escape(delimiter)
    in_quotes = rb'"((?:[^"]++|"")*+)"' if use_quotes else rb"((?!))"
    bare = rb"([^\r\n%s%s]*+)" % (end, b'"' if use_quotes else b"")
    return re.compile(rb"[\r\n]*+(?:%s|%s)(?:%s|\Z)" % (in_quotes, bare, end))


def _fields(record: bytes, delimiter: bytes, use_quotes: bool, row: int, most: int) -> list[bytes]:
    """Up to `most` fields."""
    fields: list[bytes] = []
    pattern, position = _field_pattern(delimiter, use_quotes), 0
    end = len(record.rstrip(b"\r\n"))
    while position < end and len(fields) < most:
        if not (match := pattern.match(record, position)):
            raise InvalidInput(
                f"Field {len(fields)} of record {row} has a stray quote or line break."
            )
        fields.append(match[2] if match[1] is None else match[1].replace(b'""', b'"'))
        position = match.end()
    return [*fields, b""] if record.endswith(delimiter) else fields


def _decode_csv_shape(node: Node) -> list[Shape | None]:
    return [shape(node.inputs[0])] * len(node.outputs)


@op("DecodeCSV", shape=_decode_csv_shape, rows=[inner_axes(0)])
def decode_csv(
    records: Array,
    defaults: list[Array],
    *,
    field_delim: str,
    use_quote_delim: bool,
    na_value: str,
    select_cols: tuple[int, ...],
) -> list[Array]:
    delimiter, missing = as_bytes(field_delim), {b"", as_bytes(na_value)}
    if len(delimiter) != 1:
        raise InvalidInput(f"field_delim must be one byte, but is {field_delim!r}.")
    wanted = select_cols[-1] + 1 if select_cols else len(defaults)
    most = wanted if select_cols else wanted + 1
    rows = []
    for row, record in enumerate(items(records)):
        if not record or b'"' in record or b"\n" in record or b"\r" in record:
            fields = _fields(record, delimiter, use_quote_delim, row, most)
        else:
            fields = record.split(delimiter, wanted)
        if len(fields) < wanted or (len(fields) > wanted and not select_cols):
            found = len(fields) if len(fields) < wanted else "more"
            raise InvalidInput(f"The model reads {wanted} fields, but record {row} has {found}.")
        rows.append(fields[:wanted])
    table = np.array(rows, STRING).reshape(len(rows), wanted)
    return [
        _column(table[:, field], field, default, missing).reshape(records.shape)
        for field, default in zip(select_cols or range(wanted), defaults, strict=True)
    ]


def _column(texts: Array, field: int, default: Array, missing: set[bytes]) -> Array:
    if default.size > 1 or default.ndim > 1:
        raise InvalidInput(f"Field {field} may have one default, but has shape {default.shape}.")
    absent = np.fromiter(map(missing.__contains__, texts.tolist()), bool)
    if not default.size and absent.any():
        raise InvalidInput(f"Field {field} is required, but record {absent.argmax()} lacks it.")
    column = np.where(absent, np.array(b"0", STRING), texts)
    if default.dtype != STRING:
        column = parse_numbers(column.tolist(), default.dtype, f"field {field} of record {{}}")
    if default.size:
        column[absent] = default.ravel()
    return column
