"""Ops between serialized protobuf messages of any type and tensors of their fields."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format
from google.protobuf.message import DecodeError

from engine.dtypes import STRING, Array, DType
from engine.errors import InvalidInput
from engine.ops.arguments import filled, in_range, of_shape
from engine.ops.context import Context
from engine.ops.registry import op
from engine.ops.text.tensors import as_bytes, items, shaped
from engine.protos import POOL, add_file

_Field = descriptor_pb2.FieldDescriptorProto
_ON_THE_WIRE = {
    _Field.TYPE_MESSAGE: _Field.TYPE_BYTES,
    _Field.TYPE_STRING: _Field.TYPE_BYTES,
    _Field.TYPE_ENUM: _Field.TYPE_INT32,
}


@dataclass(frozen=True)
class _Schema:
    whole: Any  # the message's own class
    fields: list[Any]
    # A class in which each of those is repeated and opaque: it shows what was really sent.
    flat: Any
    held_classes: list[Any]


@lru_cache(64)
def _schema(descriptors: bytes | None, message_type: str, names: tuple[str, ...]) -> _Schema:
    pool = POOL if descriptors is None else descriptor_pool.DescriptorPool()
    held: list[Any] = []
    try:
        for file in descriptor_pb2.FileDescriptorSet.FromString(descriptors or b"").file:
            add_file(file.SerializeToString(), pool, held)
        message = pool.FindMessageTypeByName(message_type)
        fields = [message.fields_by_name.get(n) or pool.FindExtensionByName(n) for n in names]
    except (DecodeError, KeyError) as error:
        raise InvalidInput(f"{message_type} with fields {names} is unknown: {error}") from error
    file = descriptor_pb2.FileDescriptorProto(name="flat.proto")
    flat = file.message_type.add(name="Flat")
    for field in dict.fromkeys(fields):
        added = flat.field.add(name=f"f{field.number}", number=field.number)
        added.label, added.type = _Field.LABEL_REPEATED, _ON_THE_WIRE.get(field.type, field.type)
    compiled = descriptor_pool.DescriptorPool().AddSerializedFile(file.SerializeToString())
    classes = map(
        message_factory.GetMessageClass, (message, compiled.message_types_by_name["Flat"])
    )
    return _Schema(next(classes), fields, next(classes), held)


def _descriptors(source: str, context: Context) -> bytes | None:
    if source in ("", "local://"):
        return None
    given = as_bytes(source)
    return given[len("bytes://") :] if given.startswith(b"bytes://") else context.read_file(given)


@op("DecodeProtoV2")
def decode_proto(
    messages: Array,
    *,
    message_type: str,
    field_names: tuple[str, ...],
    output_types: tuple[DType, ...],
    descriptor_source: str,
    message_format: str,
    sanitize: bool,
    context: Context,
) -> list[Array]:
    """The number of values in each field, then each field's values, padded with its default."""
    schema = _schema(_descriptors(descriptor_source, context), message_type, field_names)
    parsed = []
    for data in items(messages):
        try:
            if message_format == "text":
                data = text_format.Parse(data, schema.whole()).SerializePartialToString()
            elif sanitize:
                data = schema.whole.FromString(data).SerializePartialToString()
            parsed.append(schema.flat.FromString(data))
        except (DecodeError, text_format.ParseError, RecursionError) as error:
            raise InvalidInput(f"Message {len(parsed)} is no {message_type}: {error}") from error
    sizes, columns = np.zeros((len(parsed), len(field_names)), np.int32), []
    for field, dtype, counts in zip(schema.fields, output_types, sizes.T, strict=True):
        rows = [getattr(m, f"f{field.number}")[0 if field.is_repeated else -1 :] for m in parsed]
        counts[:] = list(map(len, rows))
        column = filled((len(rows), counts.max(initial=1)), _default(field, dtype), dtype)
        values = np.array([value for row in rows for value in row], dtype)
        column[np.arange(column.shape[1]) < counts[:, None]] = values
        columns.append(column.reshape(*messages.shape, column.shape[1]))
    return [sizes.reshape(*messages.shape, len(field_names)), *columns]


def _default(field: Any, dtype: DType) -> Any:
    value = field.default_value if field.has_default_value else b"" if dtype == STRING else 0
    return value.encode() if isinstance(value, str) else value


@op("EncodeProto")
def encode_proto(
    sizes: Array,
    values: list[Array],
    *,
    message_type: str,
    field_names: tuple[str, ...],
    descriptor_source: str,
    context: Context,
) -> Array:
    schema = _schema(_descriptors(descriptor_source, context), message_type, field_names)
    shape = sizes.shape[:-1]
    of_shape(sizes, (*shape, len(field_names)), "sizes")
    messages = [schema.flat() for _ in np.ndindex(shape)]
    for field, column, counts in zip(schema.fields, values, np.moveaxis(sizes, -1, 0), strict=True):
        width = of_shape(column, (*shape, *column.shape[-1:]), field.name).shape[-1]
        in_range(counts, width + 1, f"The sizes of {field.name}")
        rows = column.reshape(len(messages), width).tolist()
        for message, row, count in zip(messages, rows, counts.flat, strict=True):
            getattr(message, f"f{field.number}").extend(row[:count])
    return shaped((message.SerializeToString() for message in messages), shape)
