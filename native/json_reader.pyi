"""As in json/reader.cc."""

from collections.abc import Callable
from typing import Any

def parse(
    body: bytes, least_numbers: int, wrap: Any, check: Callable[..., None] | None, /
) -> Any: ...
def read_numbers(body: bytes, start: int, out: Any, kind: str, /) -> int | None: ...
