"""Files that lie in memory.

conda's Python is built for a C library so old that its `os` and `fcntl` lack the names for them.
"""

import ctypes
import fcntl
import os
from contextlib import suppress
from typing import BinaryIO

_LIBC = ctypes.CDLL(None, use_errno=True)
_MFD_CLOEXEC, _F_GET_SEALS = 1, 1034


def memory_file(name: str = "savedserve-model") -> BinaryIO:
    """The name shows only in /proc."""
    if (descriptor := _LIBC.memfd_create(name.encode(), _MFD_CLOEXEC)) < 0:
        raise OSError(number := ctypes.get_errno(), os.strerror(number))
    return open(descriptor, "w+b", buffering=0)


def is_in_memory(file: int) -> bool:
    with suppress(OSError):
        fcntl.fcntl(file, _F_GET_SEALS)  # only files in memory have seals
        return True
    return False
