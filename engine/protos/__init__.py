"""Our subsets of other projects' protobuf schemas.

They live in a private pool, so TensorFlow or ONNX can be imported into the same process.
`tools/build_protos.py` compiles each folder's `.proto` files into its `descriptors.binpb`.
"""

from pathlib import Path
from typing import Any, TypeAlias

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

Message: TypeAlias = Any  # the classes are made at run time
POOL = descriptor_pool.DescriptorPool()


def add_descriptors(folder: Path) -> None:
    compiled = (folder / "descriptors.binpb").read_bytes()
    for file in descriptor_pb2.FileDescriptorSet.FromString(compiled).file:
        try:
            POOL.FindFileByName(file.name)
        except KeyError:
            POOL.Add(file)


def message_class(full_name: str) -> Any:
    return message_factory.GetMessageClass(POOL.FindMessageTypeByName(full_name))


add_descriptors(Path(__file__).parent)
