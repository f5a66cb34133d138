"""TensorFlow's op definitions, and the decoding of a node's attributes by them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from engine import dtypes
from engine.dtypes import DType
from engine.ir.op import Attrs
from engine.protos import Message, message_class
from engine.protos.tensors import declared_shape, to_array

# String attributes may hold any bytes; `encode("utf-8", "surrogateescape")` gives them back.
_DECODERS: dict[str, tuple[str, Callable[[Any], Any]]] = {
    "string": ("s", lambda text: text.decode("utf-8", "surrogateescape")),
    "int": ("i", int),
    "float": ("f", float),
    "bool": ("b", bool),
    "type": ("type", lambda number: dtypes.from_enum(number) if number else None),
    "shape": ("shape", declared_shape),
    "tensor": ("tensor", to_array),
    "func": ("func", lambda function: function.name),
}


@dataclass(frozen=True, slots=True)
class Arg:
    """One named input or output, which may stand for a list of tensors."""

    name: str
    type: int
    type_attr: str
    number_attr: str
    type_list_attr: str
    is_ref: bool

    @property
    def is_list(self) -> bool:
        return bool(self.number_attr or self.type_list_attr)

    def count(self, attrs: Attrs) -> int:
        if self.type_list_attr:
            return len(attrs[self.type_list_attr])
        return attrs[self.number_attr] if self.number_attr else 1

    def dtypes(self, attrs: Attrs) -> Sequence[DType]:
        if self.type_list_attr:
            return attrs[self.type_list_attr]
        dtype = attrs[self.type_attr] if self.type_attr else dtypes.from_enum(self.type)
        return [dtype] * self.count(attrs)


@dataclass(frozen=True, slots=True)
class Schema:
    inputs: tuple[Arg, ...]
    outputs: tuple[Arg, ...]
    attr_types: Mapping[str, str]
    defaults: Attrs
    stateful: bool

    def decode_attrs(self, stored: Mapping[str, Message], raw: str = "") -> dict[str, Any]:
        """Every attribute of the op, as Python values. Lists become tuples; `raw` stays bytes."""
        return {
            name: decode_attr(stored[name], kind) if name in stored else self.defaults[name]
            for name, kind in self.attr_types.items()
            if name != raw
        } | ({raw: stored[raw].s} if raw else {})


def decode_attr(value: Message, kind: str) -> Any:
    field, decode = _DECODERS[kind.removeprefix("list(").removesuffix(")")]
    if kind.startswith("list("):
        return tuple(decode(item) for item in getattr(value.list, field))
    return decode(getattr(value, field))


def _args(stored: Sequence[Message]) -> tuple[Arg, ...]:
    return tuple(
        Arg(a.name, a.type, a.type_attr, a.number_attr, a.type_list_attr, a.is_ref) for a in stored
    )


@cache
def _stored_op_defs() -> dict[str, Message]:
    table = Path(__file__).with_name("schemas.binpb").read_bytes()
    return {op.name: op for op in message_class("tensorflow.OpList").FromString(table).op}


@cache
def schema_of(name: str) -> Schema | None:
    """None for an op that is not part of TensorFlow, its Text or its Decision Forests."""
    stored = _stored_op_defs().get(name)
    return None if stored is None else read_schema(stored)


def read_schema(stored: Message) -> Schema:
    return Schema(
        _args(stored.input_arg),
        _args(stored.output_arg),
        {attr.name: attr.type for attr in stored.attr},
        {
            attr.name: decode_attr(attr.default_value, attr.type)
            for attr in stored.attr
            if attr.HasField("default_value")
        },
        stored.is_stateful,
    )
