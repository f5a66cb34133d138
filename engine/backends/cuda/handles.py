"""What launches need of a GPU, and of one of its streams."""

from collections.abc import Callable, Hashable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, Protocol

from engine.dtypes import Array


@dataclass(eq=False)
class Memory:
    """It is freed when the last reference goes."""

    address: int
    size: int


class Device(Hashable, Protocol):
    index: int
    capability: tuple[int, int]

    @property
    def exclusive(self) -> AbstractContextManager[Any]: ...

    def allocate(self, size: int) -> Memory: ...

    def allocate_pinned(self, size: int) -> Memory: ...

    def constant(self, array: Array, stream: Any) -> Memory: ...

    def function(self, source: str) -> int: ...

    def when_unused(self, owner: Any, dispose: Callable[[], object]) -> None: ...


class Handles(Protocol):
    gpu: Device
    handle: int

    @property
    def blas(self) -> Any: ...

    @property
    def dnn(self) -> object: ...
