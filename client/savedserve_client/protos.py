"""TensorFlow Serving's messages, in a private pool, so that TensorFlow can be imported too.

`tools/build_protos.py` compiles `descriptors.binpb` from the server's schemas.
"""

from collections.abc import Iterable, Iterator
from importlib.resources import files
from typing import Any, TypeAlias

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

Message: TypeAlias = Any  # the classes are made at run time
_POOL = descriptor_pool.DescriptorPool()


def _classes(messages: Iterable[Any]) -> Iterator[tuple[str, Any]]:
    for message in messages:
        yield message.full_name, message_factory.GetMessageClass(message)
        yield from _classes(message.nested_types)


def _load() -> Iterator[tuple[str, Any]]:
    compiled = files(__package__).joinpath("descriptors.binpb").read_bytes()
    for file in descriptor_pb2.FileDescriptorSet.FromString(compiled).file:
        _POOL.Add(file)
        yield from _classes(_POOL.FindFileByName(file.name).message_types_by_name.values())


# All are held: protobuf can crash a thread that uses a class while it is being collected.
MESSAGES = dict(_load())


def serving(name: str) -> Any:
    return MESSAGES[f"tensorflow.serving.{name}"]


def method_of(request: Message) -> tuple[str, Any]:
    """The path of the method that takes this request, and the class of its response."""
    return _METHODS[request.DESCRIPTOR.full_name]


def enum_name(message: Message, field: str) -> str:
    """A value from a newer schema than ours is given as its number."""
    number = getattr(message, field)
    value = message.DESCRIPTOR.fields_by_name[field].enum_type.values_by_number.get(number)
    return value.name if value else str(number)


_METHODS = {
    method.input_type.full_name: (f"/{name}/{method.name}", MESSAGES[method.output_type.full_name])
    for name in ("tensorflow.serving.PredictionService", "tensorflow.serving.ModelService")
    for method in _POOL.FindServiceByName(name).methods
}
