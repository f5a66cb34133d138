"""The compiled module, set up with our limits and with the hash functions that it borrows."""

import ctypes
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from typing import Any

from engine import limits
from engine.dtypes import DType
from engine.ir.op import Attrs
from engine.ir.recipes import made_by
from engine.system import memory
from native import host_ops


@dataclass(frozen=True)
class Address:
    """Of a C function in a package's library, in whichever process asks. 0 if it has none."""

    package: str
    function: str

    def __index__(self) -> int:
        library = ctypes.CDLL(getattr(import_module(self.package), "__file__", None))  # or built in
        return ctypes.cast(getattr(library, self.function, 0), ctypes.c_void_p).value or 0


@cache
def native_ops() -> frozenset[str]:
    hashes = Address("farmhash", "_ZN4util13Fingerprint64EPKcm"), Address("siphashc", "siphash")
    return frozenset(host_ops.set_up(limits.check_deadline, memory.check_room, *map(int, hashes)))


def prepare(op: str, attrs: Attrs, inputs: Sequence[DType], outputs: Sequence[DType]) -> Any:
    """A kernel for one instruction, or None."""
    if attrs.get("narrowing"):  # its products are in float32 alone
        return None
    return made_by(_prepare, op, dict(attrs), inputs, outputs)


def _prepare(op: str, *description: Any) -> Any:
    return host_ops.prepare(op, *description) if op in native_ops() else None
