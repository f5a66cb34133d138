"""tf.Examples from dicts."""

from collections.abc import Iterable, Mapping
from typing import Any, Protocol, TypeAlias

import numpy as np
from google.protobuf.message import DecodeError

from savedserve_client import dtypes
from savedserve_client.casts import REFUSALS, to_bytes, to_numbers, to_strings
from savedserve_client.errors import InvalidInput
from savedserve_client.protos import MESSAGES, Message

_Example = MESSAGES["tensorflow.Example"]


class _Serializable(Protocol):
    def SerializeToString(self) -> bytes: ...


Example: TypeAlias = Mapping[str, Any] | bytes | _Serializable


def serialize_example(features: Mapping[str, Any]) -> bytes:
    """Text becomes bytes, floats float32, and integers and booleans int64. None is left out."""
    example = _Example()
    _fill_example(example, features)
    return example.SerializeToString(deterministic=True)


def string_or_example(item: Any) -> bytes:
    if type(item) is bytes:
        return item
    if isinstance(item, Mapping):
        return serialize_example(item)
    return item.SerializeToString() if hasattr(item, "SerializeToString") else to_bytes(item)


def fill_input(given: Message, examples: Iterable[Example], context: Example | None) -> None:
    """The Input of Classify and Regress."""
    if isinstance(examples, Mapping | bytes | str) or not isinstance(examples, Iterable):
        raise InvalidInput("The examples must be a list. To send one, wrap it in a list.")
    listed = given.example_list if context is None else given.example_list_with_context
    if context is not None:
        _fill_example(listed.context, context)
    for example in examples:
        _fill_example(listed.examples.add(), example)


def _fill_example(example: Message, given: Example) -> None:
    if not isinstance(given, Mapping):
        try:
            example.ParseFromString(
                given if isinstance(given, bytes) else given.SerializeToString()
            )
        except (AttributeError, DecodeError) as error:
            raise InvalidInput(
                f"An example must be a dict of features or a tf.Example, not {given!r:.60}."
            ) from error
        return
    for name, value in given.items():
        try:
            if value is not None:
                _fill_feature(example.features.feature[name], value)
        except REFUSALS as error:
            raise InvalidInput(f"Feature {name!r} cannot be stored: {error}.") from error


def _fill_feature(feature: Message, value: Any) -> None:
    kind = _kind(value)
    if kind == "string":
        feature.bytes_list.value.extend(to_strings(value).ravel().tolist())
    elif kind:
        values = feature.int64_list if kind == "int64" else feature.float_list
        values.value.extend(to_numbers(value, dtypes.named(kind)).ravel().tolist())


def _kind(value: Any) -> str | None:
    """None for an empty list: a feature of no kind suits a parser that wants any."""
    if hasattr(value, "dtype") and (letter := np.asarray(value).dtype.kind) != "O":
        return "string" if letter in "STU" else "int64" if letter in "biu" else "float32"
    if isinstance(value, str | bytes | bytearray | memoryview):
        return "string"
    if isinstance(value, int | float):
        return "int64" if isinstance(value, int) else "float32"
    if hasattr(value, "dtype"):
        value = np.asarray(value).ravel().tolist()
    if not isinstance(value, list | tuple):
        raise TypeError(f"it holds a value of type {type(value).__name__}")
    kinds = set(map(_kind, value))
    return next((kind for kind in ("string", "float32", "int64") if kind in kinds), None)
