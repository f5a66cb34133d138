"""Our subsets of other projects' protobuf schemas.

They live in a private pool, so TensorFlow or ONNX can be imported into the same process.
`tools/build_protos.py` compiles each folder's `.proto` files into its `descriptors.binpb`.
"""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, TypeAlias

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

Message: TypeAlias = Any  # the classes are made at run time
POOL = descriptor_pool.DescriptorPool()
_held_classes: list[Any] = []


def add_file(serialized: bytes, pool: Any = POOL, held: list[Any] = _held_classes) -> None:
    """The file's message classes go into `held`, which must live as long as the pool.

    Protobuf refers to a class weakly, and still hands it out while the garbage collector takes it
    apart. A thread that uses it then ends the process with a segmentation fault.
    """
    held.extend(_classes(pool.AddSerializedFile(serialized).message_types_by_name.values()))


def _classes(messages: Iterable[Any]) -> Iterator[Any]:
    for message in messages:
        yield message_factory.GetMessageClass(message)
        yield from _classes(message.nested_types)


def add_descriptors(folder: Path) -> None:
    compiled = (folder / "descriptors.binpb").read_bytes()
    for file in descriptor_pb2.FileDescriptorSet.FromString(compiled).file:
        try:
            POOL.FindFileByName(file.name)
        except KeyError:
            add_file(file.SerializeToString())


def message_class(full_name: str) -> Any:
    return message_factory.GetMessageClass(POOL.FindMessageTypeByName(full_name))


add_descriptors(Path(__file__).parent)
