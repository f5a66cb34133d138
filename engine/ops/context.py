"""What a kernel may reach outside its inputs: one model's resources and files."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from engine.errors import InvalidInput

_Resource = TypeVar("_Resource")


class Context:
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.resources: dict[tuple[str, ...], Any] = {}

    def resource(self, key: tuple[str, ...], create: Callable[[], _Resource]) -> _Resource:
        """The variable, table or generator named by `key`, made on first use."""
        if key not in self.resources:
            self.resources.setdefault(key, create())
        return self.resources[key]

    def confined(self, path: bytes) -> Path:
        """`path`, provided that it lies in the version's directory once links are followed."""
        given = Path(os.fsdecode(path))
        if not given.resolve().is_relative_to(self.directory.resolve()):
            raise InvalidInput(f"{str(given)!r} is outside the model's directory.")
        return given

    def read_file(self, path: bytes) -> bytes:
        file = self.confined(path)
        if not file.is_file():
            raise InvalidInput(f"{file} is missing.")
        return file.read_bytes()
