"""Ops that write tensors as text."""

import math
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from engine.dtypes import STRING, Array, DType, is_float
from engine.errors import InvalidInput
from engine.ops.operands import widen
from engine.ops.registry import op
from engine.ops.rules.kinds import UNARY
from engine.ops.rules.shapes import one_string_shape
from engine.ops.text.tensors import as_bytes, check_text_size, each

_NEEDS_ESCAPE = re.compile(rb"[\x00-\x1f\x7f\"'\\]")
_SHORT_ESCAPES = {b"\n": b"n", b"\r": b"r", b"\t": b"t", b'"': b'"', b"'": b"'", b"\\": b"\\"}


@op("AsString", like=UNARY)
def as_string(
    tensor: Array, *, precision: int, scientific: bool, shortest: bool, width: int, fill: str
) -> Array:
    kind = "f" if is_float(tensor.dtype) else tensor.dtype.kind
    if kind in "biu" and (scientific or shortest or precision >= 0):
        raise InvalidInput(f"{tensor.dtype} takes no precision and no notation.")
    if scientific and shortest:
        raise InvalidInput("The notation cannot be both scientific and shortest.")
    if fill not in ("", " ", "+", "-", "0", "#"):
        raise InvalidInput(f"fill must be empty or one of ' +-0#', but is {fill!r}.")
    if kind == "b":
        return each((b"false", b"true").__getitem__, tensor)
    if kind == "O" and width <= 0:
        return tensor
    check_text_size(tensor.size * max(width, precision))
    flag = "" if kind == "u" and fill in " +" else fill
    size = f"{width if width > 0 else ''}{f'.{precision}' if precision >= 0 else ''}"
    if kind in "iuO":
        return each(f"%{flag}{size}{'s' if kind == 'O' else 'd'}".encode().__mod__, tensor)
    form = f"%{flag}{size}{'g' if shortest else 'e' if scientific else 'f'}".encode()

    def write(number: float) -> bytes:
        if math.isfinite(number):
            return form % number
        # Python pads these with zeros, and drops the sign of NaN.
        sign = "-" if math.copysign(1, number) < 0 else fill if fill in " +" else ""
        text = f"{sign}{abs(number)}".encode()
        return text.ljust(width) if fill == "-" else text.rjust(width)

    if kind == "c":
        return each(lambda z: b"(%s,%s)" % (write(z.real), write(z.imag)), tensor)
    return each(write, widen(tensor))


def _escaped(text: bytes) -> bytes:
    def escape(match: re.Match[bytes]) -> bytes:
        return b"\\" + _SHORT_ESCAPES.get(match[0], b"%03o" % match[0][0])

    return b'"%s"' % _NEEDS_ESCAPE.sub(escape, text)


def _element_writer(dtype: DType) -> Callable[[Any], bytes]:
    if dtype == STRING:
        return _escaped
    if dtype.kind != "f":
        return b"%d".__mod__
    few, enough = (6, 9) if dtype == np.float32 else (15, 17)

    def write(number: float) -> bytes:
        if math.isnan(number):
            return b"-nan" if math.copysign(1, number) < 0 else b"nan"
        text = b"%.*g" % (few, number)
        return text if dtype.type(float(text)) == number else b"%.*g" % (enough, number)

    return write


def _nested(tensor: Array, edge: int, depth: int, write: Callable[[Any], bytes]) -> bytes:
    """As NumPy prints: `edge` items from each end of every axis."""
    if not tensor.ndim:
        return write(tensor.item())
    size = len(tensor)
    shown = [*range(min(edge, size)), *range(max(edge, size - edge), size)]
    parts = [_nested(tensor[index, ...], edge, depth + 1, write) for index in shown]
    if size > 2 * edge:
        parts[edge:edge] = [b"..."] if edge else [b"", b"..."]
    gap = b" " if tensor.ndim == 1 else b"\n" * (tensor.ndim - 1) + b" " * (depth + 1)
    return b"[%s]" % gap.join(parts)


def _summary(tensor: Array, edge: int) -> bytes:
    if not tensor.size:
        return b"[]" if tensor.ndim == 1 else _nested(tensor, 0, 0, _escaped)
    edge = tensor.size if edge < 0 else edge
    if tensor.dtype.kind == "c":  # TensorFlow cannot print these
        marks = b" ".join([b"?"] * min(edge, tensor.size)) + (b"..." if edge < tensor.size else b"")
        return b"[%s]" % marks if tensor.ndim else marks
    if not edge and tensor.dtype.kind == "b":
        return b""
    if not edge and not tensor.ndim:
        return b"..."
    tensor = widen(tensor)
    return _nested(tensor, edge, 0, _element_writer(tensor.dtype))


@op("StringFormat", shape=one_string_shape)
def string_format(inputs: list[Array], *, template: str, placeholder: str, summarize: int) -> bytes:
    first, *rest = as_bytes(template).split(as_bytes(placeholder))
    if len(rest) != len(inputs):
        raise InvalidInput(f"The template has {len(rest)} placeholders for {len(inputs)} inputs.")
    pairs = zip(inputs, rest, strict=True)
    return first + b"".join(_summary(tensor, summarize) + text for tensor, text in pairs)
