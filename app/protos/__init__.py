"""The messages of both protocols and of the config files, in the engine's private pool."""

from pathlib import Path
from typing import Any

from engine.protos import add_descriptors, message_class

add_descriptors(Path(__file__).parent)


def serving(name: str) -> Any:
    return message_class(f"tensorflow.serving.{name}")


def inference(name: str) -> Any:
    return message_class(f"inference.{name}")
