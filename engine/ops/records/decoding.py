"""Ops that turn bytes into tensors and back."""

import base64
import re
import zlib

import numpy as np
from google.protobuf import json_format
from google.protobuf.message import DecodeError

from engine import dtypes, limits
from engine.analysis.rows import RowAnalysis
from engine.analysis.states import Rows, State
from engine.dtypes import STRING, Array, DType
from engine.errors import InvalidInput
from engine.ir import dims
from engine.ir.decline import require
from engine.ir.dims import Shape
from engine.ir.facts import integer, shape
from engine.ir.graph import Node
from engine.ops.operands import int_scalar
from engine.ops.registry import op
from engine.ops.rules.kinds import UNARY
from engine.ops.rules.rows import inner_axes
from engine.ops.rules.shapes import one_string_shape
from engine.ops.text.tensors import check_text_size, each, items, quoted, shaped, string_scalar
from engine.protos import message_class
from engine.protos.tensors import fill_proto, to_array

_WEB_SAFE_BASE64 = re.compile(rb"[-\w]*+(={0,2})")
_WINDOW_BITS = {"ZLIB": zlib.MAX_WBITS, "GZIP": zlib.MAX_WBITS + 16}
_INFLATE_STEP = 1 << 12  # compressed bytes; deflate grows them about a thousandfold at most


def _numbers(
    data: bytes, shape: tuple[int, ...], width: int, dtype: DType, little_endian: bool
) -> Array:
    if width % dtype.itemsize:
        raise InvalidInput(
            f"{width} bytes are no whole number of {dtype.itemsize}-byte {dtype.name} values."
        )
    numbers = (
        np.frombuffer(data, np.uint8) != 0 if dtype.kind == "b" else np.frombuffer(data, dtype)
    )
    if not little_endian:
        word = dtype.itemsize // 2 if dtype.kind == "c" else dtype.itemsize
        numbers = numbers.view(f"u{word}").byteswap().view(dtype)
    return numbers.reshape(*shape, width // dtype.itemsize)


def _decode_raw_shape(node: Node) -> Shape:
    return (*shape(node.inputs[0]), dims.unknown())


def _decode_raw_rows(_node: Node, states: list[State], _: RowAnalysis) -> State:
    """The op refuses records of different lengths; but a row with no entries has no length."""
    require(type(states[0]) is Rows)
    return states[0]


@op("DecodeRaw", shape=_decode_raw_shape, rows=[_decode_raw_rows])
def decode_raw(strings: Array, *, out_type: DType, little_endian: bool) -> Array:
    records = items(strings)
    widths = set(map(len, records))
    if len(widths) > 1:
        raise InvalidInput(
            f"The strings must have one length, but have from {min(widths)} to {max(widths)} bytes."
        )
    width = max(widths, default=0)
    check_text_size(width * len(records))
    return _numbers(b"".join(records), strings.shape, width, out_type, little_endian)


def _decode_padded_raw_shape(node: Node) -> Shape:
    return (*shape(node.inputs[0]), integer(node.inputs[1]) // node.dtypes[0].itemsize)


@op("DecodePaddedRaw", shape=_decode_padded_raw_shape, rows=[inner_axes(0)])
def decode_padded_raw(
    strings: Array, fixed_length: Array, *, out_type: DType, little_endian: bool
) -> Array:
    width = int_scalar(fixed_length, "fixed_length")
    if width <= 0:
        raise InvalidInput(f"fixed_length must be positive, but is {width}.")
    check_text_size(width * strings.size)
    data = b"".join(record[:width].ljust(width, b"\0") for record in items(strings))
    return _numbers(data, strings.shape, width, out_type, little_endian)


@op("EncodeBase64", like=UNARY)
def encode_base64(strings: Array, *, pad: bool) -> Array:
    return each(lambda data: base64.urlsafe_b64encode(data).rstrip(b"" if pad else b"="), strings)


@op("DecodeBase64", like=UNARY)
def decode_base64(strings: Array) -> Array:
    def decode(text: bytes) -> bytes:
        match = _WEB_SAFE_BASE64.fullmatch(text)
        if not match or len(text) % 4 == 1 or (match[1] and len(text) % 4):
            raise InvalidInput(
                f"{quoted(text)} is not web-safe base64, which has - and _ for + and /."
            )
        return base64.urlsafe_b64decode(text + b"==")

    return each(decode, strings)


@op("DecodeCompressed", like=UNARY)
def decode_compressed(strings: Array, *, compression_type: str) -> Array:
    if not compression_type:
        return strings
    if compression_type not in _WINDOW_BITS:
        raise InvalidInput(f"compression_type must be ZLIB or GZIP, but is {compression_type!r}.")
    results: list[bytes] = []
    size = 0
    for data in items(strings):
        pieces, position, stream = [], 0, zlib.decompressobj(_WINDOW_BITS[compression_type])
        while position < len(data):
            if stream.eof:
                if compression_type == "ZLIB":
                    break
                stream = zlib.decompressobj(_WINDOW_BITS["GZIP"])  # another member follows
            chunk = data[position : position + _INFLATE_STEP]
            try:
                pieces.append(stream.decompress(chunk))
            except zlib.error as error:
                raise InvalidInput(
                    f"String {len(results)} is not {compression_type}: {error}"
                ) from error
            position += len(chunk) - len(stream.unused_data)
            check_text_size(size := size + len(pieces[-1]))
            limits.check_deadline()
        results.append(b"".join(pieces))
    return shaped(results, strings.shape)


@op("ParseTensor")
def parse_tensor(serialized: Array, *, out_type: DType) -> Array:
    data = string_scalar(serialized, "The serialized tensor")
    try:
        tensor = to_array(message_class("tensorflow.TensorProto").FromString(data))
    except DecodeError as error:
        raise InvalidInput("The string is not a serialized TensorProto.") from error
    if tensor.dtype != out_type:
        raise InvalidInput(
            f"The tensor holds {dtypes.name(tensor.dtype)}, "
            f"but the model reads {dtypes.name(out_type)}."
        )
    return tensor


@op("SerializeTensor", shape=one_string_shape)
def serialize_tensor(tensor: Array) -> bytes:
    proto = message_class("tensorflow.TensorProto")()
    fill_proto(proto, tensor, as_content=tensor.dtype != STRING)
    return proto.SerializeToString()


@op("DecodeJSONExample", like=UNARY)
def decode_json_example(documents: Array) -> Array:
    example = message_class("tensorflow.Example")

    def convert(document: bytes) -> bytes:
        text = document.decode("utf-8-sig")
        try:
            if not text.lstrip().startswith("{"):  # the parser would take an empty list
                raise json_format.ParseError("it is not an object")
            parsed = json_format.Parse(text, example())
        except json_format.ParseError as error:
            raise InvalidInput(f"{quoted(document)} is no Example in JSON: {error}") from error
        return parsed.SerializeToString(deterministic=True)

    return each(convert, documents)
