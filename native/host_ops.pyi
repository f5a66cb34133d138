"""As in host/module.cc."""

from collections.abc import Callable, Container, Sequence
from typing import Any

def set_up(
    check_deadline: Callable[[], None],
    check_room: Callable[[int], None],
    fingerprint: int,
    siphash: int,
    /,
) -> list[str]: ...
def prepare(
    op: str, attrs: dict[str, Any], inputs: Sequence[Any], outputs: Sequence[Any], /
) -> Any: ...
def link(
    dtypes: Sequence[Any],
    slots: int,
    constants: Sequence[Any],
    instructions: Sequence[Any],
    outputs: Sequence[int],
    /,
) -> Any: ...
def run(
    program: Any, max_tensor_bytes: int, inputs: Sequence[Any], budget: int = 0, /
) -> tuple[Sequence[Any] | None, int]: ...
def pack_table(keys: tuple[Any, Any], values: tuple[Any, Any], /) -> bytes: ...
def split_examples(given: bytes | memoryview, /) -> tuple[bytes | None, list[bytes]] | None: ...
def write_example(features: dict[str, Any], floats: Container[str], /) -> bytes | None: ...
def write_classifications(labels: Any, scores: Any, /) -> bytes | None: ...
def write_regressions(values: Any, /) -> bytes: ...
