"""The compiled module, set up with our limits and with the hash functions that it borrows."""

import ctypes
from collections.abc import Sequence
from functools import cache
from importlib import import_module
from typing import Any

from engine import limits
from engine.dtypes import DType
from engine.ir.op import Attrs
from engine.system import memory
from native import host_ops


def address(package: str, function: str) -> int:
    """Of a C function in a package's library, which stays loaded. 0 if that does not export it."""
    library = ctypes.CDLL(getattr(import_module(package), "__file__", None))  # None: it is built in
    return ctypes.cast(getattr(library, function, 0), ctypes.c_void_p).value or 0


@cache
def native_ops() -> frozenset[str]:
    fingerprint = address("farmhash", "_ZN4util13Fingerprint64EPKcm")
    siphash = address("siphashc", "siphash")
    return frozenset(
        host_ops.set_up(limits.check_deadline, memory.check_room, fingerprint, siphash)
    )


def prepare(op: str, attrs: Attrs, inputs: Sequence[DType], outputs: Sequence[DType]) -> Any:
    """A kernel for one instruction, or None."""
    return host_ops.prepare(op, dict(attrs), inputs, outputs) if op in native_ops() else None
