"""The compiled parts, and the one way to them.

Each is optional: without it, the same answers come more slowly.
"""

from importlib import import_module
from importlib.util import find_spec
from typing import Any


def extension(name: str) -> Any:
    """A Python module of that name, or None if it was not built."""
    return import_module(f"{__name__}.{name}") if find_spec(f"{__name__}.{name}") else None
