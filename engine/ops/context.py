"""What a kernel may reach outside its inputs: one model's resources and files."""

import os
from collections.abc import Callable
from contextvars import ContextVar
from pathlib import Path
from typing import Any, TypeVar

from engine.errors import InvalidInput
from engine.limits import check_allocation

_Resource = TypeVar("_Resource")
# Set during a call on made-up inputs, which must use up none of a seeded op's draws.
is_rehearsal = ContextVar("is_rehearsal", default=False)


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
        if not Path(os.path.realpath(given)).is_relative_to(os.path.realpath(self.directory)):
            raise InvalidInput(f"{self._shown(given)!r} is outside the model's directory.")
        return given

    def read_file(self, path: bytes) -> bytes:
        file = self.confined(path)
        if not os.path.isfile(file):  # also false for a pipe, a device or a loop of links
            raise InvalidInput(f"{self._shown(file)!r} is missing.")
        check_allocation([file.stat().st_size], "uint8")
        return file.read_bytes()

    def _shown(self, path: Path) -> str:
        """Clients see these errors, and need not know where the model lies."""
        return str(path).removeprefix(f"{self.directory}/")
